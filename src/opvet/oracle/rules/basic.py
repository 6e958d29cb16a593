"""The four operations, signs, complex parts and casts."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from opvet.dtypes import E8M0, FLOAT32, FLOAT64, Array, DType, Minifloat
from opvet.oracle.core import open_bits
from opvet.oracle.core.arithmetic import BASIC_COST, DIVISION_COST, LIBRARY_COST
from opvet.oracle.core.ball import (
    PRIMITIVES,
    SWEEP,
    Ball,
    Radius,
    Vjp,
    call,
    coarsest,
    inexact,
    magnitude,
    plus,
    radius_or_zero,
    some,
    widen,
)
from opvet.oracle.core.properties import FLUSH
from opvet.oracle.core.rounding import chain, exactly, rounded, spread, undecided_where, widened
from opvet.oracle.rules.movement import zero_where

Rule = TypeVar("Rule", bound=Callable[..., Ball])

_MASK = -10_000
"""The mildest number that models add to a score to hide it."""


def primitive(*names: str, integers: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule for reals. With `integers`, NumPy's own result serves for those."""

    def register(rule: Rule) -> Rule:
        def apply(*operands: Ball) -> Ball:
            for operand in operands:
                if operand.discrete:
                    break
            else:
                return rule(*operands)
            if integers and all(operand.discrete for operand in operands):
                return discrete(getattr(np, names[0]), *operands)
            return rule(*map(inexact, operands))

        PRIMITIVES.update(dict.fromkeys(names, apply))
        return rule

    return register


def discrete(function: Callable[..., Any], *operands: Ball) -> Ball:
    """Compute on integers or booleans, which is exact unless an operand is in doubt."""
    value = np.asarray(function(*(operand.value for operand in operands)))
    doubt = reduce(plus, (operand.carried for operand in operands))
    if doubt is None:
        return Ball(value, coarsest(operands))
    doubt = np.where(doubt == 0, 0.0, 1.0 if value.dtype == bool else np.inf)
    out = Ball(value, coarsest(operands), doubt)
    if function in (np.maximum, np.minimum):
        return open_bits.with_limits(out, function, *operands)
    if value.dtype.kind in "iu":
        out.open_bits = open_bits.after(function.__name__, value, *operands)
    return out


def _sum_of_two(value: Array, x: Ball, y: Ball, regroups: bool = True) -> Ball:
    arithmetic = coarsest((x, y))
    regrouping = max(
        arithmetic.coarseness,
        0 if arithmetic.from_catalogue else LIBRARY_COST * arithmetic.unit / 2,
    )
    return rounded(
        value,
        (x, y),
        plus(x.carried, y.carried),
        BASIC_COST,
        underflows=FLUSH in arithmetic.properties,
        # A kernel may regroup (a + b) + c, or multiply out (a + b) * c.
        slack=(lambda: (x.size + y.size) * regrouping) if regroups else None,
        correctly=True,
    )


@primitive("add", integers=True)
def add(x: Ball, y: Ball) -> Ball:
    out = _sum_of_two(x.value + y.value, x, y)
    if not (x.arithmetic.from_catalogue or out.complex or (x.ordinary and y.ordinary)):
        # A kernel may select where the formula adds a mask, and so never see the NaN behind it.
        out = undecided_where(np.isnan(out.value) & (np.fmin(x.value, y.value) <= _MASK), out)
    if x.whole or y.whole:
        for code, shift in ((x, y), (y, x)) if open_bits.stays_whole(x, y) else ():
            if code.unrounded:
                # A kernel may add a zero point before it rounds, which puts more ties in doubt.
                doubt = call("rint", code.unrounded + shift).carried
                out = _at_least(out, doubt)
                break
        open_bits.with_limits(out, np.add, x, y)
    return out.depends((x, lambda g, _: g), (y, lambda g, _: g))


def _at_least(x: Ball, radius: Radius) -> Ball:
    if radius is None:
        return x
    return widened(x, np.where(radius > radius_or_zero(x.carried, x), radius, 0))


@primitive("subtract", integers=True)
def subtract(x: Ball, y: Ball, regroups: bool = True) -> Ball:
    out = _sum_of_two(x.value - y.value, x, y, regroups)
    out.whole = (x.whole or y.whole) and open_bits.stays_whole(x, y)
    return out.depends((x, lambda g, _: g), (y, lambda g, _: -g))


