"""Elementwise functions of one tensor."""

from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.recipes import LONG, SPOILED_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import Recipe, Samples, aligned
from opvet.ops.operator import INEXACT, NUMBERS, ORDERED, operator
from opvet.oracle import optional, special

SHAPES = [(), (1,), (0,), (3, 0, 2), (1, 1), (7,), (64,), (4, 1, 3), (2, 3, 2, 1, 3), (257,)]


def pointwise(dtype: DType) -> Samples:
    values = each("normal", "sweep, large, wide, tiny, landmarks", "masked")
    specials = [aligned(shape).using(forward("special")) for shape in ((7,), (15, 32))]
    return Samples(
        recipes=[*values, forward("special"), SPOILED_UPSTREAM],
        typical=[aligned((25, 37)), aligned((2, 3, 5, 7))],
        edges=[*map(aligned, SHAPES), *specials],
        long=[
            aligned((LONG,)).using(Recipe("sweep")),
            *[aligned((2**16 + 3,)).using(forward("every half"))] * dtype.half,
        ],
        vast=[aligned((VAST,)).using(Recipe("normal"))],
    )


@operator(pointwise, INEXACT, signed_zeros=True)
def exp(x: Any) -> Any:
    return np.exp(x)


@operator(pointwise, INEXACT, signed_zeros=True)
def log1p(x: Any) -> Any:
    return np.log1p(x)


@operator(pointwise, INEXACT, signed_zeros=True)
def expm1(x: Any) -> Any:
    return np.expm1(x)


@operator(pointwise, INEXACT, signed_zeros=True)
def tanh(x: Any) -> Any:
    return np.tanh(x)


@operator(pointwise, NUMBERS, name="abs", signed_zeros=True)
def absolute(x: Any) -> Any:
    return np.abs(x)


@operator(pointwise, INEXACT)
def sigmoid(x: Any) -> Any:
    return special("expit", x)


@operator(pointwise)
def softplus(x: Any) -> Any:
    # Frameworks document a threshold of 20, above which they return x itself.
    return np.where(x > 20, x + optional(np.log1p(np.exp(-x))), np.logaddexp(x, 0))


@operator(pointwise, ORDERED)
def relu(x: Any) -> Any:
    return np.maximum(x, 0)


@operator(pointwise)
def gelu(x: Any) -> Any:
    return x * special("ndtr", x)


@operator(pointwise)
def silu(x: Any) -> Any:
    return x * sigmoid(x)
