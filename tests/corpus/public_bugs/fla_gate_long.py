"""https://github.com/fla-org/flash-linear-attention/issues/906
RWKV-7's output correction is launched in slabs of 65,536 tokens, and its mask skips the tokens
after the first slab (modelled as leaving zeros there).
"""

import torch
from _parts import variants

SLAB = 65536


def reference(o, r, k, r_k, v, g):
    bonus = (r.float() * k.float() * r_k.float()).sum(-1, keepdim=True) * v.float()
    return ((o.float() + bonus) * g.float()).to(o.dtype)


def _kernel(bug, o, r, k, r_k, v, g):
    out, tokens = o.new_zeros(o.shape), o.shape[1]
    for start in range(0, tokens, SLAB):
        size = min(SLAB, tokens - start)
        live = slice(start, size if bug else start + size)
        o_, r_, k_, v_, g_ = (t[:, live].float() for t in (o, r, k, v, g))
        match = (r_ * k_ * r_k.float()).sum(-1, keepdim=True)
        out[:, live] = (torch.addcmul(o_, match, v_) * g_).to(o.dtype)
    return out


fixed, buggy = variants(_kernel)


def example(shape=(2, 50, 4, 16)):
    o, r, k, v, g = (torch.randn(shape) for _ in range(5))
    return o, r, k, torch.randn(shape[2:]), v, g


def witness():
    return example((1, 65600, 2, 8))


OPTIONS = {"dtypes": ["float32", "bfloat16"]}
