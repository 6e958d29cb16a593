"""https://github.com/meta-pytorch/applied-ai/issues/25
The column-major MoE product takes a program's row tile modulo the number of column tiles, so on a
grid that is not square some tiles are never computed (shown on one expert's product).
"""

import torch
from _parts import ceil_div, product, variants

TILE = 64


def reference(x, w):
    return x @ w.T


def _kernel(bug, x, w):
    grid_m, grid_n = ceil_div(len(x), TILE), ceil_div(len(w), TILE)
    program = torch.arange(grid_m * grid_n)
    tile_m, tile_n = program % (grid_n if bug else grid_m), program // grid_m
    inside = tile_m < grid_m
    visited = torch.zeros(grid_m, grid_n, dtype=torch.bool)
    visited[tile_m[inside], tile_n[inside]] = True
    stored = visited[torch.arange(len(x)) // TILE][:, torch.arange(len(w)) // TILE]
    return torch.where(stored, product(x, w.T), 0.0).to(x.dtype)


fixed, buggy = variants(_kernel)


def example(tokens=32):
    return torch.randn(tokens, 128).half(), (torch.randn(64, 128) / 10).half()


def witness():
    return example(200)


OPTIONS = {"dtypes": ["float16", "bfloat16"]}
