import builtins
from typing import Any

import torch
from torch import Tensor

from opvet.backends import modes

masked_select = torch.masked_select


def _index(x: Tensor, axes: Any, *limits: Any) -> Any:
    index = [builtins.slice(None)] * x.ndim
    for axis, *each in zip(axes, *limits, strict=True):
        index[axis] = builtins.slice(*each)
    return tuple(index)


def slice(x: Tensor, axes: Any, starts: Any, stops: Any) -> Tensor:
    return x[_index(x, axes, starts, stops)]


def strided_slice(x: Tensor, axes: Any, starts: Any, stops: Any, steps: Any) -> Tensor:
    if min(steps) < 0:
        raise modes.NotRun("PyTorch has no negative steps")
    return x[_index(x, axes, starts, stops, steps)]


def slice_scatter(x: Tensor, update: Any, axes: Any, starts: Any, stops: Any, steps: Any) -> Tensor:
    out = x.clone()
    out[_index(x, axes, starts, stops, steps)] = update
    return out


def slice_fill(x: Tensor, axes: Any, starts: Any, stops: Any, steps: Any, value: Any) -> Tensor:
    return slice_scatter(x, value, axes, starts, stops, steps)


def split(x: Tensor, sizes: Any, axis: int) -> Any:
    return torch.split(x, list(sizes), axis)


def chunk(x: Tensor, count: int, axis: int) -> Any:
    return torch.chunk(x, count, axis)


def diag(x: Tensor, offset: int) -> Tensor:
    return torch.diag(x, offset)


def fill_diagonal(x: Tensor, value: Any) -> Tensor:
    return x.clone().fill_diagonal_(value)


def diagonal_scatter(x: Tensor, update: Tensor, offset: int) -> Tensor:
    return torch.diagonal_scatter(x, update, offset, -2, -1)


def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return x.masked_fill(mask, value)
