from typing import Any

import paddle
from paddle import Tensor, _C_ops

diag, masked_select, masked_fill = paddle.diag, paddle.masked_select, paddle.masked_fill


def slice(x: Tensor, axes: Any, starts: Any, stops: Any) -> Tensor:
    return paddle.slice(x, axes, starts, stops)


def strided_slice(x: Tensor, axes: Any, starts: Any, stops: Any, steps: Any) -> Tensor:
    return paddle.strided_slice(x, axes, starts, stops, steps)


def slice_fill(x: Tensor, axes: Any, starts: Any, stops: Any, steps: Any, value: Any) -> Any:
    return _C_ops.set_value(x, starts, stops, steps, axes, [], [], [1], [value])


def slice_scatter(x: Tensor, update: Tensor, axes: Any, starts: Any, stops: Any, steps: Any) -> Any:
    return paddle.slice_scatter(x, update, axes, starts, stops, steps)


def split(x: Tensor, sizes: Any, axis: int) -> Any:
    return paddle.split(x, list(sizes), axis)


def chunk(x: Tensor, count: int, axis: int) -> Any:
    return paddle.split(x, count, axis)


def fill_diagonal(x: Tensor, value: Any) -> Any:
    return _C_ops.fill_diagonal(x, value, 0, False)


def diagonal_scatter(x: Tensor, update: Tensor, offset: int) -> Tensor:
    return paddle.diagonal_scatter(x, update, offset, x.ndim - 2, x.ndim - 1)
