"""The element types, and how their values are rounded and stored."""

import functools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opvet.errors import require_known

Array = np.ndarray[Any, np.dtype[Any]]

_EXPONENT_BITS = np.uint64(0x7FF << 52)


@dataclass(frozen=True, eq=False)
class DType:
    name: str
    holder: np.dtype[Any]
    """The NumPy type that holds its values. NumPy has no bfloat16, so float32 holds that."""
    precision: int = 0
    """Bits of significand, the hidden one included."""
    max_exponent: int = 0

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def kind(self) -> str:
        """NumPy's letter: b, i, u, f or c."""
        return self.holder.kind

    @cached_property
    def inexact(self) -> bool:
        return self.precision > 0

    @cached_property
    def differentiable(self) -> bool:
        """Whether a tensor of this type has a gradient. One of a float8 type is a mere code."""
        return self.precision >= 8

    @cached_property
    def half(self) -> bool:
        return 8 <= self.precision < 24

    @cached_property
    def packed(self) -> bool:
        """Whether NumPy lacks the type, so that its values travel as integers with their bits."""
        return self.name != self.holder.name

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        return int(np.iinfo(self.holder).min), int(np.iinfo(self.holder).max)

    @property
    def itemsize(self) -> int:
        return 2 if self.half else self.holder.itemsize

    @cached_property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.precision

    @cached_property
    def largest(self) -> float:
        return (2 - 2 * self.unit) * 2.0 ** (self.max_exponent - 1)

    @cached_property
    def smallest_normal(self) -> float:
        return 2.0 ** (2 - self.max_exponent)

    @cached_property
    def smallest(self) -> float:
        return self.smallest_normal * 2 * self.unit

    @property
    def real(self) -> "DType":
        return DTYPES[f"float{self.holder.itemsize * 4}"] if self.kind == "c" else self

    def spacing(self, values: Array) -> Array:
        """The gap between neighbouring numbers of this type at each of the real values."""
        bits = np.asarray(values, np.float64).view(np.uint64)
        power_of_two = (bits & _EXPONENT_BITS).view(np.float64)
        gap: Array = np.maximum(power_of_two, self.smallest_normal) * (2 * self.unit)
        return gap

    @np.errstate(all="ignore")
    def round(self, values: Any) -> Array:
        """Round once to the nearest number of this type, ties to even."""
        values = np.asarray(values)
        # NumPy rounds a long double to float16 in two steps.
        if self is BFLOAT16 or (self.half and values.dtype.itemsize > 8):
            gap = np.minimum(self.spacing(values), self.largest)
            values = np.asarray(np.rint(values / gap) * gap)
        return np.asarray(values, self.holder)

    def encode(self, values: Array) -> Array:
        """Give the array that has the bytes of these values, which are already rounded."""
        if self is BFLOAT16:
            return np.asarray(values.view(np.uint32) >> 16).astype(np.uint16).view(np.int16)
        return values

    def decode(self, raw: Array) -> Array:
        if self is BFLOAT16:
            return np.asarray(np.left_shift(raw.view(np.uint16), 16, dtype=np.uint32)).view(
                np.float32
            )
        return raw


@dataclass(frozen=True, eq=False, repr=False)
class Minifloat(DType):
    """A type that values are stored in, and never computed in. float32 holds them."""

    infinities: bool = True
    """Without them the top exponent holds numbers too, and overflow has only NaN to give."""
    negative_zero: bool = True
    """Without it, that code is the only NaN, and the exponent's bias is one more: AMD's fnuz."""
    bits: int = 8
    """With fewer, every code is a number. Each still takes a byte."""

    @cached_property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 + self.negative_zero - self.max_exponent)

    @property
    def itemsize(self) -> int:
        return 1

    @cached_property
    def _sizes(self) -> Array:
        """The values of the codes that have no sign. Importing ml_dtypes 0.7 takes 0.5 s."""
        steps, count = 2 ** (self.precision - 1), 2 ** (self.bits - 1)
        exponent, fraction = np.divmod(np.arange(count), steps)
        sizes = (fraction + steps * (exponent > 0)) * np.exp2(np.maximum(exponent - 1, 0))
        special = [np.inf, *[np.nan] * (steps - 1)] if self.infinities else [np.nan]
        special = special if self.negative_zero and self.bits == 8 else []
        return np.append(sizes[: count - len(special)] * self.smallest, special).astype(self.holder)

    @cached_property
    def largest(self) -> float:
        return float(self._sizes[np.isfinite(self._sizes)][-1])

    @np.errstate(all="ignore")
    def round(self, values: Any) -> Array:
        """Overflow gives an infinity, even if the type has none."""
        gap = np.minimum(self.spacing(values), self.largest)
        nearest = np.rint(values / gap) * gap
        nearest = nearest if self.negative_zero else nearest + 0.0
        beyond = np.abs(nearest) > self.largest
        return np.asarray(np.where(beyond, nearest * np.inf, nearest), self.holder)

    def encode(self, values: Array) -> Array:
        sign = len(self._sizes)
        codes = np.searchsorted(self._sizes[:-1], np.abs(values)) + sign * np.signbit(values)
        if not self.negative_zero:
            codes = np.where(np.isfinite(values), np.where(values == 0, 0, codes), sign)
        return np.asarray(codes).astype(np.int8)

    def decode(self, raw: Array) -> Array:
        codes, sign = raw.view(np.uint8), len(self._sizes)
        sizes = self._sizes[codes & (sign - 1)]
        values = np.where(codes & sign, -sizes, sizes)
        return values if self.negative_zero else np.where(codes == sign, np.nan, values)


