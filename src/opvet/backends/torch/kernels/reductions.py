from typing import Any

import torch
from torch import Tensor


def sum(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.sum(x, axis, keepdims)


def mean(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.mean(x, axis, keepdims)


def max(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.amax(x, () if axis is None else axis, keepdims)


def logsumexp(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.logsumexp(x, (tuple(range(x.ndim)) or 0) if axis is None else axis, keepdims)


def var(x: Tensor, axis: Any, keepdims: bool, correction: float) -> Tensor:
    return torch.var(x, axis, correction=correction, keepdim=keepdims)


def cumsum(x: Tensor, axis: int) -> Tensor:
    return torch.cumsum(x, axis)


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
