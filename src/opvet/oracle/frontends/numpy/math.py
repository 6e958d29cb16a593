"""Rules for NumPy's reductions, scans and products, written in the oracle's primitives."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opvet.dtypes import as_dtype
from opvet.oracle.core.ball import PRIMITIVES, Ball, call, inexact
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.numpy.shapes import implements
from opvet.oracle.frontends.numpy.traced import FUNCTIONS, Traced, balls_of, cannot_follow
from opvet.oracle.rules import selection, sums
from opvet.oracle.rules.basic import cast, conjugate, real
from opvet.oracle.rules.einsum import einsum
from opvet.oracle.rules.movement import reshape
from opvet.oracle.rules.steps import truth

Axes = tuple[int, ...]
Reduction = Callable[[Ball, Axes], Ball]


def _reduce(rule: Reduction, x: Traced, axis: Any, keepdims: bool, dtype: Any = None) -> Traced:
    ball = x.ball if dtype is None else cast(x.ball, as_dtype(dtype))
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    out = rule(ball, axes)
    if not keepdims:
        out = reshape(out, [size for axis, size in enumerate(out.shape) if axis not in axes])
    return Traced(out if dtype is None else cast(out, as_dtype(dtype)))


def _count(x: Ball, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def mean(x: Ball, axes: Axes) -> Ball:
    return sums.total(inexact(x), axes) / _count(x, axes)


def _squares(x: Ball) -> Ball:
    return real(x * conjugate(x))


def variance(x: Ball, axes: Axes, correction: float) -> Ball:
    count = _count(x, axes)
    deviations = x * 0.0 if count == 1 else x - mean(x, axes)
    return sums.total(_squares(deviations), axes) / max(count - correction, 0)


def norm(x: Ball, axes: Axes, order: float) -> Ball:
    if x.complex:
        # The size of infinity beside NaN is infinite, and its square is NaN.
        x = undecided_where(~np.isfinite(x.value), x)
    if order == 2:
        return call("sqrt", sums.total(_squares(inexact(x)), axes))
    if order == 0:
        return inexact(sums.total(truth(x), axes))
    size = call("absolute", inexact(x))
    if math.isinf(order):
        return selection.extreme(size, axes, 1 if order > 0 else -1)
    if order == 1:
        return sums.total(size, axes)
    return call("power", sums.total(call("power", size, order), axes), 1 / order)


def any_true(x: Ball, axes: Axes) -> Ball:
    return call("greater", sums.total(truth(x), axes), 0)


def all_true(x: Ball, axes: Axes) -> Ball:
    return call("logical_not", any_true(call("logical_not", x), axes))


def _plain_reduction(rule: Reduction, default_axis: int | None = None) -> Callable[..., Traced]:
    def reduce(
        x: Traced, axis: Any = default_axis, dtype: Any = None, *, keepdims: bool = False
    ) -> Traced:
        return _reduce(rule, x, axis, keepdims, dtype)

    return reduce


def _extreme(sign: int, default_axis: int | None = None) -> Callable[..., Any]:
    def reduce(
        x: Traced, axis: Any = default_axis, *, keepdims: bool = False, initial: Any = None
    ) -> Any:
        if initial is not None and x.size == 0:
            return np.full_like(np.sum(x, axis, keepdims=keepdims), initial)
        out = _reduce(lambda ball, axes: selection.extreme(ball, axes, sign), x, axis, keepdims)
        return out if initial is None else (np.maximum if sign > 0 else np.minimum)(out, initial)

    return reduce


def _position(sign: int) -> Callable[..., Traced]:
    def reduce(x: Traced, axis: int | None = None, *, keepdims: bool = False) -> Traced:
        def rule(ball: Ball, axes: Axes) -> Ball:
            return selection.position_of_extreme(ball, axes[0], sign)

        if axis is None:
            return _reduce(rule, x.reshape(-1), 0, True).reshape((1,) * x.ndim * keepdims)
        return _reduce(rule, x, axis, keepdims)

    return reduce


def _scan(rule: Callable[[Ball, int], Ball], default_axis: int | None) -> Callable[..., Traced]:
    def scan(x: Traced, axis: int | None = default_axis, dtype: Any = None) -> Traced:
        ball = (x.reshape(-1) if axis is None or x.ndim == 0 else x).ball
        (position,) = normalize_axis_tuple(axis or 0, ball.ndim)
        out = rule(ball, position)
        return Traced(out if dtype is None else cast(out, as_dtype(dtype)))

    return scan


def _scan_with(name: str) -> Callable[[Ball, int], Ball]:
    return lambda x, axis: sums.scan_with(PRIMITIVES[name], x, axis)


FUNCTIONS.update(
    {
        np.sum: _plain_reduction(sums.total),
        np.prod: _plain_reduction(sums.product),
        np.mean: _plain_reduction(mean),
        np.any: _plain_reduction(any_true),
        np.all: _plain_reduction(all_true),
        np.count_nonzero: _plain_reduction(lambda x, axes: sums.total(truth(x), axes)),
        np.max: _extreme(1),
        np.amax: _extreme(1),
        np.min: _extreme(-1),
        np.amin: _extreme(-1),
        np.argmax: _position(1),
        np.argmin: _position(-1),
        np.cumsum: _scan(sums.running_total, None),
        np.cumprod: _scan(sums.running_product, None),
        "add.reduce": _plain_reduction(sums.total, 0),
        "multiply.reduce": _plain_reduction(sums.product, 0),
        "logaddexp.reduce": _plain_reduction(sums.log_sum_exp, 0),
        "maximum.reduce": _extreme(1, 0),
        "minimum.reduce": _extreme(-1, 0),
        "add.accumulate": _scan(sums.running_total, 0),
        "logaddexp.accumulate": _scan(sums.running_log_sum_exp, 0),
    }
)
for _name in ("multiply", "maximum", "minimum"):
    FUNCTIONS[f"{_name}.accumulate"] = _scan(_scan_with(_name), 0)


@implements(np.var)
def _var(
    x: Traced, axis: Any = None, *, ddof: float = 0, keepdims: bool = False, correction: float = 0
) -> Traced:
    return _reduce(lambda ball, axes: variance(ball, axes, ddof or correction), x, axis, keepdims)


FUNCTIONS[np.std] = lambda *arguments, **options: np.sqrt(_var(*arguments, **options))


@implements(np.linalg.vector_norm)
def _vector_norm(x: Traced, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Traced:
    return _reduce(lambda ball, axes: norm(ball, axes, ord), x, axis, keepdims)


@implements(np.linalg.norm)
def _norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord not in (None, "fro") and (x.ndim if axis is None else np.size(axis)) > 1:
        cannot_follow(f"np.linalg.norm of a matrix with ord={ord!r}")
    return _vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)


@implements(np.round, np.around)
def _round(x: Traced, decimals: int = 0) -> Any:
    return np.rint(x * 10.0**decimals) / 10.0**decimals if decimals else np.rint(x)


@implements(np.diff)
def _diff(x: Any, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        x = np.delete(x, slice(1), axis) - np.delete(x, slice(-1, None), axis)
    return x


@implements(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Traced:
    if not isinstance(subscripts, str):
        cannot_follow("np.einsum with lists of axes", "give the subscripts as a string")
    return Traced(einsum(subscripts, *balls_of(*operands)))


@implements(np.tensordot)
def _tensordot(x: Any, y: Any, axes: Any = 2) -> Traced:
    left, right = balls_of(x, y)
    if isinstance(axes, int):
        axes = range(left.ndim - axes, left.ndim), range(axes)
    first = [chr(ord("a") + axis) for axis in range(left.ndim)]
    second = [chr(ord("A") + axis) for axis in range(right.ndim)]
    for mine, theirs in zip(np.ravel(axes[0]), np.ravel(axes[1]), strict=True):
        second[theirs] = first[mine]
    kept = [label for label in first + second if (first + second).count(label) == 1]
    return Traced(einsum(f"{''.join(first)},{''.join(second)}->{''.join(kept)}", left, right))


@implements(np.dot)
def _dot(x: Any, y: Any) -> Any:
    if np.ndim(x) == 0 or np.ndim(y) == 0:
        return x * y
    return _tensordot(x, y, (-1, max(np.ndim(y) - 2, 0)))


FUNCTIONS[np.inner] = lambda x, y: _tensordot(x, y, (-1, -1))
FUNCTIONS[np.outer] = lambda x, y: np.reshape(x, (-1, 1)) * np.reshape(y, (1, -1))
FUNCTIONS[np.trace] = lambda x, offset=0, axis1=0, axis2=1: np.sum(
    np.diagonal(x, offset, axis1, axis2), -1
)
