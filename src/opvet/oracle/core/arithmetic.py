"""What a correct kernel's arithmetic is allowed to do."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opvet.dtypes import FLOAT32, FLOAT64, DType, Minifloat
from opvet.errors import UsageError, require_known
from opvet.oracle.core.properties import FLUSH, PROPERTIES

# Costs are in unit roundoffs. Each is twice what the step needs, which leaves room for kernels
# that reach the same result by other steps.
BASIC_COST = 2
DIVISION_COST = 4
LIBRARY_COST = 8


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """The roundings that a sound kernel may make in one dtype. Every ball holds one.

    `arithmetic_for` gives the same object for the same arguments, so they compare by identity.
    """

    stored: DType
    """The real type of inputs and results."""
    working: DType
    """The type of the intermediates: float32 for the half types."""
    loose: bool
    """Whether every intermediate may also be rounded to `stored`: the loose budget."""
    properties: frozenset[str]
    from_catalogue: bool
    """Whether each step is meant as written. In a user's formula it is not: a kernel may take
    other steps, or select where the formula multiplies by a mask."""
    real: np.dtype[Any]
    """The type in which the oracle itself computes."""
    own_unit: float
    unit: float
    """The working type's unit roundoff, with the oracle's own added."""
    tiny: float
    """The absolute error of a result that underflows."""
    coarseness: float

    @property
    def held(self) -> DType:
        """The narrowest type that an intermediate may be kept in."""
        return self.stored if self.loose else self.working

    def narrowed(self, dtype: DType) -> "Arithmetic":
        """The arithmetic that follows a reference's own cast to `dtype`."""
        if dtype.precision >= self.stored.precision:
            return self
        return _arithmetic(dtype.real, dtype.half, self.properties, self.from_catalogue, self.real)


def arithmetic_for(
    dtype: DType, properties: Iterable[str] = (), loose: bool = False, from_catalogue: bool = True
) -> Arithmetic:
    if isinstance(dtype, Minifloat):
        raise UsageError(
            f"no kernel computes in {dtype}, so it cannot be the dtype of a check",
            "give a wider one; a result may still be cast to it",
        )
    names = frozenset(require_known("arithmetic", name, PROPERTIES) for name in properties)
    # A long double has more range and precision than float64 where the platform offers that,
    # and holds every int64. Where it does not, `own_unit` widens the bounds to match.
    wide = not dtype.inexact or dtype.real is FLOAT64
    real = np.dtype(np.longdouble if wide else np.float64)
    return _arithmetic(dtype.real if dtype.inexact else FLOAT32, loose, names, from_catalogue, real)


@functools.cache
def _arithmetic(
    stored: DType,
    loose: bool,
    properties: frozenset[str],
    from_catalogue: bool,
    real: np.dtype[Any],
) -> Arithmetic:
    working = FLOAT32 if stored.half else stored
    loose = loose and stored.half
    own_unit = float(np.finfo(real).eps) / 2
    return Arithmetic(
        stored=stored,
        working=working,
        loose=loose,
        properties=properties,
        from_catalogue=from_catalogue,
        real=real,
        own_unit=own_unit,
        unit=working.unit + own_unit,
        tiny=working.smallest_normal if FLUSH in properties else working.smallest,
        coarseness=(stored if loose else working).unit,
    )
