"""https://github.com/vllm-project/vllm/pull/10292
With a static asymmetric activation scale, the int8 product's correction term, the weights' column
sums, is not multiplied by the zero point.
"""

import torch
from _parts import tiles, variants


def reference(a, w, a_scale, w_scale, zero_point):
    activations = (a.float() - zero_point.float()) * a_scale.float()
    return (activations @ (w.float() * w_scale.float().unsqueeze(1)).T).to(w_scale.dtype)


def _kernel(bug, a, w, a_scale, w_scale, zero_point):
    acc = torch.zeros(len(a), len(w), dtype=torch.int64)
    for part in tiles(a.shape[1], 128):
        acc += a[:, part].long() @ w[:, part].long().T
    correction = w.long().sum(1)
    if not bug:
        correction = correction * zero_point.long()
    return ((acc - correction).float() * a_scale.float() * w_scale.float()).to(w_scale.dtype)


fixed, buggy = variants(_kernel)


def example():
    a, w = (torch.randint(-128, 128, (n, 64), dtype=torch.int8) for n in (8, 24))
    zero_point = torch.tensor([-19], dtype=torch.int32)
    return a, w, torch.tensor([0.03]), 0.001 + 0.002 * torch.rand(24), zero_point


witness = example

OPTIONS = {"dtypes": ["float32", "bfloat16"]}
