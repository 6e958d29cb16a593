"""Functions that jump: rounding to whole numbers, signs, remainders and tests."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.arithmetic import BASIC_COST, DIVISION_COST
from opvet.oracle.core.ball import (
    PRIMITIVES,
    SWEEP,
    Ball,
    Radius,
    call,
    inexact,
    plus,
    radius_or_zero,
    some,
)
from opvet.oracle.core.properties import FLUSH
from opvet.oracle.core.rounding import chain, exactly, rounded, spread, undecided_where, widened
from opvet.oracle.rules.basic import discrete, note_boundary, primitive, unit_direction


def _step(function: Callable[..., Any], *operands: Ball) -> Ball:
    """Apply an exact function with no derivative. It is in doubt where a radius spans a jump."""
    SWEEP.get().traits.jumps = True
    value = np.asarray(function(*(operand.value for operand in operands)))
    return Ball(value, operands[0].arithmetic, spread(function, operands, value))


def _rounder(function: np.ufunc) -> Callable[[Ball], Ball]:
    def rule(x: Ball) -> Ball:
        if x.discrete:
            return x
        out = _step(function, x)
        out.limits, out.whole, out.unrounded = x.limits, True, x if function is np.rint else None
        return out

    return rule


PRIMITIVES.update({f.__name__: _rounder(f) for f in (np.floor, np.ceil, np.trunc, np.rint)})


def _open_if_flushed(out: Ball, *operands: Ball) -> Ball:
    """For a result made of the operands' bits, where a subnormal may count as zero or not."""
    for each in operands if FLUSH in out.arithmetic.properties else ():
        out = undecided_where((each.size > 0) & (each.size < out.arithmetic.tiny), out)
    return out


primitive("heaviside")(lambda x, y: _open_if_flushed(_step(np.heaviside, x, y), x))


@primitive("sign", integers=True)
def sign(x: Ball) -> Ball:
    if x.complex:
        return unit_direction(x)
    note_boundary(x, x.value == 0)
    return _step(np.sign, x)


@primitive("copysign")
def copysign(x: Ball, y: Ball) -> Ball:
    # With both at zero, the derivative on either side of x's kink depends on y's side too.
    corner = (x.value == 0) & (y.value == 0)
    out = call("absolute", x) * _step(lambda values: np.copysign(1, values), y)
    if not some(corner):
        return out
    return exactly(lambda v: v, out).depends((out, lambda g, _: undecided_where(corner, g)))


@primitive("nextafter")
def nextafter(x: Ball, y: Ball) -> Ball:
    dtype = x.arithmetic.stored

    def neighbour(start: Array, goal: Array) -> Array:
        size = np.minimum(np.abs(start), dtype.largest)
        outward = size + dtype.spacing(size)
        # Below a power of two the gap is half as wide.
        inward = size - np.isfinite(start) * dtype.spacing(size * (1 - 2 * dtype.unit))
        moved = np.where((start == 0) | ((goal > start) == (start > 0)), outward, inward)
        moved = np.copysign(moved, np.where(start == 0, goal, start))
        return np.where((start == goal) | np.isnan(goal), goal, moved)

    return _open_if_flushed(_step(neighbour, x, y), x, y)


@primitive("floor_divide", integers=True)
def floor_divide(x: Ball, y: Ball) -> Ball:
    value = np.floor_divide(x.value, y.value)
    out = rounded(value, (x, y), None, 2 * DIVISION_COST, underflows=False)
    # The quotient is whole, so a kernel can mend an error below a half while the type holds it.
    error = radius_or_zero(out.radius, out)
    mendable = (error < 0.5) & (out.size < 2.0**out.arithmetic.stored.precision)
    radius = plus(np.where(mendable, 0, error + 1), spread(np.floor_divide, (x, y), value))
    # The Array API lets an infinite operand give Python's result or the floor of IEEE's.
    open_result = np.isinf(x.value) | np.isinf(y.value)
    return undecided_where(open_result, Ball(value, out.arithmetic, radius))


def _remainder(function: np.ufunc, rounder: str) -> None:
    @primitive(function.__name__, integers=True)
    def rule(x: Ball, y: Ball) -> Ball:
        SWEEP.get().traits.jumps = True
        value = function(x.value, y.value)
        inherited: Radius = None
        if x.carried is not None or y.carried is not None:
            quotient = call(rounder, x / y)
            jumps = radius_or_zero(quotient.carried, quotient)
            reach = radius_or_zero(y.carried, y) * (quotient.size + jumps)
            inherited = radius_or_zero(x.carried, x) + reach + jumps * y.size
            # Against infinity, the result leaps where the dividend's sign is in doubt.
            leaps = np.isinf(y.value) & (radius_or_zero(x.carried, x) >= x.size) & (x.value != 0)
            inherited = np.where(leaps, np.inf, inherited)

        def by_divisor(gradient: Ball, _: Ball) -> Ball:
            out = -gradient * call(rounder, x / y)
            if function is np.fmod or not out.arithmetic.loose:
                return out
            # This may be fmod's gradient plus a correction, each stored in the half type.
            return widened(out, out.rounding(out.arithmetic.stored))

        return rounded(value, (x, y), inherited, BASIC_COST).depends(
            (x, lambda g, _: g), (y, chain(by_divisor))
        )


_remainder(np.remainder, "floor")
_remainder(np.fmod, "trunc")


def _comparison(function: np.ufunc) -> Callable[[Ball, Ball], Ball]:
    def rule(x: Ball, y: Ball) -> Ball:
        if x.discrete and y.discrete:
            return discrete(function, x, y)
        x, y = inexact(x), inexact(y)
        for operand in (x, y):
            note_boundary(operand, (x.value == y.value) & np.isfinite(x.value))
        return Ball(function(x.value, y.value), x.arithmetic, _doubt(overlap(x, y)))

    return rule


def overlap(x: Ball, y: Ball) -> Any:
    """Where rounding may have changed the order of two values. None if both are exact."""
    SWEEP.get().traits.jumps = True
    reach = plus(x.carried, y.carried)
    if reach is None:
        return None
    return ~np.isfinite(reach) | ((np.abs(x.value - y.value) <= reach) & (reach > 0))


def _doubt(mask: Any) -> Radius:
    return np.where(mask, 1.0, 0.0) if mask is not None and some(mask) else None


def _test(function: np.ufunc) -> Callable[[Ball], Ball]:
    def rule(x: Ball) -> Ball:
        doubt = None if x.carried is None else ~np.isfinite(x.carried)
        return Ball(function(x.value), x.arithmetic, _doubt(doubt))

    return rule


def _signbit(x: Ball) -> Ball:
    doubt = None if x.carried is None else ~(x.carried < x.size)
    return Ball(np.signbit(x.value), x.arithmetic, _doubt(doubt))


def truth(x: Ball) -> Ball:
    return x if x.value.dtype == bool else call("not_equal", x, 0)


def _logical(function: np.ufunc) -> Callable[..., Ball]:
    return lambda *operands: discrete(function, *map(truth, operands))


def _bitwise(function: np.ufunc) -> Callable[..., Ball]:
    return lambda *operands: discrete(function, *operands)


for _make, _names in (
    (_comparison, "less less_equal greater greater_equal equal not_equal"),
    (_test, "isnan isinf isfinite"),
    (_logical, "logical_and logical_or logical_xor logical_not"),
    (_bitwise, "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift gcd lcm"),
):
    PRIMITIVES.update({name: _make(getattr(np, name)) for name in _names.split()})
PRIMITIVES["signbit"] = _signbit
