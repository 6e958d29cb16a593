"""Comparisons, tests, and the logical, bitwise and whole-number functions."""

import functools

import numpy as np

from opvet.dtypes import Array
from opvet.ops.binary import broadcasting
from opvet.ops.operator import ANY, NUMBERS, ORDERED, REAL, ufuncs
from opvet.ops.unary import pointwise

_INTEGERS = "iu"


def _shiftable(x: Array, y: Array) -> tuple[Array, Array]:
    """C leaves a shift by a negative count, or by the type's width or more, undefined."""
    return x, y % (8 * x.itemsize)


def _negatable(*xs: Array) -> list[Array]:
    """The lowest signed integer has no absolute value."""
    return [np.maximum(x, max(np.iinfo(x.dtype).min, -np.iinfo(x.dtype).max)) for x in xs]


def _multipliable(*xs: Array) -> list[Array]:
    """Keep the product of two values inside the type."""
    return [np.fmod(x, int(np.iinfo(x.dtype).max ** 0.5)) for x in xs]


_discrete = functools.partial(ufuncs, differentiable=False)

_discrete("equal not_equal", broadcasting, ANY)
_discrete("less less_equal greater greater_equal", broadcasting, ORDERED + "b")
_discrete("isnan isinf isfinite", pointwise, NUMBERS)
_discrete("signbit", pointwise, REAL)
_discrete("logical_and logical_or logical_xor", broadcasting, ORDERED + "b")
_discrete("logical_not", pointwise, ORDERED + "b")
_discrete("bitwise_and bitwise_or bitwise_xor", broadcasting, _INTEGERS + "b")
_discrete("bitwise_invert", pointwise, _INTEGERS + "b")
_discrete("bitwise_left_shift bitwise_right_shift", broadcasting, _INTEGERS, repair=_shiftable)
_discrete("gcd", broadcasting, _INTEGERS, repair=_negatable)
_discrete("lcm", broadcasting, _INTEGERS, repair=_multipliable)
