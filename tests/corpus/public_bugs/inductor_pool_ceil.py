"""https://github.com/pytorch/pytorch/issues/198119
In ceil mode, the compiled gradient of average pooling divides a last window that hangs over the
edge by the full window size. The forward pass divides it by the elements it covers.
"""

import torch
import torch.nn.functional as F
from _parts import ceil_div, taps, trainable, variants


def reference(x, size=3, stride=2, ceil_mode=False):
    return F.avg_pool1d(x, size, stride, ceil_mode=ceil_mode)


class Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, size, stride, ceil_mode):
        n = x.shape[-1]
        count = (n - size) // stride + 1
        if ceil_mode:
            count = min(ceil_div(n - size, stride) + 1, ceil_div(n, stride))
        if count < 1:
            raise ValueError("the window is longer than the input")
        covered = (n - stride * torch.arange(count)).clamp(max=size)
        padded = F.pad(x.float(), (0, size))
        ctx.windows = [taps(i, count, stride) for i in range(size)]
        ctx.n, ctx.shape, ctx.divisor = n, padded.shape, size if bug else covered
        return (sum(padded[..., window] for window in ctx.windows) / covered).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        share = dy.float() / ctx.divisor
        dx = share.new_zeros(ctx.shape)
        for window in ctx.windows:
            dx[..., window] += share
        return None, dx[..., : ctx.n].to(dy.dtype), None, None, None


def _kernel(bug, x, size=3, stride=2, ceil_mode=False):
    return Pool.apply(bug, x, size, stride, ceil_mode)


fixed, buggy = variants(_kernel, trains=True)


def example():
    return (trainable(2, 4, 32),)


def witness():
    return *example(), 3, 2, True


OPTIONS = {
    "dtypes": ["float32", "bfloat16"],
    "attributes": {"size": [2, 3], "ceil_mode": [False, True]},
}
