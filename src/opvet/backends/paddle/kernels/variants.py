from typing import Any

import paddle
from paddle import Tensor, _C_ops
from paddle.nn import functional

copy, unbind, swish = paddle.assign, paddle.unbind, functional.swish
expand_as, lerp, isclose = paddle.expand_as, paddle.lerp, paddle.isclose


def meshgrid(*xs: Tensor) -> Any:
    return paddle.meshgrid(*xs)


def pad3d(x: Tensor, pad_width: Any, mode: Any, constant_values: float) -> Tensor:
    widths = [width for pair in reversed(pad_width) for width in pair]
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return functional.pad(x, widths, mode, constant_values, "NCDHW")


def reduce_max(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.max(x, axis, keepdims)


def reduce_min(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return paddle.min(x, axis, keepdims)


def mean_all(x: Tensor) -> Any:
    return _C_ops.mean_all(x)


def l2_normalize(x: Tensor, axis: int, eps: float) -> Any:
    return _C_ops.norm(x, axis, eps, False)[0]


def trace(x: Tensor, offset: int) -> Tensor:
    return paddle.trace(x, offset, -2, -1)


def pow_scalar(x: Tensor, exponent: float) -> Tensor:
    return paddle.pow(x, exponent)


def scale(x: Tensor, factor: float, bias: float, bias_first: bool) -> Tensor:
    return paddle.scale(x, factor, bias, not bias_first)


def increment(x: Tensor, value: float) -> Any:
    return _C_ops.increment(x, value)


def label_smooth(labels: Tensor, eps: float) -> Tensor:
    return functional.label_smooth(labels, epsilon=eps)


def log_loss(x: Tensor, target: Tensor, eps: float) -> Tensor:
    return functional.log_loss(x, target, eps)
