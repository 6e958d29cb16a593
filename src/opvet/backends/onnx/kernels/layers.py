"""Products, normalisation, losses and attention."""

from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Operators, Value, op
from opvet.backends.onnx.translation import attribute, single
from opvet.dtypes import FLOAT32, FLOAT64

matmul = single("MatMul")


def einsum(x: Value, y: Value, equation: str) -> Any:
    return op.Einsum(x, y, equation=equation)


def linear(x: Value, weight: Value, bias: Value) -> Any:
    if x.ndim == 2:
        return op.Gemm(x, weight, bias, transB=1)
    rows = op.Gemm(op.Flatten(x, axis=x.ndim - 1), weight, bias, transB=1)
    return op.Reshape(rows, [*x.shape[:-1], weight.shape[0]], allowzero=1)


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


def nll_loss(x: Value, target: Value, weight: Value, ignore_index: int, reduction: str) -> Any:
    return op.NegativeLogLikelihoodLoss(
        x, target, weight, ignore_index=ignore_index, reduction=reduction
    )


def cross_entropy(
    x: Value, target: Value, ignore_index: int, label_smoothing: float, reduction: str
) -> Any:
    if label_smoothing:
        raise NotRun("ONNX has no label smoothing")
    return op.SoftmaxCrossEntropyLoss(x, target, ignore_index=ignore_index, reduction=reduction)


def _attend(q: Value, *others: Value, scale: float | None, causal: bool = False) -> Any:
    exact = attribute(q.shape[-1] ** -0.5 if scale is None else scale, q)
    given = None if scale is None else exact
    # From opset 25 the runtime has no kernel for it, and would run the function body.
    return Operators(opset=24).Attention(q, *others, scale=given, is_causal=causal)


attention = masked_attention = biased_attention = _attend


def rotary_embedding(x: Value, cos: Value, sin: Value, interleaved: bool) -> Any:
    positions = np.tile(np.arange(x.shape[2], dtype=np.int64), (x.shape[0], 1))
    return op.RotaryEmbedding(x, cos, sin, positions, interleaved=interleaved)
