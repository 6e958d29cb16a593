"""https://github.com/NVIDIA/apex/pull/1444
The fused masked softmax gives a row that is wholly masked a uniform distribution in place of
zeros, and its backward pass then sends gradient to the masked scores.
"""

import torch
from _parts import variants


def reference(x, mask, scale=1.0):
    p = (x.float() * scale).masked_fill(mask, -10000.0).softmax(-1)
    return (p * ~mask.all(-1, keepdim=True)).to(x.dtype)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, mask, scale):
        z, blind = torch.where(mask, -10000.0, x.float() * scale), mask.all(-1, keepdim=True)
        e = (z - z.amax(-1, keepdim=True)).exp() if z.shape[-1] else z
        p = e / e.sum(-1, keepdim=True)
        if not bug:
            p = p.masked_fill(blind, 0.0)
        ctx.scale = scale
        ctx.save_for_backward(p, mask & ~blind)
        return p.to(x.dtype, copy=True)

    @staticmethod
    def backward(ctx, dy):
        p, hidden = ctx.saved_tensors
        dz = p * (dy.float() - (dy.float() * p).sum(-1, keepdim=True))
        return None, (dz * ctx.scale).masked_fill(hidden, 0.0).to(dy.dtype), None, None


def _kernel(bug, x, mask, scale=1.0):
    return Softmax.apply(bug, x, mask, scale)


fixed, buggy = variants(_kernel, trains=True)


def example():
    return torch.randn(2, 4, 24, 32).half().requires_grad_(), torch.rand(2, 1, 24, 32) < 0.3


def witness():
    x, mask = example()
    mask[1, :, 20:] = True
    return x, mask


OPTIONS = {"dtypes": ["float16", "bfloat16"], "attributes": {"scale": [1.0, 2.0]}}
