from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Operators, Value, op
from opvet.backends.onnx.translation import (
    attribute,
    single,
    without_nan,
)

sigmoid, softplus, softsign = map(single, ("Sigmoid", "Softplus", "Softsign"))
gelu, mish = map(single, ("Gelu", "Mish"))
gelu_tanh = single("Gelu", approximate="tanh")
relu = without_nan("Relu")
relu6 = without_nan("Clip", lambda x: op.Clip(x, 0, 6))
hardtanh = without_nan("Clip", lambda x, low, high: op.Clip(x, low, high))
hardsigmoid = without_nan("HardSigmoid", lambda x: op.HardSigmoid(x, alpha=attribute(1 / 6, x)))
softshrink = without_nan(
    "Shrink", lambda x, threshold: op.Shrink(x, lambd=attribute(threshold, x), bias=threshold)
)


def silu(x: Value) -> Any:
    # The runtime has no kernel for it, and finds its function body only in this opset.
    return Operators(opset=24).Swish(x)


def hardswish(x: Value) -> Any:
    # It is defined by HardSigmoid, with this slope as an attribute.
    attribute(1 / 6, x)
    return op.HardSwish(x)


def leaky_relu(x: Value, negative_slope: float) -> Any:
    return op.LeakyRelu(x, alpha=attribute(negative_slope, x))


def elu(x: Value, alpha: float) -> Any:
    return op.Elu(x, alpha=attribute(alpha, x))


def celu(x: Value, alpha: float) -> Any:
    return op.Celu(x, alpha=attribute(alpha, x))


def selu(x: Value) -> Any:
    alpha, gamma = attribute(1.6732632423543772, x), attribute(1.0507009873554805, x)
    return op.Selu(x, alpha=alpha, gamma=gamma)


def prelu(x: Value, weight: Value) -> Any:
    return op.PRelu(x, op.Reshape(weight, [-1, *[1] * (x.ndim - 2)]))


def dropout(x: Value, p: float) -> Any:
    if p == 1:
        raise NotRun("ONNX defines Dropout only for a ratio below 1")
    return op.Dropout(x, np.array(p, x.dtype.holder if x.dtype.itemsize > 2 else np.float32), True)


hardshrink = without_nan("Shrink", lambda x, threshold: op.Shrink(x, lambd=threshold))
thresholded_relu = without_nan(
    "ThresholdedRelu", lambda x, threshold: op.ThresholdedRelu(x, alpha=threshold)
)
