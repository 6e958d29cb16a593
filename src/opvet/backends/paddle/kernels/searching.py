from typing import Any

import paddle
from paddle import Tensor

where, sort = paddle.where, paddle.sort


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
