from typing import Any

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op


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
