"""The catalogue in PyTorch. Standalone scripts quote these functions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

add, subtract, multiply, divide, pow = torch.add, torch.sub, torch.mul, torch.div, torch.pow
maximum, floor_divide, remainder = torch.maximum, torch.floor_divide, torch.remainder
exp, log1p, expm1, tanh, abs = torch.exp, torch.log1p, torch.expm1, torch.tanh, torch.abs
sigmoid, relu, matmul = torch.sigmoid, torch.relu, torch.matmul


def softplus(x: Tensor) -> Tensor:
    return functional.softplus(x)


def gelu(x: Tensor) -> Tensor:
    return functional.gelu(x)


def silu(x: Tensor) -> Tensor:
    return functional.silu(x)


def add_n(*xs: Tensor) -> Tensor:
    return torch.stack(xs).sum(0, dtype=xs[0].dtype)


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


def softmax(x: Tensor, axis: int) -> Tensor:
    return torch.softmax(x, axis)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    return torch.log_softmax(x, axis)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def conv2d(
    x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    return functional.conv2d(x, weight, None, stride, padding, dilation, groups)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis %= x.ndim
    picked = torch.index_select(x, axis, (indices % x.shape[axis]).reshape(-1))
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def reshape(x: Tensor, shape: Any) -> Tensor:
    return torch.reshape(x, shape)


def flatten(x: Tensor, start_axis: int, stop_axis: int) -> Tensor:
    return torch.flatten(x, start_axis, stop_axis)


def pad(x: Tensor, pad_width: Any, mode: str, constant_values: float) -> Tensor:
    widths = [width for pair in reversed(pad_width) for width in pair]
    if mode == "constant":
        return functional.pad(x, widths, value=constant_values)
    # The other modes take at most three axes, after one for channels.
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return functional.pad(x[None], widths[:6], mode)[0]


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype)


def dropout(x: Tensor, p: float) -> Tensor:
    return functional.dropout(x, p)
