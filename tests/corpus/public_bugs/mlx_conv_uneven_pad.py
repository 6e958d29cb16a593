"""https://github.com/ml-explore/mlx/pull/2070
The CPU convolution knows only the leading padding, so it is wrong when the trailing padding is
larger (modelled as windows that run off a too small padded buffer into its next row).
"""

import itertools

import torch
import torch.nn.functional as F
from _parts import product, variants


def reference(x, w, stride=1, before=1, after=1):
    padded = F.pad(x.float().permute(0, 3, 1, 2), (before, after, before, after))
    y = F.conv2d(padded, w.float().permute(0, 3, 1, 2), stride=stride)
    return y.permute(0, 2, 3, 1).to(x.dtype)


def _kernel(bug, x, w, stride=1, before=1, after=1):
    n, height, width, channels = x.shape
    rows = (height + before + after - w.shape[1]) // stride + 1
    columns = (width + before + after - w.shape[2]) // stride + 1
    if min(rows, columns) < 1:
        raise ValueError("the filter is larger than the padded image")
    trailing = before if bug else after
    padded = F.pad(x, (0, 0, before, trailing, before, trailing))
    line = padded.shape[2] * channels
    memory = F.pad(padded.flatten(), (0, after * (line + channels)))
    steps = (padded.shape[1] * line, stride * line, stride * channels, 1)
    acc = x.new_zeros(n * rows * columns, len(w), dtype=torch.float32)
    for i, j in itertools.product(range(w.shape[1]), range(w.shape[2])):
        patch = memory.as_strided((n, rows, columns, channels), steps, i * line + j * channels)
        acc += product(patch.flatten(0, 2), w[:, i, j].T)
    return acc.view(n, rows, columns, len(w)).to(x.dtype)


fixed, buggy = variants(_kernel)


def example():
    return torch.randn(2, 10, 12, 4), torch.randn(6, 3, 3, 4)


def witness():
    return *example(), 2, 0, 1


OPTIONS = {
    "dtypes": ["float32", "float16"],
    "attributes": {"stride": [1, 2], "before": [0, 1], "after": [0, 1]},
}
