"""Reductions, scans, searching and sorting in PyTorch."""

from typing import Any

import torch
from torch import Tensor

where = torch.where


def min(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.amin(x, () if axis is None else axis, keepdims)


def prod(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    if isinstance(axis, int):
        return torch.prod(x, axis, keepdims)
    if axis is None:
        return torch.prod(x).reshape([1] * x.ndim * keepdims)
    # torch.prod takes one axis, so several are merged first.
    axes = [a % x.ndim for a in axis]
    out = torch.prod(x.movedim(axes, list(range(len(axes)))).flatten(0, len(axes) - 1), 0)
    return out.reshape([1 if a in axes else n for a, n in enumerate(x.shape)]) if keepdims else out


def std(x: Tensor, axis: Any, keepdims: bool, correction: float) -> Tensor:
    return torch.std(x, axis, correction=correction, keepdim=keepdims)


def nansum(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.nansum(x, axis, keepdims)


def vector_norm(x: Tensor, axis: Any, keepdims: bool, ord: float) -> Any:
    return torch.linalg.vector_norm(x, ord, axis, keepdims)


def all(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    # For uint8, PyTorch documents a uint8 result.
    return torch.all(x, axis, keepdims).bool()


def any(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.any(x, axis, keepdims).bool()


def count_nonzero(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    out = torch.count_nonzero(x, axis)
    axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    kept = [1 if a in axes or a - x.ndim in axes else n for a, n in enumerate(x.shape)]
    return out.reshape(kept) if keepdims else out


def cumprod(x: Tensor, axis: int) -> Tensor:
    return torch.cumprod(x, axis)


def cummax(x: Tensor, axis: int) -> Tensor:
    return torch.cummax(x, axis)[0]


def cummin(x: Tensor, axis: int) -> Tensor:
    return torch.cummin(x, axis)[0]


def logcumsumexp(x: Tensor, axis: int) -> Tensor:
    return torch.logcumsumexp(x, axis)


def diff(x: Tensor, axis: int, n: int) -> Tensor:
    return torch.diff(x, n, axis)


def argmax(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.argmax(x, axis, keepdims)


def argmin(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.argmin(x, axis, keepdims)


def nonzero(x: Tensor) -> Any:
    return torch.nonzero(x, as_tuple=True)


def searchsorted(x1: Tensor, x2: Tensor, side: str) -> Tensor:
    return torch.searchsorted(x1, x2, side=side)


def sort(x: Tensor, axis: int, descending: bool) -> Tensor:
    return torch.sort(x, axis, descending)[0]


def argsort(x: Tensor, axis: int, descending: bool) -> Tensor:
    return torch.argsort(x, stable=True, dim=axis, descending=descending)


def topk(x: Tensor, k: int, axis: int) -> Any:
    return tuple(torch.topk(x, k, axis))
