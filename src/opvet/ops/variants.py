"""Narrower forms and short chains of other operators, for which chips have kernels of their own."""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import (
    LONG,
    LONG_COLUMNS,
    LONG_ROWS,
    MANY,
    NON_FINITE_UPSTREAM,
    VAST,
    each,
    for_rows,
    forward,
)
from opvet.inputs.specs import CallSpec, CaseSet, Family, ValuePlan, aligned, in_every_dtype, named
from opvet.ops.activations import silu
from opvet.ops.manipulation import moves, pad, rigid, unstack
from opvet.ops.operator import INEXACT, NUMBERS, ORDERED, operator
from opvet.ops.reductions import Axes, along
from opvet.oracle.composites import either

_NORMAL = ValuePlan("normal")
_VALUES = [
    *each("normal", "sweep, large, wide, tiny, landmarks"),
    forward("special"),
    NON_FINITE_UPSTREAM,
]


def _elementwise(count: int, usual: dict[str, Any], *others: dict[str, Any]) -> Family:
    def spec(shape: Shape, attributes: dict[str, Any]) -> CallSpec:
        return aligned(*[shape] * count, **attributes)

    assorted = ValuePlan("normal, varied, landmarks")
    return in_every_dtype(
        _VALUES,
        spec((25, 37), usual),
        spec((), usual),
        *(spec((3, 37), attributes).using(assorted) for attributes in others),
        long=spec((LONG,), usual).using(_NORMAL),
    )


@moves(aligned((9, 37)), aligned(()), aligned((3, 0)), long=aligned((LONG,)))
def copy(x: Any) -> Any:
    return x.copy()


moves(
    aligned((9, 3, 37), axis=1),
    *(aligned((2, 3, 2), axis=axis) for axis in (0, -1)),
    long=aligned((LONG, 2), axis=-1),
    name="unbind",
)(unstack)


def _expanded(shape: Shape, target: Shape) -> CallSpec:
    return aligned(shape, target).with_tensors({1: {"gradient": False}})


@moves(
    _expanded((9, 1, 37), (2, 9, 3, 37)),
    _expanded((3,), (3, 3)),
    _expanded((), (5,)),
    long=_expanded((2,), (MANY, 2)).using(LONG_COLUMNS),
)
def expand_as(x: Any, like: Any) -> Any:
    return np.broadcast_to(x, like.shape)


def _vectors(*sizes: int) -> CallSpec:
    return CallSpec(tuple(named((size,), f"n{number}") for number, size in enumerate(sizes)))


@moves(_vectors(9, 37), _vectors(3, 3, 3), _vectors(1, 4), long=_vectors(2, MANY))
def meshgrid(*xs: Any) -> Any:
    """The results' axes are in the order of the inputs."""
    return np.broadcast_arrays(*(x.reshape(-1, *[1] * (len(xs) - i)) for i, x in enumerate(xs, 1)))


def _volume(shape: Shape, mode: str, *widths: tuple[int, int], fill: int = 0) -> CallSpec:
    return rigid(aligned(shape, pad_width=widths, mode=mode, constant_values=fill))


@moves(
    _volume((2, 2, 3, 4, 5), "reflect", (1, 2), (0, 3), (2, 1)),
    *(
        _volume((1, 2, 2, 3, 4), mode, (0, 1), (2, 1), (3, 0), fill=1)
        for mode in ("constant", "edge", "wrap")
    ),
    long=_volume((1, 1, 1, 1, LONG), "edge", (0, 1), (0, 0), (2, 3)),
)
def pad3d(x: Any, *, pad_width: Any, mode: Any = "constant", constant_values: float = 0) -> Any:
    """Pad the three axes that follow the batch and the channels."""
    widths = [(0, 0), (0, 0), *pad_width]
    return pad(x, pad_width=widths, mode=mode, constant_values=constant_values)


_EXTREMES = in_every_dtype(
    for_rows(),
    along((25, 37), -1, keepdims=False),
    along((3, 4, 5), (0, 2), keepdims=True).using(ValuePlan("negative")),
    along((70, 3), 0, keepdims=False).using(ValuePlan("positive")),
    along((3, 5), None, keepdims=False),
    long=along((4, LONG), -1, keepdims=False).using(LONG_ROWS),
    vast=along((1, VAST), -1, keepdims=False).using(forward("spiked")),
)


def _computed(x: Any) -> Any:
    """The same values. The oracle demands that tied elements share one gradient only of inputs."""
    return np.negative(-x)


