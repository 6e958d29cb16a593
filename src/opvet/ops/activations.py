"""Activation functions, and dropout."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.axes import Axis, Shape
from opvet.inputs.plans import LONG, LONG_COLUMNS, MANY, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import (
    CallSpec,
    CaseSet,
    Family,
    TensorSpec,
    ValuePlan,
    aligned,
    in_every_dtype,
    named,
)
from opvet.ops.operator import INEXACT, ORDERED, operator
from opvet.ops.unary import SHAPES, pointwise
from opvet.oracle.composites import gelu, gelu_tanh
from opvet.oracle.conventions import derivative_cancels, optional, special, unspecified

_SELU_ALPHA = np.longdouble("1.6732632423543772848170429916717")
_SELU_SCALE = np.longdouble("1.0507009873554804934193349852946")
_HARD_VALUES = "sweep, large, wide, tiny, landmarks"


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


operator(pointwise)(gelu)
operator(pointwise)(gelu_tanh)


@operator(pointwise)
def silu(x: Any) -> Any:
    return x * sigmoid(x)


def _tuned(usual: Mapping[str, float], *others: Mapping[str, float]) -> Family:
    """The elementwise cases with the usual attributes, and hard values with each other set."""

    def family(dtype: DType) -> CaseSet:
        def given(specs: Any) -> list[CallSpec]:
            return [replace(spec, attributes=usual) for spec in specs]

        plain = pointwise(dtype)
        hard = ValuePlan(f"normal, {_HARD_VALUES}")
        unusual = [aligned((6, 37), **attributes).using(hard) for attributes in others]
        edges = [*given(plain.edges), *unusual]
        return CaseSet(
            plain.plans, given(plain.typical), edges, given(plain.long), given(plain.vast)
        )

    return family


@operator(_tuned({"negative_slope": 0.01}, {"negative_slope": 2.5}, {"negative_slope": -0.5}))
def leaky_relu(x: Any, *, negative_slope: float = 0.01) -> Any:
    out, infinite = _two_sided(x, x * negative_slope), np.asarray(np.isinf(x))
    # The sides of maximum(x, x * negative_slope) tie at infinity, leaving the derivative open.
    return derivative_cancels(out, x, np.where(infinite, np.inf, 0)) if infinite.any() else out


def _two_sided(x: Any, below: Any) -> Any:
    return np.where(x > 0, x, below)


_ALPHAS = _tuned({"alpha": 1.0}, {"alpha": 0.25}, {"alpha": 3.0})


@operator(_ALPHAS)
def elu(x: Any, *, alpha: float = 1.0) -> Any:
    return _two_sided(x, alpha * np.expm1(x))


@operator(_ALPHAS)
def celu(x: Any, *, alpha: float = 1.0) -> Any:
    return _two_sided(x, alpha * np.expm1(x / alpha))


@operator(pointwise)
def selu(x: Any) -> Any:
    return _SELU_SCALE * _two_sided(x, _SELU_ALPHA * np.expm1(x))


@operator(_tuned({"low": -1.0, "high": 1.0}, {"low": -0.5, "high": 3.0}, {"low": 2.0, "high": 4.0}))
def hardtanh(x: Any, *, low: float = -1.0, high: float = 1.0) -> Any:
    return np.clip(x, low, high)


@operator(pointwise)
def relu6(x: Any) -> Any:
    return np.clip(x, 0, 6)


@operator(pointwise)
def hardsigmoid(x: Any) -> Any:
    return relu6(x + 3) / 6


@operator(pointwise)
def hardswish(x: Any) -> Any:
    return x * hardsigmoid(x)


@operator(_tuned({"threshold": 0.5}, {"threshold": 2.0}))
def softshrink(x: Any, *, threshold: float = 0.5) -> Any:
    return np.maximum(x - threshold, 0) + np.minimum(x + threshold, 0)


def _jumping(usual: float, other: float) -> Family:
    """Every dtype holds these thresholds, and the landmarks lie just on them."""
    return in_every_dtype(
        [*each("normal", _HARD_VALUES), forward("special"), NON_FINITE_UPSTREAM],
        aligned((25, 37), threshold=usual),
        aligned((70,), threshold=other).using(ValuePlan("landmarks")),
        long=aligned((LONG,), threshold=usual).using(ValuePlan("normal")),
    )


@operator(_jumping(0.5, 2.0))
def hardshrink(x: Any, *, threshold: float = 0.5) -> Any:
    return np.where(np.abs(x) <= threshold, 0, x)


@operator(_jumping(1.0, -0.5))
def thresholded_relu(x: Any, *, threshold: float = 1.0) -> Any:
    return np.where(x <= threshold, 0, x)


@operator(pointwise)
def softsign(x: Any) -> Any:
    return unspecified(np.isinf(x), x / (1 + np.abs(x)))


@operator(pointwise)
def log_sigmoid(x: Any) -> Any:
    return special("log_expit", x)


@operator(pointwise)
def mish(x: Any) -> Any:
    return unspecified(np.isinf(x) & (x < 0), x * np.tanh(softplus(x)))


def per_channel(values: Any, x: Any) -> Any:
    """Shape one value a channel so that it broadcasts along the second axis of x."""
    return values.reshape(-1, *[1] * (x.ndim - 2))


_GATED = [*each("normal", _HARD_VALUES), forward("spoiled", "nonzero"), NON_FINITE_UPSTREAM]


def sloped_channels(dtype: DType) -> CaseSet:
    def spec(*shape: int) -> CallSpec:
        x = aligned(shape).tensors[0]
        return CallSpec((x, TensorSpec(shape[1:2], x.axes[1:2])))

    shared = CallSpec((aligned((3, 4, 5)).tensors[0], named((1,), "_")))
    shapes = [(3, 4), (1, 1), (0, 3, 2), (3, 3, 3), (2, 17, 1, 1), (2, 3, 2, 2, 3)]
    return CaseSet(
        plans=_GATED,
        typical=[spec(3, 5, 37), spec(2, 3, 4, 5)],
        edges=[*(spec(*shape) for shape in shapes), shared],
        long=[spec(1, 2, LONG).using(ValuePlan("negative", "normal", "positive"))],
        vast=[spec(1, 1, VAST).using(forward("normal"))],
    )


@operator(sloped_channels)
def prelu(x: Any, weight: Any) -> Any:
    return _two_sided(x, x * per_channel(weight, x))


def halves(dtype: DType) -> CaseSet:
    def spec(shape: Shape, axis: int) -> CallSpec:
        tensor = aligned(shape, along=axis).tensors[0]
        axes = list(tensor.axes)
        axes[axis] = Axis("half", 2)
        return CallSpec((replace(tensor, axes=tuple(axes)),), {"axis": axis})

    return CaseSet(
        plans=_GATED,
        typical=[spec((10, 74), -1), spec((3, 6, 7), 1)],
        edges=[
            *(spec((4, 4, 4), axis) for axis in (0, 1, 2, -2, -3)),
            *(spec(shape, -1) for shape in ((2,), (0, 4), (3, 2), (2, 128))),
        ],
        long=[
            spec((2 * LONG,), 0).using(ValuePlan("sweep")),
            spec((MANY, 2), 1).using(LONG_COLUMNS),
        ],
        vast=[spec((2 * VAST,), 0).using(forward("normal"))],
    )


@operator(halves)
def glu(x: Any, *, axis: int = -1) -> Any:
    values, gates = np.split(x, 2, axis)
    return values * sigmoid(gates)


@operator(
    in_every_dtype(
        _GATED,
        aligned((25, 37), (25, 37)),
        aligned((2, 3, 64), (2, 3, 64)),
        long=aligned((LONG,), (LONG,)).using(ValuePlan("sweep")),
    )
)
def swiglu(gates: Any, values: Any) -> Any:
    return silu(gates) * values


def chances(dtype: DType) -> CaseSet:
    # No input is zero, so that the result shows the mask.
    def spec(shape: Shape, p: float, pattern: str = "nonzero") -> CallSpec:
        return aligned(shape, p=p).using(ValuePlan(pattern))

    return CaseSet(
        plans=each("nonzero", "varied"),
        typical=[aligned((9, 37), p=0.3), aligned((2, 3, 5, 7), p=0.5)],
        edges=[*(spec(shape, 0.25) for shape in SHAPES), spec((70,), 0.0), spec((70,), 1.0)],
        long=[spec((16, 1024), 0.1), spec((4, LONG), 0.8)],
        vast=[spec((2, VAST), 0.5)],
    )


@operator(chances, chance=lambda p: 1 - p)
def dropout(x: Any, *, p: float, keep: Any) -> Any:
    scale = 1 / (1 - np.full_like(x, p, shape=())) if p < 1 else 0
    return np.where(keep, x * scale, 0)
