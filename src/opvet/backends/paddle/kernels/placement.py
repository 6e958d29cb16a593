"""The backend makes the cell's device the current one."""

from typing import Any

import paddle
from paddle import Tensor

from opvet.backends import modes

cast = paddle.cast


def full(like: Tensor, shape: Any, fill_value: Any) -> Tensor:
    return paddle.full(list(shape), fill_value, like.dtype)


def zeros(like: Tensor, shape: Any) -> Tensor:
    return paddle.zeros(list(shape), like.dtype)


def arange(like: Tensor, start: float, stop: float, step: float) -> Tensor:
    return paddle.arange(start, stop, step, like.dtype)


def eye(like: Tensor, n_rows: int, n_cols: int) -> Tensor:
    return paddle.eye(n_rows, n_cols, like.dtype)


def _place(x: Tensor) -> Any:
    if not paddle.in_dynamic_mode():
        raise modes.NotRun("a value in Paddle's graph has no device to move from")
    return x.place


def to_device(x: Tensor, dtype: Any) -> Any:
    place = _place(x)
    return x.cpu().to(place, dtype)


def to_host(x: Tensor, dtype: Any) -> Any:
    place = _place(x)
    return x.to("cpu", dtype).to(place)
