"""How one elementwise step passes on its operands' errors and adds its own."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.arithmetic import LIBRARY_COST
from opvet.oracle.core.ball import (
    SWEEP,
    Ball,
    Radius,
    Vjp,
    coarsest,
    every,
    magnitude,
    plus,
    some,
    within,
)
from opvet.oracle.core.properties import FLUSH
from opvet.oracle.rules.movement import zero_where


def spread(function: Callable[..., Any], operands: Sequence[Ball], value: Array) -> Radius:
    """How far the result moves as each operand goes to the ends of its radius."""
    total = None
    values = [operand.value for operand in operands]
    for index, operand in enumerate(operands):
        if (radius := operand.carried) is None:
            continue
        # An undecided operand may be NaN in the kernel, however flat the function is.
        widest = radius * 0
        for direction in (1, -1, 1j, -1j) if operand.complex else (1, -1):
            end = function(
                *values[:index], values[index] + direction * radius, *values[index + 1 :]
            )
            gap = magnitude(end - value)
            if not every(np.isfinite(gap)):
                gap = np.where((end == value) | (np.isnan(end) & np.isnan(value)), 0, gap)
            widest = np.maximum(widest, gap)
        total = plus(total, widest)
    return total


def rounded(
    value: Any,
    operands: Sequence[Ball],
    inherited: Radius,
    cost: float,
    *,
    underflows: bool = True,
    slack: Callable[[], Array] | None = None,
    correctly: bool = False,
) -> Ball:
    """Make the result of a step that costs `cost` unit roundoffs.

    `slack` is further error that counts only if the result is used again. `correctly` says that
    IEEE 754 fixes the result to the bit if the operands are exact.
    """
    arithmetic = coarsest(operands)
    backward = SWEEP.get().backward
    if noise := SWEEP.get().noise:
        value = within(np.asarray(value), inherited)
        return Ball(noise.rounded(value, arithmetic.held, correctly), arithmetic)
    if not arithmetic.from_catalogue:
        # A kernel may reach this step by a longer way, as a parallel scan does.
        cost, correctly = max(cost, LIBRARY_COST), False

    def from_zero_or_infinity() -> Array:
        masks = ((each.value == 0) | ~np.isfinite(each.value) for each in operands)
        return np.asarray(reduce(np.logical_or, masks))

    def usual(out: Ball) -> Array:
        radius: Array = out.size * (cost * arithmetic.unit * (2 if out.complex else 1))
        if underflows:
            floor: Any = max(cost * arithmetic.working.smallest, cost * arithmetic.tiny / 2)
            if out.complex:
                # Each of a product's four real products may underflow.
                floor *= 4
            if some(out.size == 0):
                # exp(-inf) and 0 * x are exactly zero. exp(-1000) only looks so.
                floor = np.where((out.value == 0) & from_zero_or_infinity(), 0, floor)
            radius = radius + floor
        return radius if inherited is None else radius + inherited

    def finish(out: Ball) -> Radius:
        if not correctly or inherited is not None or out.complex or FLUSH in arithmetic.properties:
            return usual(out)
        # Rounding twice does no harm if the first type has over twice the bits of the second.
        own = 0 if arithmetic.own_unit < arithmetic.working.unit**2 / 4 else 2 * arithmetic.own_unit
        subnormal = out.size < arithmetic.working.smallest_normal
        return np.where(subnormal & (out.value != 0), arithmetic.tiny, out.size * own)

    def carry(out: Ball) -> Radius:
        radius = usual(out) if slack is None else usual(out) + slack()
        escaped = None if out.ordinary else np.isinf(out.value) & ~from_zero_or_infinity()
        if backward and arithmetic.loose:
            # Frameworks build a gradient from whole operators, each stored in the half type.
            beyond = out.size > arithmetic.stored.largest
            escaped = beyond if escaped is None else escaped | beyond
        return out.stored(radius, escaped)

    return Ball(value, arithmetic, finish=finish, carry=carry)


def chain(rule: Vjp) -> Vjp:
    """Make a vector-Jacobian product exactly zero for elements that nothing uses.

    So the branch that `where` did not take cannot make a gradient non-finite, whatever its
    derivative is.
    """

    def vjp(gradient: Ball, out: Ball) -> Ball:
        result = rule(gradient, out)
        if not some(gradient.size == 0):
            return result
        return zero_where(gradient.exactly_zero, result)

    return vjp


def widened(ball: Ball, extra: Array) -> Ball:
    """The same values with a larger radius."""
    out = Ball(
        within(ball.value, extra),
        ball.arithmetic,
        finish=lambda _: plus(ball.radius, np.broadcast_to(extra, ball.shape)),
        carry=lambda _: plus(ball.carried, np.broadcast_to(extra, ball.shape)),
    )
    out.origins = ball.origins
    return out.depends((ball, lambda gradient, _: gradient))


def undecided_where(mask: Any, ball: Ball) -> Ball:
    return widened(ball, np.where(mask, np.inf, 0.0)) if some(mask) else ball


def exactly(function: Callable[[Array], Any], source: Ball) -> Ball:
    """Apply a function that is exact and moves no two values further apart, such as negation."""
    return Ball(
        function(source.value),
        source.arithmetic,
        finish=lambda _: source.radius,
        carry=lambda _: source.carried,
    )
