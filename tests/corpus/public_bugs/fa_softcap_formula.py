"""https://github.com/Dao-AILab/flash-attention/pull/2402
Soft capping multiplies the tanh by its own argument, where it should multiply by the cap.
"""

import torch
from _parts import attend, variants


def reference(q, k, v, softcap=0.0):
    scores = q.float() @ k.float().transpose(-1, -2) * q.shape[-1] ** -0.5
    if softcap > 0:
        scores = softcap * torch.tanh(scores / softcap)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def _kernel(bug, q, k, v, softcap=0.0):
    def cap(scores, part):
        ratio = scores * (1 / softcap)
        return (ratio if bug else softcap) * ratio.tanh()

    return attend(q, k, v, cap if softcap > 0 else None)[0].to(q.dtype)


fixed, buggy = variants(_kernel)


def example():
    return tuple(torch.randn(2, 3, n, 32).bfloat16() for n in (40, 96, 96))


def witness():
    return *example(), 15.0


OPTIONS = {"dtypes": ["float16", "bfloat16"], "attributes": {"softcap": [0.0, 30.0]}}
