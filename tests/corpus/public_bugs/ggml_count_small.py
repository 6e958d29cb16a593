"""https://github.com/ggml-org/llama.cpp/pull/10213
Counting equal elements rounds each block's share down, so with fewer elements than four per
multiprocessor the share is 0 and nothing is counted (shown on an accuracy count).
"""

import torch
import torch.nn.functional as F
from _parts import ceil_div, variants

BLOCKS = 4 * 128  # a card with 128 multiprocessors
CHUNK = 128


def reference(logits, labels):
    return (logits.argmax(-1) == labels).sum()


def _kernel(bug, logits, labels):
    same = (logits.argmax(-1) == labels).flatten().int()
    n = len(same)
    share = ceil_div(n // BLOCKS if bug else ceil_div(n, BLOCKS), CHUNK) * CHUNK
    blocks = min(BLOCKS, ceil_div(n, CHUNK))
    covered = same[: blocks * share]
    return F.pad(covered, (0, blocks * share - len(covered))).view(blocks, share).sum(1).sum()


fixed, buggy = variants(_kernel)


def example(n=1000):
    return torch.randn(n, 10), torch.randint(10, (n,))


def witness():
    return example(500)


OPTIONS = {"dtypes": ["float32"]}
