"""Choosing between values: where, extremes and sorting, and their gradients at ties."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.ball import (
    PRIMITIVES,
    SWEEP,
    Ball,
    Radius,
    Vjp,
    call,
    coarsest,
    inexact,
    radius_or_zero,
    some,
)
from opvet.oracle.core.freedom import POSITIONS, FreeStep
from opvet.oracle.core.open_bits import with_limits
from opvet.oracle.core.properties import FLUSH
from opvet.oracle.core.rounding import undecided_where, widened
from opvet.oracle.rules.basic import note_boundary, primitive
from opvet.oracle.rules.movement import broadcast, choose, detach, move, zero_where
from opvet.oracle.rules.steps import overlap, truth


def _share(gradient: Ball, chosen: Array, contested: Array, even: Any = None) -> Ball:
    """Pass a gradient to the chosen elements, and any part of it to the contested ones.

    `even` is the fair share where the contest is between inputs that are exactly equal.
    """
    result = zero_where(~(chosen | contested), broadcast(gradient, chosen.shape))
    if not some(contested):
        return result
    sweep = SWEEP.get()
    if even is not None:
        sweep.met_tie = True
        if sweep.split_ties:
            return result * np.where(contested, even, 1.0)
    part = Ball(np.where(contested, 0.5, 1.0), gradient.arithmetic, np.where(contested, 0.5, 0.0))
    return choose(contested, result * part, result)


def where(condition: Ball, x: Ball, y: Ball) -> Ball:
    condition = truth(condition)
    mask = np.broadcast_to(condition.value, np.broadcast_shapes(condition.shape, x.shape, y.shape))
    if condition.carried is None:
        return choose(mask, x, y)
    doubt = np.broadcast_to(condition.carried != 0, mask.shape)
    first, second = inexact(x), inexact(y)
    gap = np.abs(first.value - second.value) + radius_or_zero(first.carried, first)
    gap = gap + radius_or_zero(second.carried, second)
    return widened(choose(mask, x, y), np.where(doubt, gap, 0)).depends(
        (x, lambda gradient, _: _share(gradient, mask, doubt)),
        (y, lambda gradient, _: _share(gradient, ~mask, doubt)),
    )


def _extreme_of_two(function: np.ufunc, sign: int) -> None:
    @primitive(function.__name__, integers=True)
    def rule(x: Ball, y: Ball) -> Ball:
        value = np.asarray(function(x.value, y.value))
        between_inputs = x.verbatim and y.verbatim and x.tracked and y.tracked
        tied = np.asarray(x.value == y.value)
        if not between_inputs:
            note_boundary(x if x.tracked else y, tied & np.isfinite(value))

        def reach(*radii: Radius) -> Radius:
            if radii[0] is None and radii[1] is None:
                return None
            pairs = zip(radii, (x, y), strict=True)
            radius = np.maximum(*(_reach(b, r, value, sign) for r, b in pairs))
            if FLUSH in x.arithmetic.properties:
                # Subnormals all compare as zero there, so either of two may be chosen.
                alike = np.maximum(abs(x.value), abs(y.value)) < x.arithmetic.tiny
                radius = radius + np.where(alike, x.size + y.size, 0)
            return np.asarray(radius)

        def vjp(operand: Ball) -> Vjp:
            def share(gradient: Ball, _: Ball) -> Ball:
                close = overlap(x, y)
                contested = tied if close is None else tied | close
                fair = 0.5 if between_inputs else None
                part = _share(gradient, np.asarray(operand.value == value), contested, fair)
                return undecided_where(np.isnan(value), part)

            return share

        out = Ball(
            value,
            coarsest((x, y)),
            finish=lambda _: reach(x.radius, y.radius),
            carry=lambda _: reach(x.carried, y.carried),
        )
        return with_limits(out, function, x, y).depends((x, vjp(x)), (y, vjp(y)))


def _reach(candidate: Ball, radius: Radius, best: Array, sign: int) -> Array:
    """How far a candidate's error can move the extreme."""
    radius = radius_or_zero(radius, candidate)
    behind = sign * (best - candidate.value)
    lost = np.where(np.isfinite(radius), np.fmax(radius - behind, 0), np.inf)
    return np.where(candidate.value == best, radius, lost)


