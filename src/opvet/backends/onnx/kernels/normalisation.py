from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import (
    attribute,
)
from opvet.dtypes import FLOAT32, FLOAT64


def softmax(x: Value, axis: int) -> Any:
    return op.Softmax(x, axis=axis)


def log_softmax(x: Value, axis: int) -> Any:
    return op.LogSoftmax(x, axis=axis)


def _statistics(x: Value, eps: float) -> dict[str, Any]:
    """By default ONNX takes the statistics in float32, even those of float64."""
    stash = FLOAT64 if x.dtype is FLOAT64 else FLOAT32
    return {"epsilon": attribute(eps, x), "stash_type": stash}


def rms_norm(x: Value, weight: Value, eps: float) -> Any:
    return op.RMSNormalization(x, weight, axis=-weight.ndim, **_statistics(x, eps))


def layer_norm(x: Value, weight: Value, bias: Value, eps: float) -> Any:
    if x.dtype is FLOAT64:
        raise NotRun("ONNX takes LayerNormalization's statistics in float32 at best")
    return op.LayerNormalization(x, weight, bias, axis=-weight.ndim, epsilon=eps)


def group_norm(x: Value, weight: Value, bias: Value, groups: int, eps: float) -> Any:
    return op.GroupNormalization(x, weight, bias, num_groups=groups, **_statistics(x, eps))


def instance_norm(x: Value, weight: Value, bias: Value, eps: float) -> Any:
    return op.InstanceNormalization(x, weight, bias, epsilon=attribute(eps, x))


def batch_norm(x: Value, weight: Value, bias: Value, eps: float) -> Any:
    # The node also updates running statistics, which do not enter its first result.
    epsilon = attribute(eps, x)
    running = [np.full(x.shape[1], start, x.dtype.holder) for start in (0, 1)]
    return op.BatchNormalization(
        x, weight, bias, *running, epsilon=epsilon, training_mode=1, outputs=3
    )[0]


def batch_norm_inference(
    x: Value, mean: Value, variance: Value, weight: Value, bias: Value, eps: float
) -> Any:
    return op.BatchNormalization(x, weight, bias, mean, variance, epsilon=attribute(eps, x))