@dataclass(frozen=True, eq=False, repr=False)
class PowerOfTwo(Minifloat):
    """The scale of an MX block, which has no sign and no zero."""

    @cached_property
    def _sizes(self) -> Array:
        return np.append(np.exp2(np.arange(-127.0, 128)), np.nan).astype(self.holder)

    def round(self, values: Any) -> Array:
        return super().round(np.maximum(np.abs(values), self._sizes[0]))

    def encode(self, values: Array) -> Array:
        return np.asarray(np.searchsorted(self._sizes[:-1], values)).astype(np.int8)

    def decode(self, raw: Array) -> Array:
        return np.asarray(self._sizes[raw.view(np.uint8)])


@dataclass(frozen=True, eq=False, repr=False)
class Int4(DType):
    """An integer in the low half of a byte."""

    @cached_property
    def limits(self) -> tuple[int, int]:
        return (0, 15) if self.kind == "u" else (-8, 7)

    def round(self, values: Any) -> Array:
        least = self.limits[0]
        return np.asarray((np.asarray(values).astype(int) - least) % 16 + least, self.holder)

    def encode(self, values: Array) -> Array:
        return np.asarray(values & 15)

    def decode(self, raw: Array) -> Array:
        return self.round(raw)


FLOAT64 = DType("float64", np.dtype(np.float64), 53, 1024)
FLOAT32 = DType("float32", np.dtype(np.float32), 24, 128)
FLOAT16 = DType("float16", np.dtype(np.float16), 11, 16)
BFLOAT16 = DType("bfloat16", np.dtype(np.float32), 8, 128)
DTYPES = {
    dtype.name: dtype
    for dtype in (
        FLOAT64,
        FLOAT32,
        FLOAT16,
        BFLOAT16,
        *(DType(n, np.dtype(n)) for n in ("int64", "int32", "int16", "int8", "uint8", "bool")),
        DType("complex128", np.dtype(np.complex128), 53, 1024),
        DType("complex64", np.dtype(np.complex64), 24, 128),
    )
}
INT64, BOOL = DTYPES["int64"], DTYPES["bool"]
FLOATS = (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)
FLOAT8S = (
    Minifloat("float8_e4m3fn", np.dtype(np.float32), 4, 8, infinities=False),
    Minifloat("float8_e5m2", np.dtype(np.float32), 3, 16),
)
"""The types of the Open Compute Project, which every framework has."""
ALL_FLOAT8S = (
    *FLOAT8S,
    Minifloat("float8_e4m3fnuz", np.dtype(np.float32), 4, 8, infinities=False, negative_zero=False),
    Minifloat(
        "float8_e5m2fnuz", np.dtype(np.float32), 3, 16, infinities=False, negative_zero=False
    ),
)
FLOAT4 = Minifloat("float4_e2m1fn", np.dtype(np.float32), 2, 2, infinities=False, bits=4)
FLOAT4_PAIRS = DType("float4_e2m1fn_x2", np.dtype(np.uint8))
"""PyTorch's two float4 codes in a byte, the first in its low half. They count as that byte."""
E8M0 = PowerOfTwo("float8_e8m0fnu", np.dtype(np.float32), 1, 129, infinities=False)
BLOCK_FORMATS = {
    "mxfp8": (FLOAT8S[0], E8M0, 32),
    "mxfp4": (FLOAT4, E8M0, 32),
    "nvfp4": (FLOAT4, FLOAT8S[0], 16),
}
"""The types of the codes and of the scales, and how many codes share a scale."""
_CODES = (
    *ALL_FLOAT8S,
    *(FLOAT4, FLOAT4_PAIRS, E8M0),
    Minifloat("float6_e2m3fn", np.dtype(np.float32), 4, 2, infinities=False, bits=6),
    Minifloat("float6_e3m2fn", np.dtype(np.float32), 3, 4, infinities=False, bits=6),
    Int4("int4", np.dtype(np.int8)),
    Int4("uint4", np.dtype(np.uint8)),
)

# Inputs and results may have these types, though no cell is checked in them.
_RESULT_ONLY = {name: DType(name, np.dtype(name)) for name in ("uint64", "uint32", "uint16")}
_RESULT_ONLY |= {dtype.name: dtype for dtype in _CODES}
_ALL = DTYPES | _RESULT_ONLY


@functools.cache
def as_dtype(given: Any) -> DType:
    """Find the type that a name, or a framework's own dtype object, stands for."""
    if isinstance(given, DType):
        return given
    if isinstance(given, type):
        given = np.dtype(given)
    name = str(given).rpartition(".")[2]
    return (
        _ALL.get(name) or _ALL[require_known("dtype", name, _ALL if "float8" in name else DTYPES)]
    )
