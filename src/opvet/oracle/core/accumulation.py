"""The error of adding many terms in an order that the kernel chooses."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.dtypes import FLOAT32, Array
from opvet.oracle.core import hardware
from opvet.oracle.core.arithmetic import BASIC_COST, Arithmetic
from opvet.oracle.core.ball import (
    SWEEP,
    Ball,
    Radius,
    coarsest,
    inexact,
    plus,
    radius_or_zero,
    some,
    within,
)
from opvet.oracle.core.properties import FLUSH, TF32

# Up to here `growth` exceeds what repeated terms can drift.
_LONGEST_WITHOUT_DRIFT = 256
# TF32 keeps ten bits of each factor's fraction, and some chips truncate.
_TF32_ERROR = 2 * 2.0**-10


def growth(count: Any) -> Any:
    """Roundings in a sum, relative to its terms' sizes: independent errors grow as a root."""
    return BASIC_COST * np.minimum(np.maximum(count - 1, 0), 4 * np.sqrt(count))


def _summed(
    value: Array,
    arithmetic: Arithmetic,
    mass: Array,
    count: Any,
    radius: Radius,
    sharper: Callable[[], tuple[Array, Array]] | None,
    precision: int = 0,
) -> Ball:
    """Finish a sum of `count` terms, whose sizes add up to `mass`.

    `sharper` counts the terms that are not zero, and those that are not whole. That tightens
    only a final result: a mean, say, may scale or merge as it goes. Whole numbers add up exactly
    within `precision` bits, which are the working type's unless the hardware keeps fewer.
    """
    sweep = SWEEP.get()
    sweep.traits.sums = True
    if noise := sweep.noise:
        # The errors of a loop are in proportion to its running totals.
        size = mass * arithmetic.unit + np.abs(value) * noise.sum_error(count, arithmetic.working)
        value = noise.moved(within(np.asarray(value), radius), np.nan_to_num(size, posinf=0))
        return Ball(noise.rounded(value, arithmetic.held), arithmetic)
    if FLUSH in arithmetic.properties:
        radius = plus(radius, np.where(mass > 0, count * arithmetic.tiny, 0))
    if some(beyond := mass > arithmetic.working.largest):
        radius = plus(radius, np.where(beyond, np.inf, 0))
    if arithmetic.loose and sweep.backward:
        # Frameworks add short runs of gradients, as in a scatter or a bias, in the half type.
        short = np.where(count <= hardware.LONGEST_HALF_SUM, growth(count), 0)
        radius = plus(radius, mass * (short * arithmetic.stored.unit))
        # A short sum may overflow the half type on its way, and a long one when it is stored.
        held = np.where(short, mass, np.where(np.isfinite(value), np.abs(value), 0))
        radius = plus(radius, np.where(held > arithmetic.stored.largest, np.inf, 0))
        sharper = None

    def with_rounding(terms: Any) -> Array:
        rounding: Array = mass * (growth(terms) * arithmetic.unit)
        return rounding if radius is None else rounding + radius

    def finish(_: Ball) -> Radius:
        if sharper is None:
            return with_rounding(count)
        nonzero, fractional = sharper()
        exact = (fractional == 0) & (mass <= 2.0 ** (precision or arithmetic.working.precision))
        return np.where(exact, 0, with_rounding(nonzero))

    return Ball(
        value, arithmetic, finish=finish, carry=lambda out: out.stored(with_rounding(count))
    )


def _fractional(ball: Ball) -> Array:
    return np.asarray(np.rint(ball.value) != ball.value)


def accumulate(
    total: Callable[[Array], Array],
    terms: Ball,
    count: Any,
    whole: Callable[[Array], Array] = lambda sums: sums,
    scan: bool = False,
) -> Ball:
    """Apply `total`, a sum, scan or scatter in which each result has `count` terms.

    `whole` takes the results, and gives each term the last one that it goes into.
    """
    arithmetic = terms.arithmetic
    radius = None if terms.carried is None else np.asarray(total(terms.carried))
    if terms.discrete:
        return Ball(total(terms.value), arithmetic, radius)
    mass = np.asarray(total(terms.size))
    if some(count > _LONGEST_WITHOUT_DRIFT) and not terms.complex:
        drift = np.minimum(_drift(total, terms, whole(mass)), mass * (count * arithmetic.unit))
        radius = plus(radius, np.where(count > _LONGEST_WITHOUT_DRIFT, drift, 0))

    def sharper() -> tuple[Array, Array]:
        return total(terms.value != 0), total(_fractional(terms))

    value, exact, precision = total(terms.value), terms.carried is None, 0
    if arithmetic.properties and not (scan or terms.complex):
        value, extra, precision = _on_hardware(total, terms, value, mass, count)
        radius = plus(radius, extra)
    return _summed(value, arithmetic, mass, count, radius, sharper if exact else None, precision)


