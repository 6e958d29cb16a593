from typing import Any

import paddle
from paddle import Tensor

from opvet.backends import modes

cumsum = paddle.cumsum
diff, logcumsumexp = paddle.diff, paddle.logcumsumexp


def sum(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    # Paddle documents that the narrowest integers keep their type unless it is given.
    narrow = x.dtype in (paddle.int16, paddle.int8, paddle.uint8)
    return paddle.sum(x, axis, "int64" if narrow else None, keepdims)


def mean(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.mean(x, axis, keepdims)


def max(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    # paddle.max is documented to give every tied element the whole gradient.
    return paddle.amax(x, axis, keepdims)


def logsumexp(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.logsumexp(x, axis, keepdims)


def var(x: Tensor, axis: Any, keepdims: bool, correction: float) -> Tensor:
    return paddle.var(x, axis, keepdim=keepdims, correction=correction)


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
