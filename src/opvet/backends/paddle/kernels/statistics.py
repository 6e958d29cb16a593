"""Reductions, scans, searching and sorting in Paddle."""

from typing import Any

import paddle
from paddle import Tensor

from opvet.backends import modes

where, sort, diff, logcumsumexp = paddle.where, paddle.sort, paddle.diff, paddle.logcumsumexp


def min(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.amin(x, axis, keepdims)


def prod(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.prod(x, axis, keepdims, "int64" if x.dtype == paddle.int32 else None)


def std(x: Tensor, axis: Any, keepdims: bool, correction: float) -> Tensor:
    if correction not in (0, 1):
        raise modes.NotRun("Paddle's std takes no correction but 0 and 1")
    return paddle.std(x, axis, bool(correction), keepdims)


def nansum(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.nansum(x, axis, keepdim=keepdims)


def vector_norm(x: Tensor, axis: Any, keepdims: bool, ord: float) -> Tensor:
    axes = list(axis) if isinstance(axis, tuple) else axis
    return paddle.linalg.vector_norm(x, ord, axes, keepdims)


def all(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.all(x, axis, keepdims)


def any(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.any(x, axis, keepdims)


def count_nonzero(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.count_nonzero(x, axis, keepdims)


def cumprod(x: Tensor, axis: int) -> Tensor:
    if not x.stop_gradient and x.ndim and x.shape[axis] > 256:
        raise modes.NotRun("Paddle's gradient of a long row takes cubic time")
    return paddle.cumprod(x, axis, dtype="int64" if x.dtype == paddle.int32 else None)


def cummax(x: Tensor, axis: int) -> Tensor:
    return paddle.cummax(x, axis)[0]


def cummin(x: Tensor, axis: int) -> Tensor:
    return paddle.cummin(x, axis)[0]


def argmax(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.argmax(x, axis, keepdims)


def argmin(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.argmin(x, axis, keepdims)


def nonzero(x: Tensor) -> Any:
    return paddle.nonzero(x, as_tuple=True)


def searchsorted(x1: Tensor, x2: Tensor, side: str) -> Tensor:
    return paddle.searchsorted(x1, x2, right=side == "right")


def argsort(x: Tensor, axis: int, descending: bool) -> Tensor:
    return paddle.argsort(x, axis, descending, stable=True)


def topk(x: Tensor, k: int, axis: int) -> Any:
    return tuple(paddle.topk(x, k, axis))