@operator(_EXTREMES, ORDERED)
def reduce_max(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    """As `max`, but each tied element may get the whole gradient."""
    return np.max(_computed(x), axis, keepdims=keepdims)


@operator(_EXTREMES, ORDERED)
def reduce_min(x: Any, *, axis: Axes = None, keepdims: bool = False) -> Any:
    """As `min`, but each tied element may get the whole gradient."""
    return np.min(_computed(x), axis, keepdims=keepdims)


@operator(
    in_every_dtype(
        [*each("normal", "offset", "huge", "whole"), forward("nan"), NON_FINITE_UPSTREAM],
        aligned((9, 37), along=None),
        aligned((), along=None),
        long=aligned((LONG,)).using(LONG_COLUMNS),
        vast=aligned((VAST,)).using(LONG_COLUMNS),
    ),
    INEXACT,
)
def mean_all(x: Any) -> Any:
    return np.mean(x)


@operator(
    in_every_dtype(
        for_rows(),
        along((25, 37), -1, eps=2.0**-20),
        along((3, 4, 5), 1, eps=0.5),
        long=along((4, LONG), -1, eps=2.0**-20).using(LONG_ROWS),
    )
)
def l2_normalize(x: Any, *, axis: int = -1, eps: float) -> Any:
    return x / np.sqrt(np.sum(x * x, axis, keepdims=True) + eps)


@operator(
    in_every_dtype(
        for_rows(),
        aligned((25, 9, 13), offset=0),
        *(rigid(aligned((5, 4), offset=offset)) for offset in (-2, 1)),
        long=aligned((67, 131), offset=3).using(LONG_COLUMNS),
    ),
    INEXACT,
)
def trace(x: Any, *, offset: int = 0) -> Any:
    """Of the last two axes."""
    return np.trace(x, offset, -2, -1)


operator(_elementwise(1, {}), name="swish")(silu)


def powers(dtype: DType) -> CaseSet:
    # Kernels have shortcuts for small whole exponents and for roots.
    usual, *others = (3, 2, 0, 0.5, -1, 2.5) if dtype.inexact else (3, 2, 0)
    return _elementwise(1, {"exponent": usual}, *({"exponent": each} for each in others))(dtype)


@operator(powers, NUMBERS)
def pow_scalar(x: Any, *, exponent: float) -> Any:
    return either(x**3, x * x * x) if exponent == 3 else x**exponent


def lines(dtype: DType) -> CaseSet:
    factor, bias = (-1.75, 0.375) if dtype.inexact else (3, 2)
    first, second = ({"factor": factor, "bias": bias, "bias_first": b} for b in (False, True))
    return _elementwise(1, first, second)(dtype)


@operator(lines, NUMBERS)
def scale(x: Any, *, factor: float, bias: float, bias_first: bool = False) -> Any:
    return (x + bias) * factor if bias_first else x * factor + bias


@operator(
    in_every_dtype(
        [forward(pattern) for pattern in ("normal", "wide", "varied", "large", "special")],
        rigid(aligned((1,), value=1)),
        aligned((), value=3),
    ),
    ORDERED,
    differentiable=False,
)
def increment(x: Any, *, value: float = 1) -> Any:
    """Of a counter, which has one element."""
    return x + value


@operator(
    in_every_dtype(
        [*each("normal", "varied, offset, tied"), forward("nan"), NON_FINITE_UPSTREAM],
        aligned(*[(9, 37)] * 3),
        aligned((4, 1), (3, 4, 4), (4,)),
        long=aligned((MANY, 2), (MANY, 2), ()).using(LONG_COLUMNS),
    )
)
def lerp(start: Any, end: Any, weight: Any) -> Any:
    gap = end - start
    # Kernels go from whichever end is nearer.
    return either(start + weight * gap, end - (1 - weight) * gap)


def _pairs(shape: Shape, rtol: float, atol: float, equal_nan: bool) -> CallSpec:
    return aligned(shape, shape, rtol=rtol, atol=atol, equal_nan=equal_nan)


@operator(
    in_every_dtype(
        [forward("normal"), forward("varied, whole"), forward("special")],
        _pairs((23, 37), 0.375, 0.125, False),
        _pairs((23, 37), 0.0, 0.0, True).using(forward("special")),
        long=_pairs((LONG,), 0.25, 0.5, False),
    ),
    differentiable=False,
)
def isclose(x: Any, y: Any, *, rtol: float, atol: float, equal_nan: bool = False) -> Any:
    near = np.isfinite(x) & np.isfinite(y) & (np.abs(x - y) <= atol + rtol * np.abs(y))
    return near | (x == y) | (np.isnan(x) & np.isnan(y) & equal_nan)


def _probabilities(shape: Shape, count: int, eps: float) -> CallSpec:
    spec = aligned(*[shape] * count, eps=eps)
    return replace(spec, tensors=tuple(replace(each, low=0, high=1) for each in spec.tensors))


_LIKELY = [*each("normal", "tied, small, near one"), NON_FINITE_UPSTREAM]


@operator(
    in_every_dtype(
        _LIKELY,
        _probabilities((9, 37), 1, 0.125),
        _probabilities((3, 2, 5), 1, 0.75),
        long=_probabilities((2, LONG), 1, 0.125),
    )
)
def label_smooth(labels: Any, *, eps: float) -> Any:
    """Mix with the uniform distribution over the last axis."""
    return (1 - eps) * labels + eps / labels.shape[-1]


def _column(rows: int, eps: float) -> CallSpec:
    return rigid(_probabilities((rows, 1), 2, eps), 1).with_tensors({1: {"gradient": False}})


@operator(in_every_dtype(_LIKELY, _column(333, 2.0**-7), _column(5, 0.25), long=_column(LONG, 0.5)))
def log_loss(x: Any, target: Any, *, eps: float) -> Any:
    """Binary cross entropy of a column, with eps inside the logarithms and no reduction."""
    return -target * np.log(x + eps) - (1 - target) * np.log(1 - x + eps)
