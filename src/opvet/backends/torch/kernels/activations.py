import torch
from torch import Tensor
from torch.nn import functional

sigmoid, relu = torch.sigmoid, torch.relu
softplus, gelu, silu = functional.softplus, functional.gelu, functional.silu
leaky_relu, elu, celu = functional.leaky_relu, functional.elu, functional.celu
selu, relu6, mish = functional.selu, functional.relu6, functional.mish
hardsigmoid, hardswish = functional.hardsigmoid, functional.hardswish
softsign, prelu, dropout = functional.softsign, functional.prelu, functional.dropout
log_sigmoid = functional.logsigmoid


def hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    return functional.hardtanh(x, low, high)


def softshrink(x: Tensor, threshold: float) -> Tensor:
    return functional.softshrink(x, threshold)


def gelu_tanh(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def glu(x: Tensor, axis: int) -> Tensor:
    return functional.glu(x, axis)


def hardshrink(x: Tensor, threshold: float) -> Tensor:
    return functional.hardshrink(x, threshold)


def thresholded_relu(x: Tensor, threshold: float) -> Tensor:
    return functional.threshold(x, threshold, 0)


def swiglu(gates: Tensor, values: Tensor) -> Tensor:
    return functional.silu(gates) * values
