"""Comparing arrays. A tolerance that a class states is used as it stands."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opvet.dtypes import Array, DType
from opvet.optest.case import Value

# By precision. Classes were written against these relative tolerances for outputs.
_OUTPUT = {53: (1e-5, 1e-10), 24: (1e-5, 1e-5), 11: (1e-3, 1e-3), 8: (1e-2, 1e-2)}
_GRADIENT = {53: 1e-5, 24: 5e-3, 11: 1e-2, 8: 4e-2}


@dataclass(frozen=True)
class Leeway:
    """What a base class allows all its tests. For half types it outranks what they state."""

    output: float = 0.0
    half_output: float = 0.0
    """These two are absolute, and reach a tenth of the largest value at most."""
    half_gradient: float = 0.0


@dataclass(frozen=True)
class Stated:
    """The tolerances that a test gives. None stands for the dtype's default."""

    relative: float | None = None
    absolute: float | None = None
    leeway: Leeway = Leeway()

    def at_least(self, test: Any, prefix: str, relative: float, absolute: float) -> "Stated":
        """Allow what a class states for one mode, such as `cinn_rtol`, if that is more."""

        def widen(own: float | None, name: str, default: float) -> float | None:
            more = getattr(test, f"{prefix}_{name}", None)
            return own if more is None else max(more, default if own is None else own)

        rtol, atol = widen(self.relative, "rtol", relative), widen(self.absolute, "atol", absolute)
        return Stated(rtol, atol, self.leeway)


def output_defaults(dtype: DType) -> tuple[float, float]:
    return _OUTPUT.get(dtype.precision, (2 * dtype.unit, dtype.smallest))


def gradient_default(dtype: DType) -> float:
    return _GRADIENT.get(dtype.precision, 4 * dtype.unit)


@np.errstate(all="ignore")
def compare_output(
    got: Value, want: Value, stated: Stated, coarsest: DType, equal_nan: bool
) -> str | None:
    """Say how an output of the right shape differs from the class's, if it does."""
    if np.array_equal(got.array, want.array):
        return None
    if not (got.dtype.inexact or want.dtype.inexact or stated.relative or stated.absolute):
        return describe(want.name, got.array, want.array, got.array != want.array, 0.0)
    relative, absolute = output_defaults(coarsest)
    holder = np.result_type(got.array, want.array, np.float32)
    actual, expected = (value.array.astype(holder, copy=False) for value in (got, want))
    # The default must not be so large that zeros would pass for small results.
    if (largest := np.abs(expected[np.isfinite(expected)]).max(initial=0.0)) > 1e-12:
        absolute = max(min(absolute, largest / 10), coarsest.smallest)
    relative = relative if stated.relative is None else stated.relative
    absolute = absolute if stated.absolute is None else stated.absolute
    if coarsest.half or (stated.absolute is None and coarsest.precision <= 24):
        leeway = stated.leeway.half_output if coarsest.half else stated.leeway.output
        absolute = max(absolute, min(leeway, float(largest) / 10))
    allowed = absolute + relative * np.abs(expected)
    return describe(
        want.name, actual, expected, outside(actual, expected, allowed, equal_nan), allowed
    )


def hides_all(got: Value, want: Value, stated: Stated, coarsest: DType) -> bool:
    """Whether a result needs its stated tolerance, though that would let zeros pass too."""
    zeros = replace(want, array=np.where(np.isfinite(want.array), 0, want.array))

    def fails(value: Value, tolerances: Stated) -> bool:
        return bool(compare_output(value, want, tolerances, coarsest, equal_nan=True))

    usual = Stated(leeway=stated.leeway)
    return (
        stated != usual and not fails(zeros, stated) and fails(zeros, usual) and fails(got, usual)
    )


@dataclass(frozen=True)
class Allowance:
    """The error that each element of one gradient may have."""

    relative: float
    floor: float
    """Smaller elements come from cancellation, and are allowed the error of one of this size."""
    absolute: float

    @classmethod
    def of(cls, gradient: Array, stated: Stated, dtype: DType) -> "Allowance":
        relative = gradient_default(dtype) if stated.relative is None else stated.relative
        relative = max(relative, stated.leeway.half_gradient * dtype.half)
        floor = typical(gradient) * (1.0 if dtype.half else 0.1)
        return cls(relative, floor, (stated.absolute or 0.0) + 2 * dtype.smallest)

    def __call__(self, values: Any) -> Any:
        return self.absolute + self.relative * np.maximum(np.abs(values), self.floor)


def is_residue(got: Any, want: Any, rounding: float) -> Any:
    """Where a derivative cancels to nothing, the rounding of its terms is left."""
    return (4 * np.abs(want) <= np.abs(got)) & (np.abs(got) <= 8 * rounding)


def typical(values: Array) -> float:
    """The 90th percentile of the magnitudes, so that a few huge ones excuse no error elsewhere."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return 0.0
    sizes = np.sort(sizes[:: 1 + sizes.size // 50_000])
    return float(np.interp(0.9 * (sizes.size - 1), np.arange(sizes.size), sizes))


def wide(array: Array) -> Array:
    return np.asarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)


@np.errstate(all="ignore")
def outside(got: Array, want: Array, allowed: Any, equal_nan: bool) -> Array:
    fine = (got == want) | (np.isfinite(want) & (np.abs(got - want) <= allowed))
    return np.asarray(~(fine | (np.isnan(got) & np.isnan(want) & equal_nan)))


@np.errstate(all="ignore")
def describe(name: str, got: Array, want: Array, wrong: Array, allowed: Any) -> str | None:
    if not np.any(wrong):
        return None
    error = np.nan_to_num(np.abs(wide(got) - wide(want)), nan=np.inf)
    index = np.unravel_index(np.argmax(np.where(wrong, error, -1)), got.shape)
    limit = np.broadcast_to(allowed, got.shape)[index]
    both_nan = np.isnan(wide(got)[index]) and np.isnan(wide(want)[index])
    return (
        f"{name}: {np.count_nonzero(wrong)} of {got.size} values differ;"
        f" worst at {list(map(int, index))}: got {got[index].item():.9g},"
        f" want {want[index].item():.9g}"
        + (" (pass equal_nan=True if that is meant)" if both_nan else f" ({limit:.3g} allowed)")
    )
