"""The oracle's number: a precise value, and how far a correct kernel may be from it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opvet.dtypes import Array, DType
from opvet.errors import UsageError
from opvet.oracle.core.arithmetic import BASIC_COST, Arithmetic
from opvet.oracle.core.noise import Noise, Traits

Radius = Array | None
"""Per element; None where all are exact. An element whose radius is not finite is undecided."""
Vjp = Callable[["Ball", "Ball"], "Ball"]
"""A vector-Jacobian product: from a result's gradient and the result to one operand's gradient."""

Limits = tuple[float, float]
UNLIMITED: Limits = (-np.inf, np.inf)

PRIMITIVES: dict[str, Callable[..., Ball]] = {}
"""The elementwise rules, by the name of their NumPy or SciPy ufunc."""


class CannotFollow(UsageError):
    """The reference makes a call for which the oracle has no rule."""


class NoRadius(CannotFollow):
    """No radius can be worked out for a reference, which may still be run with noise."""


class OtherLanguage(CannotFollow):
    """The reference hands its values to another library, so another front end may follow it."""


@dataclass
class Sweep:
    """What one pass over a reference is doing, and what it has met."""

    backward: bool = False
    noise: Noise | None = None
    """If given, balls have no radii, and their values have errors of about that size instead."""
    traits: Traits = field(default_factory=Traits)
    split_ties: bool = False
    """Share a gradient evenly between tied inputs, where otherwise any share is allowed."""
    met_tie: bool = False
    met_doubtful_index: bool = False
    """Rounding may send a kernel to other elements, and so their gradients too."""
    met_boundary: bool = False
    """An exact value lay just where a comparison changes its answer."""


SWEEP: ContextVar[Sweep] = ContextVar("sweep")

# A radius is a worst case, with room to spare.
_NOISE_PER_RADIUS = 0.25
_serials = itertools.count()
_PENDING: Any = object()


def every(mask: Any) -> bool:
    # Several times quicker than `all` on the small arrays that most cases have.
    return bool(np.count_nonzero(mask) == mask.size)


def some(mask: Any) -> bool:
    return bool(np.count_nonzero(mask))


def magnitude(values: Array) -> Array:
    """Absolute values in float64, which is ample for errors and far quicker than a long double."""
    kind = np.complex128 if values.dtype.kind == "c" else np.float64
    return np.abs(values.astype(kind, copy=False))


def plus(first: Radius, second: Radius) -> Radius:
    return second if first is None else first if second is None else first + second


def within(values: Array, radius: Radius) -> Array:
    """In a run with noise, move the values by as much as would give them this radius."""
    noise = SWEEP.get().noise
    if noise is None or radius is None or values.dtype.kind not in "fc":
        return values
    return noise.moved(values, radius * _NOISE_PER_RADIUS)


def in_doubt(indices: Sequence[Ball]) -> bool:
    """Whether rounding may have changed any of these positions or masks."""
    doubtful = any(index.carried is not None and some(index.carried) for index in indices)
    SWEEP.get().met_doubtful_index |= doubtful
    return doubtful


def _operator(name: str, reflected: bool = False) -> Callable[[Ball, Any], Ball]:
    def apply(self: Ball, other: Any) -> Ball:
        other = lift(other, self.arithmetic)
        return PRIMITIVES[name](other, self) if reflected else PRIMITIVES[name](self, other)

    return apply


class Ball:
    """An immutable array of values with two radii, each worked out when first needed.

    `radius` holds if this is the kernel's result. `carried` holds if it is an intermediate, which
    a kernel may store in a narrower type, reach in another order, or overflow.
    """

    __slots__ = (
        *("_carried", "_carry", "_finish", "_ordinary", "_radius", "_size"),
        *("arithmetic", "declared", "depth", "parents", "serial", "tracked", "value", "verbatim"),
        *("float8_factors", "limits", "open_bits", "origins", "unrounded", "whole"),
    )
    __array_ufunc__ = None

    def __init__(
        self,
        value: Any,
        arithmetic: Arithmetic,
        radius: Radius = None,
        *,
        finish: Callable[[Ball], Radius] | None = None,
        carry: Callable[[Ball], Radius] | None = None,
    ) -> None:
        self.value: Array = np.asarray(value)
        self.arithmetic = arithmetic
        sweep = SWEEP.get()
        if sweep.noise:
            self.value, radius, finish, carry = within(self.value, radius), None, None, None
        if radius is not None and radius.shape != self.value.shape:
            radius = np.broadcast_to(radius, self.value.shape)
        self._radius: Radius = _PENDING if finish else radius
        self._carried: Radius = _PENDING if carry else radius
        self._finish, self._carry = finish, carry
        self._size: Array | None = None
        self._ordinary = True
        self.serial = next(_serials)
        sweep.traits.steps += 1
        sweep.traits.made.append(self.value.size)
        self.parents: Sequence[tuple[Ball, Vjp]] = ()
        self.tracked = False
        """Whether it depends on an input that needs a gradient."""
        self.verbatim = False
        """Whether it holds such inputs' own elements, moved but not computed with."""
        self.declared: DType | None = None
        """The type that the reference cast it to."""
        self.float8_factors = 0
        """1 if it comes from float8 values by elementwise steps, and 2 for a product of two."""
        self.origins: Array | None = None
        """If it holds a `FreeStep`'s results, moved but not computed with, their serial numbers."""
        self.whole = False
        """Whether these reals come from rounding, and so are whole numbers in any kernel."""
        self.unrounded: Ball | None = None
        """If it is itself the result of that rounding, the operand."""
        self.limits = UNLIMITED
        """The whole numbers that it was clamped between, which no error but NaN gets past."""
        self.open_bits: Array | None = None
        """For integers in doubt, the bits that may differ, if that says more than the radius."""
        self.depth = 0
        """How many moves lie between it and radii that are already worked out."""

    @property
    def radius(self) -> Radius:
        if self._finish:
            self._radius, self._finish = self._finish(self), None
        return self._radius

    @property
    def carried(self) -> Radius:
        if self._carry:
            self._carried, self._carry = self._carry(self), None
        return self._carried

    @property
    def size(self) -> Array:
        """The magnitudes, with zero for values that are not finite, as those are not rounded."""
        if self._size is None:
            size = magnitude(self.value)
            self._ordinary = every(size <= self.arithmetic.working.largest / 2)
            self._size = size if self._ordinary else np.where(np.isfinite(size), size, 0)
        return self._size

    @property
    def ordinary(self) -> bool:
        """Whether every value is finite and well inside the working type's range."""
        return self.size is not None and self._ordinary

    @property
    def exactly_zero(self) -> Array:
        """Where a kernel is sure to hold zero, as it is not after an underflow."""
        zero = self.value == 0
        return np.asarray(zero if self.carried is None else zero & (self.carried == 0))

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.value.shape
        return shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def discrete(self) -> bool:
        return self.value.dtype.kind in "biu"

    @property
    def complex(self) -> bool:
        return self.value.dtype.kind == "c"

    def depends(self, *parents: tuple[Ball, Vjp]) -> Ball:
        """Record how this new ball's gradient reaches its operands."""
        if not SWEEP.get().backward:
            for parent, _ in parents:
                if parent.float8_factors > self.float8_factors:
                    self.float8_factors = parent.float8_factors
            self.parents = [link for link in parents if link[0].tracked]
            self.tracked = bool(self.parents)
        return self

    def summed(self) -> Ball:
        """Mark this new ball as a sum, which no float8 type holds whatever its terms were."""
        self.float8_factors = 0
        return self

    def stored(self, radius: Array, escaped: Array | None = None) -> Array:
        """Widen a computed value's radius for use as an intermediate.

        `escaped` marks infinities that stand for finite values beyond the oracle's own range.
        """
        arithmetic = self.arithmetic
        if arithmetic.loose:
            radius = radius + self.rounding(arithmetic.stored)
        if not self.ordinary:
            beyond = np.abs(self.value) + radius > arithmetic.working.largest
            radius = np.where(beyond & np.isfinite(self.value), np.inf, radius)
        return radius if escaped is None else np.where(escaped, np.inf, radius)

    def rounding(self, dtype: DType) -> Array:
        """The error of storing these values in a narrower type, short of overflow."""
        error: Array = self.size * (BASIC_COST * dtype.unit) + np.minimum(self.size, dtype.smallest)
        return error

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)

    def __neg__(self) -> Ball:
        return PRIMITIVES["negative"](self)