@primitive("multiply", integers=True)
def multiply(x: Ball, y: Ball) -> Ball:
    value = x.value * y.value
    if x.ordinary and y.ordinary:
        inherited = None if x.carried is None else x.carried * y.size
        if y.carried is not None:
            reach = x.size if x.carried is None else x.size + x.carried
            inherited = plus(inherited, y.carried * reach)
    else:
        inherited = spread(np.multiply, (x, y), value)
        if not x.arithmetic.from_catalogue:
            masked = ((x.value == 0) | (y.value == 0)) & np.isnan(value)
            inherited = plus(inherited, np.where(masked, np.inf, 0))

    def times(other: Ball) -> Vjp:
        def vjp(gradient: Ball, _: Ball) -> Ball:
            return gradient * conjugate(other)

        # Autograd makes NaN of a masked -inf times its zero gradient, and so may a kernel.
        return chain(vjp) if other.ordinary or x.arithmetic.from_catalogue else vjp

    out = rounded(value, (x, y), inherited, BASIC_COST, correctly=True)
    out.depends((x, times(y)), (y, times(x)))
    out.whole = (x.whole or y.whole) and open_bits.stays_whole(x, y)
    if x.float8_factors and y.float8_factors and x is not y:
        out.float8_factors = 2
    return out


@primitive("divide", "true_divide")
def divide(x: Ball, y: Ball) -> Ball:
    value = x.value / y.value
    inherited: Radius
    if x.carried is None and y.carried is None:
        inherited = None
    elif x.ordinary and y.ordinary and not some(y.size == 0):
        inherited = plus(x.carried, None if y.carried is None else y.carried * magnitude(value))
        nearest = y.size if y.carried is None else np.maximum(y.size - y.carried, 0)
        inherited = inherited / nearest
    else:
        inherited = spread(np.divide, (x, y), value)
        if y.carried is not None:
            inherited = plus(inherited, np.where(y.carried > np.abs(y.value), np.inf, 0))
    if x.arithmetic.loose and SWEEP.get().backward and not y.tracked:
        # A mean's gradient may be multiplied by 1 / n, held in the half type.
        inherited = plus(inherited, Ball(value, x.arithmetic).rounding(x.arithmetic.stored))
    out = rounded(value, (x, y), inherited, DIVISION_COST)
    return _with_exact_ones(out, x, y).depends(
        (x, chain(lambda g, _: g / conjugate(y))),
        (y, chain(lambda g, out: -g * conjugate(out / y))),
    )


def _with_exact_ones(quotient: Ball, x: Ball, y: Ball) -> Ball:
    """A power of two over itself is 1 by any algorithm, so a quantiser owes it the top code."""
    if x.arithmetic.from_catalogue or x.carried is not None or SWEEP.get().noise:
        return quotient
    if not some(ones := x.size == y.size):
        return quotient
    ones = ones & (np.frexp(y.size)[0] == 0.5) & (radius_or_zero(y.carried, y) == 0)
    ones = ones & (np.abs(np.log2(y.size)) < 14)
    return Ball(
        quotient.value,
        quotient.arithmetic,
        finish=lambda _: quotient.radius,
        carry=lambda _: np.where(ones, 0, radius_or_zero(quotient.carried, quotient)),
    )


@primitive("negative", integers=True)
def negative(x: Ball) -> Ball:
    return exactly(np.negative, x).depends((x, lambda g, _: -g))


@primitive("absolute", "fabs", integers=True)
def absolute(x: Ball) -> Ball:
    if x.complex:
        out = rounded(np.abs(x.value), (x,), x.carried, LIBRARY_COST)
        return out.depends((x, chain(lambda g, out: g * (x / out))))
    note_boundary(x, x.value == 0)
    return exactly(np.abs, x).depends((x, lambda g, _: g * call("sign", x)))


def note_boundary(source: Ball, on_boundary: Any) -> None:
    """Called by each step that has a kink, with the elements that lie just on it."""
    sweep = SWEEP.get()
    sweep.traits.jumps = True
    if source.tracked and some(on_boundary):
        sweep.met_boundary = True


@primitive("conjugate", integers=True)
def conjugate(x: Ball) -> Ball:
    return exactly(np.conjugate, x).depends((x, lambda g, _: conjugate(g))) if x.complex else x


def real(x: Ball) -> Ball:
    return exactly(np.real, x).depends((x, lambda g, _: g)) if x.complex else x


def imaginary(x: Ball) -> Ball:
    return exactly(np.imag, x).depends((x, lambda g, _: exactly(lambda v: v * 1j, g)))


