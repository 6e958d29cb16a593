"""https://github.com/ml-explore/mlx/issues/1163
A matrix times one column sliced from a wider array is wrong on the GPU. The reported numbers are
what results from reading the column as if its elements were adjacent.
"""

import torch
from _parts import product, read_packed, variants


def reference(a, b):
    return a @ b


def _kernel(bug, a, b):
    if b.shape[1] != 1 or a.shape[1] != b.shape[0]:
        return product(a, b).to(a.dtype)
    vector = read_packed(b) if bug else b.contiguous()
    return (a.float() * vector.float().T).sum(1, keepdim=True).to(a.dtype)


fixed, buggy = variants(_kernel)


def example():
    return torch.randn(24, 40), torch.randn(40, 16)


def witness():
    a, b = example()
    return a, b[:, 3:4]


OPTIONS = {"dtypes": ["float32", "float16"]}