def call(name: str, first: Ball, *others: Any) -> Ball:
    """Apply the elementwise rule of that name."""
    return PRIMITIVES[name](first, *(lift(other, first.arithmetic) for other in others))


def coarsest(balls: Sequence[Ball]) -> Arithmetic:
    arithmetic = balls[0].arithmetic
    for ball in balls:
        if ball.arithmetic.coarseness > arithmetic.coarseness:
            arithmetic = ball.arithmetic
    return arithmetic


def widen(values: Array, arithmetic: Arithmetic) -> Array:
    """Convert to the oracle's own real or complex type."""
    kind = np.result_type(arithmetic.real, 1j) if values.dtype.kind == "c" else arithmetic.real
    return values.astype(kind, copy=False)


def lift(given: Any, arithmetic: Arithmetic) -> Ball:
    """Make a ball of a constant, or give back a ball."""
    if isinstance(given, Ball):
        return given
    values = np.asarray(given)
    if values.dtype.kind in "biu":
        return Ball(values, arithmetic)
    if values.dtype.kind in "OSU":
        raise CannotFollow(f"the oracle cannot compute with {type(given).__name__} values")
    return constant(values, arithmetic)


def constant(values: Array, arithmetic: Arithmetic) -> Ball:
    """A kernel holds a constant rounded to its own type, and may have computed it there."""
    ball = Ball(widen(values, arithmetic), arithmetic)
    dtype = arithmetic.held
    parts = (ball.value.real, ball.value.imag) if ball.complex else (ball.value,)
    rounded = np.any([np.abs(dtype.round(part) - part) > 0 for part in parts], axis=0)
    if not some(rounded):
        return ball
    if noise := (sweep := SWEEP.get()).noise:
        if ball.value.size > 1 or ball.complex:
            return Ball(noise.rounded(ball.value, dtype, exact_if_it_fits=True), arithmetic)
        sweep.traits.constants = True
        return Ball(noise.constant(ball.value), arithmetic)
    return Ball(ball.value, arithmetic, np.where(rounded, ball.rounding(dtype), 0))


def inexact(ball: Ball) -> Ball:
    """Give integers and booleans as reals, for arithmetic with reals."""
    if not ball.discrete:
        return ball
    if ball.value.size == 1 and ball.carried is None and abs(ball.value.item()) <= 256:
        # Every float type holds these, and most constants are among them.
        return Ball(widen(ball.value, ball.arithmetic), ball.arithmetic)
    real = constant(ball.value, ball.arithmetic)
    return Ball(real.value, ball.arithmetic, plus(real.radius, ball.carried))


def radius_or_zero(radius: Radius, like: Ball) -> Array:
    return np.zeros(like.shape) if radius is None else radius