def cast(x: Ball, dtype: DType) -> Ball:
    """Convert to a type. A float keeps its value: the rounding is left to whoever uses it."""
    if dtype.kind == "b":
        out = call("not_equal", x, 0)
        out = Ball(out.value, out.arithmetic, out.carried)
    elif isinstance(dtype, Minifloat):
        out = x if x.declared is dtype else _quantised(real(x), dtype)
        out.float8_factors = 1
    elif dtype.inexact:
        out = _to_float(x if dtype.kind == "c" else real(x), dtype)
    elif x.discrete:
        out = discrete(dtype.round, x)
        if x.carried is not None and x.value.dtype != bool:
            out.open_bits = dtype.round(open_bits.open_bits(x))
    else:
        whole = call("trunc", real(x))
        if x.whole:
            # An error below one cannot take a whole number to another.
            whole = Ball(np.rint(x.value), x.arithmetic, np.floor(radius_or_zero(x.carried, x)))
        least, most = dtype.limits
        # C leaves the result undefined outside the range, and chips differ there.
        inside = (whole.value >= least) & (whole.value < most + 1.0)
        radius = np.where(inside, radius_or_zero(whole.carried, whole), np.inf)
        value = np.where(inside, whole.value, 0).astype(dtype.holder)
        out = Ball(value, x.arithmetic, radius if some(radius != 0) else None)
        if out.carried is not None:
            mask = open_bits.spanned(value, radius, x.limits)
            out.open_bits = np.where(np.isfinite(radius), mask, ~np.zeros_like(mask))
    out.declared = dtype
    if out.discrete == x.discrete and dtype.kind != "b":
        out.origins = x.origins
    return out


def _quantised(x: Ball, dtype: Minifloat) -> Ball:
    """Rounding to eight bits is the purpose of such a cast, so no kernel may leave it out."""
    SWEEP.get().traits.jumps = True
    exact = widen(x.value, x.arithmetic)
    value = widen(dtype.round(exact), x.arithmetic)
    # Conversions go through float32, and so may round twice.
    through = magnitude(FLOAT32.round(exact) - exact)
    reach = plus(x.carried, np.where(np.isfinite(through), through, 0))
    radius = spread(dtype.round, [Ball(exact, x.arithmetic, reach)], value)
    if dtype is E8M0 or dtype.bits < 8:
        # Libraries differ on what the type cannot express at all.
        foreign = ~(exact >= dtype.smallest) if dtype is E8M0 else np.isnan(exact)
        radius = plus(radius, np.where(foreign, np.inf, 0))

    def carry(_: Ball) -> Radius:
        # Overflow saturates in some libraries and not in others.
        return plus(radius, np.where(np.isinf(value), np.inf, 0))

    def vjp(gradient: Ball, _: Ball) -> Ball:
        # Frameworks round the gradient to the type too, and kernels pass it straight through.
        beyond = ~(np.abs(gradient.value) <= dtype.largest)
        return widened(gradient, np.where(beyond, np.inf, gradient.rounding(dtype)))

    return Ball(value, x.arithmetic, finish=lambda _: radius, carry=carry).depends((x, vjp))


def _to_float(x: Ball, dtype: DType) -> Ball:
    arithmetic = x.arithmetic.narrowed(dtype)
    value, source = widen(x.value, arithmetic), x.declared or x.arithmetic.stored
    if (noise := SWEEP.get().noise) and dtype.precision < source.precision:
        value = noise.rounded(value, dtype.real, exact_if_it_fits=True)
    parts = [value.real, value.imag] if x.complex else [value]

    def distance_to(target: DType) -> Radius:
        gaps = sum(np.abs(target.round(part) - part) for part in parts)
        gaps = np.where(np.isfinite(gaps), gaps, 0)
        return gaps if some(gaps) else None

    def finish(_: Ball) -> Radius:
        if dtype.precision > source.precision and not x.discrete:
            # The value was held in the narrower type first.
            return x.carried
        # Conversions go through the next wider type, and so may round twice.
        through = FLOAT32 if dtype.half else FLOAT64
        if dtype.real is FLOAT64:
            return x.radius
        radius = plus(x.radius, distance_to(through))
        if FLUSH in arithmetic.properties:
            lost = (np.where(abs(part) < FLOAT32.smallest_normal, abs(part), 0) for part in parts)
            return plus(radius, np.asarray(sum(lost)))
        return radius

    def carry(out: Ball) -> Radius:
        beyond = out.size > dtype.largest
        if x.carried is None and distance_to(dtype.real) is None and not some(beyond):
            return None
        if dtype.precision >= x.arithmetic.working.precision and not x.discrete:
            return x.carried
        return np.where(beyond, np.inf, radius_or_zero(x.carried, out) + out.rounding(dtype))

    def vjp(gradient: Ball, _: Ball) -> Ball:
        narrower = dtype.precision < source.precision and not gradient.complex
        return cast(cast(gradient, dtype.real), source.real) if narrower else gradient

    complex_value = value + 0j if dtype.kind == "c" and not x.complex else value
    out = Ball(complex_value, arithmetic, finish=finish, carry=carry)
    out.verbatim = x.verbatim and arithmetic is x.arithmetic
    out.whole, out.limits = x.whole and not out.complex, x.limits
    return out.depends((x, vjp))


def unit_direction(x: Ball) -> Ball:
    """x / |x| for complex values, and zero at zero."""
    return zero_where(x.value == 0, x / call("absolute", x))
