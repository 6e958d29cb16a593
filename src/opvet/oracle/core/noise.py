"""Imitated rounding: how far each kind of step moves its result. Every front end uses these."""

import functools
import random
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opvet.dtypes import FLOAT32, Array, DType
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.freedom import FreeStep
from opvet.oracle.core.properties import TF32

# Drawing fresh numbers would cost more than most references. A prime length fits no shape.
_TABLE_LENGTH = 131_071
# Uniform noise of this many unit roundoffs has the variance of rounding to nearest.
_ONE_ROUNDING = 0.75
# In the working type a step may be a library function, good to an ulp or two.
_ONE_STEP, _SHARED = 3, 2
# Below this many terms, the errors of equal terms are no larger than independent ones.
_LONGEST_WITHOUT_DRIFT = 64
# TF32 keeps ten bits of each factor's fraction, and some chips truncate.
_TF32_STEP = 2.0**-10
NUDGE = np.float64(2.0**-44)

OUT_OF_BOUNDS = "out of bounds"
"""Among a pass's operators, where the language clamps or drops an index instead of raising."""


@functools.cache
def _table() -> Array:
    return np.tile(np.random.default_rng(0).uniform(-1, 1, _TABLE_LENGTH), 2)


@dataclass
class Traits:
    """What the steps of one pass over a reference did."""

    steps: int = 0
    made: list[int] = field(default_factory=list)
    """How many elements each step made, which tells the reference's cost."""
    operators: set[str] = field(default_factory=set)
    """The names of those that it called on reals."""
    sums: bool = False
    jumps: bool = False
    """A step may give a quite different result for a slightly different operand."""
    decisions: int | None = 0
    """A checksum of which way such steps went, or None if that cannot be told."""
    constants: bool = False
    """A step had a number that the half type does not hold."""
    random: bool = False
    """A step drew random numbers."""
    free_steps: list[FreeStep] = field(default_factory=list)

    def free(self, step: FreeStep) -> list[Array]:
        """Take note of a step with several right answers. Give its results' serial numbers."""
        step.start = self.free_steps[-1].stop if self.free_steps else 1
        self.free_steps.append(step)
        return step.serials()


