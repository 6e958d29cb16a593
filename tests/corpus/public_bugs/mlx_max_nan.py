"""https://github.com/ml-explore/mlx/issues/577
The GPU's maximum reduction uses a SIMD instruction that prefers a number to NaN, so a NaN in the
input does not reach the result.
"""

import torch
from _parts import INF, ceil_div, variants


def reference(x):
    return x.amax(0)


def _kernel(bug, x):
    if len(x) == 0:
        raise ValueError("an empty axis has no maximum")
    larger = torch.fmax if bug else torch.maximum
    while len(x) > 1:
        half = ceil_div(len(x), 2)
        filler = x.new_full((2 * half - len(x), *x.shape[1:]), -INF)
        x = larger(x[:half], torch.cat([x[half:], filler]))
    return x[0].clone()


fixed, buggy = variants(_kernel)


def example():
    return (torch.randn(48, 20),)


def witness():
    (x,) = example()
    x[7, 3] = float("nan")
    return (x,)


OPTIONS = {"dtypes": ["float32", "float16"]}
