"""Operators that scale each row by a statistic of it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.recipes import EVEN, LONG, LONG_COLUMNS, MANY, MIXED, VAST, for_rows, forward
from opvet.inputs.specs import Form, Recipe, Samples, Shape, aligned
from opvet.ops.operator import operator
from opvet.ops.reductions import logit_rows
from opvet.oracle import below_maximum

_SHAPES: list[Shape] = [(5,), (3, 1), (3, 2), (0, 5), (1, 7), (2, 3, 4), (2, 1, 3, 8), (5, 64)]


def _weighted_rows(parameters: int, usual: float) -> Callable[[DType], Samples]:
    def form(shape: Shape, eps: float = usual) -> Form:
        return aligned(shape, *[shape[-1:]] * parameters, eps=eps)

    def family(dtype: DType) -> Samples:
        return Samples(
            recipes=[
                *for_rows(others="normal"),
                Recipe("normal", "tied"),
                forward("normal", "spoiled"),
            ],
            typical=[form((25, 37)), form((6, 4, 19))],
            edges=[
                *map(form, [*_SHAPES, (2, 256), (70, 3), (2, 129)]),
                form((3, 6)),
                form((3, 6), 0.5),
                form((3, 6), 1e-3).using(Recipe("small", "normal")),
                form((3, 6), 1e-9).using(Recipe("small", "normal")),
            ],
            long=[
                form((4, LONG)).using(Recipe(MIXED, "positive", "positive")),
                form((MANY, 3)).using(LONG_COLUMNS),
            ],
            vast=[
                form((1, EVEN)).using(Recipe("spiked", "positive", "positive")),
                form((1, VAST)).using(forward("spiked", "normal")),
                form((VAST, 2)).using(Recipe("varied", "normal")),
            ],
        )

    return family


@operator(logit_rows)
def softmax(x: Any, *, axis: int = -1) -> Any:
    weights = np.exp(below_maximum(x, axis))
    return weights / weights.sum(axis, keepdims=True)


@operator(logit_rows)
def log_softmax(x: Any, *, axis: int = -1) -> Any:
    logits = below_maximum(x, axis)
    return logits - np.log(np.exp(logits).sum(axis, keepdims=True))


@operator(_weighted_rows(1, usual=1e-6))
def rms_norm(x: Any, weight: Any, *, eps: float = 1e-6) -> Any:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * weight


@operator(_weighted_rows(2, usual=1e-5))
def layer_norm(x: Any, weight: Any, bias: Any, *, eps: float = 1e-5) -> Any:
    return rms_norm(x - np.mean(x, -1, keepdims=True), weight, eps=eps) + bias
