"""From an estimate to the results that are right in one type."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opvet.dtypes import E8M0, FLOAT32, Array, DType, Minifloat
from opvet.oracle.core.ball import every, magnitude, some
from opvet.oracle.evaluation import Estimate

# Where a correct kernel may be further off than this in its working type, the error in ulp shows
# how ill-conditioned the input is and not how good the kernel is.
_WELL_CONDITIONED_ULP = 64


@dataclass(frozen=True)
class Demands:
    """What is asked of values that no interval describes."""

    signed_zeros: bool = False
    """A zero must have the reference's sign."""
    nan: bool = True
    """Where the reference is NaN, so is the result. Otherwise such elements are not judged."""
    infinities: bool = True
    """An infinity must be the same one. Otherwise any value that is not finite serves."""
    contained: bool = True
    """NaN appears only where the reference has it. Otherwise it may spread further."""


class Bounds:
    """An element is right if it lies between the two ends, each rounded to the result's type.

    Rounding the ends, and not widening them by an ulp, is what exposes a truncated result.
    """

    @np.errstate(all="ignore")
    def __init__(self, estimate: Estimate, dtype: DType, demands: Demands) -> None:
        self.dtype, self.demands = dtype, demands
        self.value = estimate.value if dtype.inexact else estimate.value.astype(dtype.holder)
        self.radius: Any = 0.0 if estimate.radius is None else estimate.radius
        self._size = magnitude(self.value) if dtype.inexact else self.value
        decided = np.isfinite(self.radius)
        self.sure_bits: Array | None = None
        """Of integers in doubt, the bits that must be the reference's whatever the radius."""
        if estimate.open_bits is not None and dtype.kind in "iu":
            self.sure_bits = ~estimate.open_bits.astype(dtype.holder)
        if dtype.kind == "c":
            # Libraries disagree on which part of a complex infinity is NaN.
            decided = decided & (np.abs(self.value) < dtype.largest)
        elif dtype.inexact and not demands.nan:
            decided = decided & ~np.isnan(self.value)
        self.decided = decided
        # An allowed error that swamps its element would let a zero through.
        if dtype.inexact and some(swamped := self.radius > self._size):
            decided = decided & ~(swamped & (self.value != 0))
        self.judged = int(np.count_nonzero(decided) * (1 if decided.shape else self.value.size))

    @np.errstate(all="ignore")
    def violations(self, got: Array) -> Array | None:
        """Mark the wrong elements, or give None if there are none."""
        if not self.dtype.inexact:
            right = got == self.value
            if not every(right):
                right = right | (self.error(got) <= self.radius)
        elif self.dtype.kind == "c":
            right = self.error(got) <= self.allowed
        else:
            right = self.error(got) < self._surely_allowed
            if not every(right):
                right = self._inside(got)
            if self.demands.signed_zeros:
                right = right & ~self.wrong_signs(got)
        if every(right) and self.sure_bits is None:
            return None
        wrong = self.decided & ~right
        if self.sure_bits is not None:
            wrong = wrong | ((got.astype(self.value.dtype) ^ self.value) & self.sure_bits != 0)
        return np.asarray(wrong) if some(wrong) else None

    def _inside(self, got: Array) -> Any:
        right = ((got >= self.low) & (got <= self.high)) | (np.isnan(self.value) & np.isnan(got))
        if isinstance(self.dtype, Minifloat):
            # Libraries differ on overflow: it saturates, or gives what the type has for it.
            saturated = np.abs(got) == self.dtype.largest
            for end in (self.low, self.high):
                stands_in = (saturated & (got * end > 0)) | (
                    np.isnan(got) & (not self.dtype.infinities)
                )
                right = right | (np.isinf(end) & stands_in)
        if not self.demands.contained:
            right = right | np.isnan(got)
        if self.demands.infinities:
            return right
        return right | ~(np.isfinite(got) | (np.isfinite(self.low) & np.isfinite(self.high)))

    def wrong_signs(self, got: Array) -> Any:
        checked = self.demands.signed_zeros and self.dtype.kind == "f"
        if not checked or np.count_nonzero(got) == got.size:
            return np.False_
        return (self.value == 0) & (got == 0) & (np.signbit(got) != np.signbit(self.value))

    def error(self, got: Array) -> Array:
        return magnitude((got if self.dtype.inexact else got.astype(np.longdouble)) - self.value)

    @cached_property
    def low(self) -> Array:
        return self.dtype.round(self.value - self.radius) if self.dtype.inexact else self.value

    @cached_property
    def high(self) -> Array:
        return self.dtype.round(self.value + self.radius) if self.dtype.inexact else self.value

    @cached_property
    def spacing(self) -> Array:
        """One ulp at each value."""
        return self.dtype.spacing(self._size)

    @cached_property
    def _surely_allowed(self) -> Array:
        """A little less than `allowed`, and much quicker to work out."""
        # Next to a power of two, this is the smaller of the two gaps.
        gap = self.dtype.spacing(self._size * (1 - 2 * self.dtype.unit))
        reach: Array = self.radius + gap * 0.5
        return reach

    @cached_property
    def allowed(self) -> Array:
        """The largest error that passes."""
        if self.dtype.kind == "f":
            return np.asarray(np.maximum(self.high - self.value, self.value - self.low))
        step = self.spacing if self.dtype.inexact else np.zeros(self.value.shape)
        return np.asarray(self.radius + step)

    @np.errstate(all="ignore")
    def resolution(self) -> float | None:
        """The relative error that half of the decided elements would show. None if all are zero."""
        if not self.dtype.inexact or self.dtype is E8M0:
            if not self.value.size:
                return None
            zeros_pass = some(self.value) and self.violations(np.zeros_like(self.value)) is None
            return 0.0 if some(self.decided) and not zeros_pass else np.inf
        telling = np.isfinite(self.value) & (np.abs(self.value) > 4 * self.dtype.smallest)
        if not some(telling):
            return None
        relative = (self.allowed / np.abs(self.value))[telling & self.decided]
        return max(float(np.median(relative)), 2 * self.dtype.unit) if relative.size else np.inf

    def miscounted(self, got: Array) -> Array:
        """Marks exact whole numbers that came out as others: a term was lost, not rounded."""
        exact = (self.radius == 0) & (self.value == np.rint(self.value))
        return np.asarray(exact & (self.error(got) >= np.maximum(0.5, 2 * self.spacing)))

    def _in_ulp(self, errors: Array) -> tuple[Array, Array]:
        """Convert errors to ulp, and mark the elements where that means something."""
        ulp = errors / self.spacing
        return ulp, self.decided & np.isfinite(ulp) & (self.spacing > self.dtype.smallest)

    @np.errstate(all="ignore")
    def worst_ulp(self, got: Array) -> float | None:
        """The largest error over the well-conditioned elements, if there are any."""
        ulp, sound = self._in_ulp(self.error(got))
        limit = _WELL_CONDITIONED_ULP * min(1, FLOAT32.unit / self.dtype.unit)
        worst = np.max(ulp, where=sound & (self.radius <= limit * self.spacing), initial=-1)
        return float(worst) if worst >= 0 else None

    @np.errstate(all="ignore")
    def signed_errors(self, got: Array) -> Array:
        """Errors in ulp away from zero, one for each distinct value that needed rounding."""
        ulp, sound = self._in_ulp(np.abs(got) - np.abs(self.value))
        useful = sound & (self.low == self.high) & (self.low != self.value)
        _, distinct = np.unique(np.abs(self.value[useful]), return_index=True)
        return np.asarray(np.asarray(ulp)[useful][distinct])
