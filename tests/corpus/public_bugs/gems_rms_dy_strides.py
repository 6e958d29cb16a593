"""https://github.com/flagos-ai/FlagGems/pull/1084
The RMS norm's backward pass reads the upstream gradient as if it were contiguous.
"""

import torch
from _parts import read_packed, trainable, variants


def reference(x, w, eps=1e-5):
    z = x.float()
    return (z * torch.rsqrt(z.square().mean(-1, keepdim=True) + eps) * w.float()).to(x.dtype)


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, w, eps):
        z = x.float()
        inverse = 1 / ((z * z).sum(-1, keepdim=True) / z.shape[-1] + eps).sqrt()
        ctx.bug = bug
        ctx.save_for_backward(x, w, inverse)
        return (z * inverse * w.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        x, w, inverse = ctx.saved_tensors
        dy = (read_packed(dy) if ctx.bug else dy.contiguous()).float()
        normed, weighted = x.float() * inverse, dy * w.float()
        dx = (weighted - normed * (weighted * normed).mean(-1, keepdim=True)) * inverse
        return None, dx.to(x.dtype), (dy * normed).sum_to_size(w.shape).to(w.dtype), None


def _kernel(bug, x, w, eps=1e-5):
    return Norm.apply(bug, x, w, eps)


fixed, buggy = variants(_kernel, trains=True)


def example():
    return trainable(10, 64), trainable(64)


witness = example  # shows when the upstream gradient is transposed or comes from .sum()

OPTIONS = {"dtypes": ["float32", "bfloat16"]}
