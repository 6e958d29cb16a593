"""Activation functions."""

import torch
from torch import Tensor
from torch.nn import functional

sigmoid, relu = torch.sigmoid, torch.relu


def softplus(x: Tensor) -> Tensor:
    return functional.softplus(x)


def gelu(x: Tensor) -> Tensor:
    return functional.gelu(x)


def silu(x: Tensor) -> Tensor:
    return functional.silu(x)


def dropout(x: Tensor, p: float) -> Tensor:
    return functional.dropout(x, p)


def leaky_relu(x: Tensor, negative_slope: float) -> Tensor:
    return functional.leaky_relu(x, negative_slope)


def elu(x: Tensor, alpha: float) -> Tensor:
    return functional.elu(x, alpha)


def celu(x: Tensor, alpha: float) -> Tensor:
    return functional.celu(x, alpha)


def selu(x: Tensor) -> Tensor:
    return functional.selu(x)


def relu6(x: Tensor) -> Tensor:
    return functional.relu6(x)


def hardsigmoid(x: Tensor) -> Tensor:
    return functional.hardsigmoid(x)


def hardswish(x: Tensor) -> Tensor:
    return functional.hardswish(x)


def mish(x: Tensor) -> Tensor:
    return functional.mish(x)


def softsign(x: Tensor) -> Tensor:
    out: Tensor = functional.softsign(x)
    return out


def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return functional.hardtanh(x, low, high)


def softshrink(x: Tensor, threshold: float) -> Tensor:
    return functional.softshrink(x, threshold)


def log_sigmoid(x: Tensor) -> Tensor:
    return functional.logsigmoid(x)


def gelu_tanh(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def prelu(x: Tensor, weight: Tensor) -> Tensor:
    return functional.prelu(x, weight)


def glu(x: Tensor, axis: int) -> Tensor:
    return functional.glu(x, axis)
