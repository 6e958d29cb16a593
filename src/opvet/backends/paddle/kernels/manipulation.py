from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional

reshape, flatten = paddle.reshape, paddle.flatten
unstack, broadcast_to, squeeze = paddle.unstack, paddle.broadcast_to, paddle.squeeze
expand_dims, moveaxis = paddle.unsqueeze, paddle.moveaxis
matrix_transpose, repeat = paddle.matrix_transpose, paddle.repeat_interleave


def pad(x: Tensor, pad_width: Any, mode: Any, constant_values: float) -> Tensor:
    if mode == "constant":
        return functional.pad(x, [n for pair in pad_width for n in pair], value=constant_values)
    # The other modes take at most three axes, last first, after a batch and channels.
    widths = [width for pair in reversed(pad_width) for width in pair]
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    added = [0, 1][: 5 - x.ndim]
    return functional.pad(x.unsqueeze(added), widths[:6], mode).squeeze(added)


def concat(*xs: Tensor, axis: int) -> Tensor:
    return paddle.concat(list(xs), axis)


def stack(*xs: Tensor, axis: int) -> Tensor:
    return paddle.stack(list(xs), axis)


def broadcast_arrays(*xs: Tensor) -> Any:
    return paddle.broadcast_tensors(list(xs))


def flip(x: Tensor, axis: Any) -> Tensor:
    return paddle.flip(x, list(range(x.ndim)) if axis is None else axis)


def roll(x: Tensor, shift: Any, axis: Any) -> Tensor:
    return paddle.roll(x, shift, axis)


def permute_dims(x: Tensor, axes: Any) -> Tensor:
    return paddle.transpose(x, list(axes))


def tile(x: Tensor, repetitions: Any) -> Tensor:
    return paddle.tile(x, list(repetitions))


def tril(x: Tensor, k: int) -> Tensor:
    return paddle.tril(x, k)


def triu(x: Tensor, k: int) -> Tensor:
    return paddle.triu(x, k)


def diagonal(x: Tensor, offset: int) -> Tensor:
    return paddle.diagonal(x, offset, -2, -1)
