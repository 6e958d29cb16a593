"""https://github.com/pytorch/pytorch/issues/188344
For a channels-last input, the backward pass of average pooling omits the padding from each pixel's
coordinates, so pixels collect the gradient of the wrong windows.
"""

import itertools

import torch
import torch.nn.functional as F
from _parts import taps, trainable, variants


def reference(x, size=3, stride=2, padding=1):
    return F.avg_pool2d(x, size, stride, padding)


class Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, bug, x, size, stride, padding):
        padded = F.pad(x.float(), (padding,) * 4)
        rows, columns = ((n - size) // stride + 1 for n in padded.shape[-2:])
        if min(rows, columns) < 1:
            raise ValueError("the window is larger than the padded image")
        channels_last = x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()
        origin = 0 if bug and channels_last else padding
        ctx.crop = (..., *(slice(origin, origin + n) for n in x.shape[-2:]))
        ctx.shape = padded.shape
        ctx.windows = [
            (..., taps(i, rows, stride), taps(j, columns, stride))
            for i, j in itertools.product(range(size), repeat=2)
        ]
        return (sum(padded[window] for window in ctx.windows) / size**2).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        share = dy.float() / len(ctx.windows)
        dx = share.new_zeros(ctx.shape)
        for window in ctx.windows:
            dx[window] += share
        return None, dx[ctx.crop].to(dy.dtype), None, None, None


def _kernel(bug, x, size=3, stride=2, padding=1):
    return Pool.apply(bug, x, size, stride, padding)


fixed, buggy = variants(_kernel, trains=True)


def example():
    return (trainable(2, 6, 12, 14),)


def witness():
    x = torch.randn(2, 6, 12, 14).contiguous(memory_format=torch.channels_last)
    return (x.requires_grad_(),)


OPTIONS = {"dtypes": ["float32", "bfloat16"], "attributes": {"stride": [1, 2], "padding": [0, 1]}}