class Noise:
    """The errors of one run of a reference.

    With a `gain` of 1 they are as large as a kernel's, and with 0 the run is precise. Two runs
    with one seed and opposite gains make opposite errors at every step. No method writes to its
    arguments.
    """

    def __init__(
        self,
        arithmetic: Arithmetic,
        seed: int = 0,
        gain: float = 0,
        rounds_constants: bool = False,
        truncates: bool = False,
        draw: int = 0,
    ) -> None:
        self.draw = draw
        """The seed of the random numbers that the reference itself draws."""
        self.arithmetic, self.gain, self.rounds_constants = arithmetic, gain, rounds_constants
        self.truncates = truncates
        """Whether products lose what the declared tensor cores cut off on average."""
        self._random = random.Random(seed)
        self._density = self._random.uniform(0.92, 1.08)
        self.overflowed = self.underflowed = False
        self.backward = False
        """A kernel's backward pass takes other steps than autograd's, so none counts as exact."""

    @property
    def disturbs(self) -> bool:
        """Whether sums differ from the precise run's."""
        return bool(self.gain or self.truncates)

    def _uniform(self, like: Array) -> Array:
        def draw() -> Array:
            start = int(self._random.random() * _TABLE_LENGTH)
            numbers = _table()[start : start + min(like.size, _TABLE_LENGTH)]
            return numbers if numbers.size == like.size else np.resize(numbers, like.size)

        return (draw() + 1j * draw() if like.dtype.kind == "c" else draw()).reshape(like.shape)

    def moved(self, values: Array, size: Any) -> Array:
        """Add an error of up to `size`. One that is not finite leaves the element unknown."""
        if not self.gain:
            return values
        out = values.copy("K")
        out += np.where(np.isfinite(size), self._uniform(values) * (size * self.gain), np.nan)
        return out

    def scaled(self, values: Array, size: float) -> Array:
        """Add a relative error of up to `size`."""
        if not self.gain:
            return values
        out = values.copy("K")
        out *= self._uniform(values) * (size * self.gain) + 1
        return out

    def nudged(self, values: Array) -> Array:
        """Move reals by far less than any rounding, which only breaks their ties."""
        if values.dtype.kind != "f":
            return values
        sizes = np.nan_to_num(np.abs(values), posinf=0) * NUDGE + NUDGE**3
        return self.moved(values.astype(float), sizes)

    def shuffled(self, length: int) -> Array | None:
        """In a run that seeks the decisions in doubt, an order in which a sort meets its ties."""
        if abs(self.gain) <= 1:
            return None
        order = np.random.default_rng(self._random.getrandbits(32)).permutation(length)
        return order if self.gain > 0 else order[::-1].copy()

    def constant(self, value: Any) -> Any:
        """A number in the reference's text, which a kernel may hold in its own half type."""
        if not self.rounds_constants:
            return value
        rounded = self.arithmetic.stored.round(value)
        return np.where(np.isfinite(rounded), rounded, value)

    def rounded(self, values: Array, dtype: DType, exact_if_it_fits: bool = False) -> Array:
        """A step's result, held in `dtype`. `exact_if_it_fits` is true of + - * / and casts."""
        if not self.gain or not values.size:
            return values
        if dtype.precision >= FLOAT32.precision:
            out = self.scaled(values, _ONE_STEP * dtype.unit)
            # An approximation errs alike for equal values, so a part of the error is shared.
            out *= 1 + self._random.uniform(-1, 1) * self.gain * _SHARED * dtype.unit
        elif self.gain == 1 and values.dtype.kind == "f" and not self.backward:
            out = self._on_another_grid(values, dtype, exact_if_it_fits)
        else:
            out = self.scaled(values, _ONE_ROUNDING * dtype.unit)
        return out if out.dtype.kind == "c" else self._within_range(out, dtype)

    def _on_another_grid(self, values: Array, dtype: DType, exact_if_it_fits: bool) -> Array:
        """Round to nearest, but with a few more or fewer numbers between two powers of two.

        So each run errs differently, while within one, equal values still round alike, a value
        is rounded only once, and a large total still swamps a small term.
        """
        numbers = 2 ** (dtype.precision - 1)
        spacing = np.minimum(dtype.spacing(values), dtype.largest)
        steps, density = values / spacing, round(numbers * self._density) / numbers
        out = np.rint(steps * density) / density * spacing
        return np.asarray(
            np.where(np.rint(steps) == steps, values, out) if exact_if_it_fits else out
        )

    def _within_range(self, values: Array, dtype: DType) -> Array:
        size = np.abs(values)
        if not size.max() <= dtype.largest:
            beyond = (size > dtype.largest) & (size < np.inf)
            self.overflowed |= bool(beyond.any())
            values[beyond] *= np.inf
        # Near the end of float32's range chips flush, and 1 / (1 + exp(-x)) overflows to zero.
        flushes = dtype.max_exponent >= FLOAT32.max_exponent
        least = dtype.smallest_normal * (256 if flushes else 1)
        if not size.min() >= least and (small := (size < least) & (size > 0)).any():
            self.underflowed = True
            error = np.minimum(size[small], dtype.smallest) / 2
            values[small] = 0 if flushes else dtype.round(self.moved(values[small], error))
        return values

    def sum_error(self, terms: Any, dtype: DType) -> Any:
        """The relative error of each term of a sum, and of its total, in a plain loop."""
        return (1 + terms**0.5 / 2) * dtype.unit

    def may_drift(self, terms: int) -> bool:
        return bool(self.gain) and terms > _LONGEST_WITHOUT_DRIFT

    def drifted(self, total: Array, operand: Array, terms: int, dtype: DType) -> Array:
        """Equal terms round alike, so their errors add up as n and not as its root."""
        direction = self._random.uniform(-1, 1)
        if not self.may_drift(terms):
            return total
        some = operand.flat[:256]
        repeats = (some[1:] == some[:-1]) & (some[1:] != np.rint(some[1:]))
        if np.count_nonzero(repeats) * 2 <= repeats.size:
            return total
        return np.asarray(total * (1 + direction * self.gain * terms * dtype.unit / 4))

    def factor(self, values: Array, held: DType) -> Array:
        """An operand of a matrix product whose result is kept in `held`."""
        arithmetic = self.arithmetic
        if held.half:
            # A kernel may fold a scale or an update into it first, and round that.
            return self.scaled(values, held.unit / 4)
        if TF32 not in arithmetic.properties or arithmetic.stored is not FLOAT32:
            return values
        return self.scaled(values * (1 - self.gain * _TF32_STEP / 3), _TF32_STEP / 2)