_extreme_of_two(np.maximum, 1)
_extreme_of_two(np.minimum, -1)


def _ignoring_nan(name: str) -> Callable[[Ball, Ball], Ball]:
    def rule(x: Ball, y: Ball) -> Ball:
        return where(call("isnan", y), x, where(call("isnan", x), y, call(name, x, y)))

    return rule


PRIMITIVES.update(fmax=_ignoring_nan("maximum"), fmin=_ignoring_nan("minimum"))


def extreme(x: Ball, axes: tuple[int, ...], sign: int) -> Ball:
    """The maximum (sign 1) or minimum (sign -1) over the axes, which are kept."""
    value = np.asarray((np.max if sign > 0 else np.min)(x.value, axes, keepdims=True))
    if x.discrete:
        doubt = None if x.carried is None else np.max(x.carried, axes, keepdims=True)
        return Ball(value, x.arithmetic, doubt)

    def reach(radius: Radius) -> Radius:
        if radius is None:
            return None
        return np.asarray(np.max(_reach(x, radius, value, sign), axes, keepdims=True))

    def vjp(gradient: Ball, out: Ball) -> Ball:
        close = overlap(x, out)
        chosen = np.asarray(x.value == value)
        candidates = chosen if close is None else chosen | close
        count = np.sum(candidates, axes, keepdims=True)
        fair = 1 / np.maximum(count, 1) if x.verbatim else None
        part = _share(gradient, chosen, candidates & (count > 1), fair)
        return undecided_where(np.isnan(value), part)

    out = Ball(
        value, x.arithmetic, finish=lambda _: reach(x.radius), carry=lambda _: reach(x.carried)
    )
    out.verbatim = x.verbatim
    return out.depends((x, vjp))


def position_of_extreme(x: Ball, axis: int, sign: int) -> Ball:
    """The first position of the extreme along an axis, which is kept."""
    SWEEP.get().traits.jumps = True
    value = (np.argmax if sign > 0 else np.argmin)(x.value, axis, keepdims=True)
    close = overlap(x, extreme(x, (axis,), sign)) if x.carried is not None else None
    if close is None:
        return Ball(value, x.arithmetic)
    return undecided_where(np.sum(close, axis, keepdims=True) > 1, Ball(value, x.arithmetic))


def sort(x: Ball, axis: int, descending: bool = False) -> tuple[Ball, Ball, Array]:
    """Give the sorted values, their stable order, and where neighbours are tied."""
    SWEEP.get().traits.jumps = True
    if (noise := SWEEP.get().noise) and (shuffle := noise.shuffled(x.shape[axis])) is not None:
        order = shuffle[np.argsort(np.take(x.value, shuffle, axis), axis, kind="stable")]
        order = np.flip(order, axis) if descending else order
    elif descending:
        flipped = np.argsort(np.flip(x.value, axis), axis, kind="stable")
        order = x.shape[axis] - 1 - np.flip(flipped, axis)
    else:
        order = np.argsort(x.value, axis, kind="stable")
    out = move(lambda values: np.take_along_axis(values, order, axis), x)
    widest: Any = 0 if x.carried is None else np.max(x.carried, axis, keepdims=True, initial=0)
    rows = np.moveaxis(out.value, axis, -1)
    close = (rows[..., 1:] == rows[..., :-1]) | (np.isnan(rows[..., 1:]) & np.isnan(rows[..., :-1]))
    if x.carried is not None:
        close |= ~(np.abs(np.diff(rows)) > 2 * np.moveaxis(widest, axis, -1))
    tied = np.zeros(rows.shape, bool)
    tied[..., 1:] |= close
    tied[..., :-1] |= close
    tied = np.moveaxis(tied, -1, axis)
    positions = Ball(order, x.arithmetic)
    (positions.origins,) = SWEEP.get().traits.free(FreeStep(POSITIONS, x.value, [order], axis))
    if x.carried is not None:
        positions = undecided_where(tied, positions)
    # Tied elements may swap places, and so swap gradients.
    values = widened(out, np.where(tied, widest, 0)) if x.carried is not None else detach(out)
    return values.depends((out, lambda g, _: undecided_where(tied, g))), positions, tied