def _on_hardware(
    total: Callable[[Array], Array], terms: Ball, value: Array, mass: Array, count: Any
) -> tuple[Array, Radius, int]:
    """A sum's value, further radius and exact bits, where the hardware keeps a narrow total."""
    arithmetic, noise = terms.arithmetic, SWEEP.get().noise
    core = hardware.core_for(arithmetic, terms.float8_factors > 1)
    if core and core.short and np.ndim(count) == 0:
        if noise:
            cut = hardware.imitate_product(
                noise, value, lambda power: total(terms.size**power), count, core, 0
            )
            return cut, None, 0
        return value, hardware.short_total_radius(mass, count, core), core.total_bits
    if not hardware.has_half_atomics(arithmetic):
        return value, None, 0
    # Adding zero rounds nothing, but a sum that is long is so whatever its terms are.
    used = np.where(count <= hardware.LONGEST_HALF_SUM, total(~terms.exactly_zero), count)
    if noise:
        return hardware.imitate_atomics(noise, value, total(terms.size**2), used), None, 0
    return value, hardware.atomics_radius(mass, used, arithmetic), arithmetic.stored.precision


def _drift(total: Callable[[Array], Array], terms: Ball, reached: Array) -> Array:
    """Bound the errors that do not average out, as when terms repeat or a large one swamps them.

    Adding to a running total rounds each term to that total's spacing. So round them all to the
    spacings that the total passes through last, and see how much is lost.
    """
    spacing = terms.arithmetic.working.spacing(reached)
    steps, lost = terms.size / spacing, np.zeros(())
    for finer in (1, 2, 4):
        steps = steps - np.rint(steps)
        lost = lost + np.abs(total(steps * spacing)) / finer
        steps *= 2
    # Runs of different terms may cancel at one spacing, and not at the ones that they meet.
    return 2 * lost


def contract(left: Ball, right: Ball) -> Ball:
    """The matrix product of two stacks of matrices."""
    arithmetic, count, product = coarsest((left, right)), left.shape[-1], np.matmul
    if left.discrete and right.discrete and left.carried is None and right.carried is None:
        return Ball(product(left.value, right.value), arithmetic)
    left, right = inexact(left), inexact(right)
    mass = np.asarray(product(left.size, right.size))
    error = BASIC_COST * arithmetic.unit * (2 if left.complex or right.complex else 1)
    tf32 = TF32 in arithmetic.properties and arithmetic.stored is FLOAT32
    float8 = bool(left.float8_factors and right.float8_factors)
    core, parts = hardware.core_for(arithmetic, float8), hardware.parts_of(count, arithmetic)
    if noise := SWEEP.get().noise:
        value = product(*(noise.factor(each.value, arithmetic.held) for each in (left, right)))
        value = noise.drifted(value, right.value, count, arithmetic.working)
        if value.dtype.kind == "f":
            value = hardware.imitate_product(
                noise, value, lambda n: product(left.size**n, right.size**n), count, core, parts
            )
        return _summed(value, arithmetic, mass, count, None, None)
    radius = mass * (error + tf32 * _TF32_ERROR) + count * arithmetic.tiny
    radius = plus(radius, hardware.product_radius(left.value, right.value, arithmetic, float8))
    if left.carried is not None:
        radius = radius + product(left.carried, right.size)
    if right.carried is not None:
        radius = radius + product(left.size + radius_or_zero(left.carried, left), right.carried)
    if not (left.ordinary and right.ordinary):
        doubtful = product(~np.isfinite(left.value), _may_vanish(right))
        doubtful = doubtful | product(_may_vanish(left), ~np.isfinite(right.value))
        if not arithmetic.from_catalogue:
            doubtful = doubtful | product(np.isinf(left.value), np.ones(right.shape, bool))
            doubtful = doubtful | product(np.ones(left.shape, bool), np.isinf(right.value))
        radius = np.where(doubtful, np.inf, radius)

    def sharper() -> tuple[Array, Array]:
        def count_of(first: Array, second: Array) -> Array:
            return np.asarray(first.astype(np.float32) @ second.astype(np.float32))

        used = left.value != 0, right.value != 0
        fractional = count_of(_fractional(left), used[1]) + count_of(used[0], _fractional(right))
        return count_of(*used), fractional

    exact = left.carried is None and right.carried is None and not tf32
    value = product(left.value, right.value)
    precision = core.total_bits if core and core.short else 0
    precision = arithmetic.stored.precision if parts else precision
    return _summed(value, arithmetic, mass, count, radius, sharper if exact else None, precision)


def _may_vanish(ball: Ball) -> Array:
    """Where a kernel may hold zero or not, so that a product with infinity is open."""
    radius = radius_or_zero(ball.carried, ball)
    return np.asarray(
        (radius >= np.abs(ball.value)) & ((radius > 0) | (not ball.arithmetic.from_catalogue))
    )
