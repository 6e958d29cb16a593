"""The first operators of the catalogue in Paddle."""

from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional

add, subtract, multiply, divide = paddle.add, paddle.subtract, paddle.multiply, paddle.divide
pow, maximum, matmul = paddle.pow, paddle.maximum, paddle.matmul
floor_divide, remainder = paddle.floor_divide, paddle.remainder
exp, log1p, expm1, tanh, abs = paddle.exp, paddle.log1p, paddle.expm1, paddle.tanh, paddle.abs
sigmoid, relu, softplus = functional.sigmoid, functional.relu, functional.softplus
gelu, silu = functional.gelu, functional.silu
softmax, log_softmax, cumsum = functional.softmax, functional.log_softmax, paddle.cumsum
reshape, flatten, cast = paddle.reshape, paddle.flatten, paddle.cast


def add_n(*xs: Tensor) -> Tensor:
    return paddle.add_n(list(xs))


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


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)[0]


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, list(weight.shape), weight, bias, eps)


def conv2d(
    x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    return functional.conv2d(x, weight, None, stride, list(padding), dilation, groups)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis %= x.ndim
    picked = paddle.index_select(x, (indices % x.shape[axis]).flatten(), axis)
    return picked.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def pad(x: Tensor, pad_width: Any, mode: Any, constant_values: float) -> Tensor:
    if mode == "constant":
        return functional.pad(x, [n for pair in pad_width for n in pair], value=constant_values)
    # The other modes take at most three axes, last first, after a batch and channels.
    widths = [width for pair in reversed(pad_width) for width in pair]
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    added = [0, 1][: 5 - x.ndim]
    return functional.pad(x.unsqueeze(added), widths[:6], mode).squeeze(added)


def dropout(x: Tensor, p: float) -> Tensor:
    return functional.dropout(x, p)
