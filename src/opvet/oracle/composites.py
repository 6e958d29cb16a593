"""Formulas that the catalogue and the front ends share. They take traced or plain arrays."""

from typing import Any

import numpy as np

from opvet.oracle.conventions import (
    below_maximum,
    derivative_cancels,
    special,
    stop_gradient,
    unspecified,
)
from opvet.oracle.core.ball import radius_or_zero
from opvet.oracle.core.rounding import widened
from opvet.oracle.frontends.numpy.traced import Traced


def either(first: Any, second: Any) -> Any:
    """One value by two usual formulas. A kernel may err as either does, in both passes."""
    if not isinstance(first, Traced) or first.ball.discrete:
        return first
    out = Traced(widened(first.ball, radius_or_zero(second.ball.carried, second.ball)))
    return derivative_cancels(out, second, 1)


def softmax(x: Any, *, axis: int = -1) -> Any:
    weights = np.exp(below_maximum(x, axis))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax(x: Any, *, axis: int = -1) -> Any:
    logits = below_maximum(x, axis)
    return logits - np.log(np.exp(logits).sum(axis, keepdims=True))


def log_softmax_of_a_loss(x: Any, *, axis: int = -1) -> Any:
    """As a step of a loss it is never stored: fused kernels subtract the row's logsumexp.

    For a logit of infinity that gives the others -inf, where the shift gives NaN.
    """
    total = np.logaddexp.reduce(x, axis, keepdims=True)
    return x - unspecified(np.any(np.isinf(x) & (x > 0), axis, keepdims=True), total)


def gelu(x: Any) -> Any:
    return x * special("ndtr", x)


def gelu_tanh(x: Any) -> Any:
    pi = np.arccos(np.longdouble(-1))
    return x * 0.5 * (1 + np.tanh(np.sqrt(2 / pi) * (x + 0.044715 * (x * x * x))))


def embedding(table: Any, indices: Any, *, padding_index: int | None = None) -> Any:
    """The row at `padding_index` is read like any other, but gets no gradient."""
    rows = np.take(table, indices, 0)
    if padding_index is None:
        return rows
    return np.where((np.asarray(indices) == padding_index)[..., None], stop_gradient(rows), rows)


def huber(error: Any, delta: float) -> Any:
    size = np.abs(error)
    out = np.where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta))
    # Kernels also write q * q / 2 + delta * (size - q), with q = min(size, delta).
    return derivative_cancels(out, error, delta)
