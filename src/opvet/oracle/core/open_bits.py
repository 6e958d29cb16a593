"""Which bits of an integer a rounding error could change.

A radius cannot say that a code on a tie stays below its clamp, nor that the codes packed beside it
are certain. A mask can. It has the type of its values, so a shift or a cast treats both alike.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.ball import UNLIMITED, Ball, Limits, every, some

_LARGEST_LIMIT = 256
"""Every float type holds the whole numbers up to here."""
_LARGEST_END = 2.0**52


def limits_of(x: Ball) -> Limits:
    if x.value.size != 1 or x.complex or x.tracked or x.carried is not None:
        return x.limits
    value = float(x.value.item())
    return (value, value) if value.is_integer() and abs(value) <= _LARGEST_LIMIT else UNLIMITED


def stays_whole(*operands: Ball) -> bool:
    """Whether a sum, a product or a choice of these is whole because they are."""

    def is_whole(x: Ball) -> bool:
        if x.whole or x.complex:
            return x.whole
        return every(x.value == np.rint(x.value)) and (x.carried is None or not some(x.carried % 1))

    return any(x.whole for x in operands) and all(map(is_whole, operands))


def with_limits(out: Ball, function: Callable[[Any, Any], Any], x: Ball, y: Ball) -> Ball:
    """For a new ball that is a maximum, a minimum or a sum of the other two."""
    out.whole = stays_whole(x, y)
    low, high = map(function, limits_of(x), limits_of(y))
    out.limits = (
        low if abs(low) <= _LARGEST_LIMIT else -np.inf,
        high if abs(high) <= _LARGEST_LIMIT else np.inf,
    )
    return out


def spanned(values: Array, radius: Array, limits: Limits) -> Array:
    """The bits that differ among the integers within both the radius and the limits."""
    low = np.minimum(np.maximum(np.floor(values - radius), limits[0]), values)
    high = np.maximum(np.minimum(np.ceil(values + radius), limits[1]), values)
    known = (np.abs(low) < _LARGEST_END) & (np.abs(high) < _LARGEST_END)
    low, high = (np.where(known, end, 0).astype(np.int64) for end in (low, high))
    mask = np.where(known, low ^ high, -1)
    for shift in (1, 2, 4, 8, 16, 32):
        mask |= mask >> shift
    return np.where(radius == 0, 0, np.where(mask < 0, -1, mask)).astype(values.dtype)


def open_bits(x: Ball) -> Array:
    if x.open_bits is not None:
        return x.open_bits
    if x.carried is None:
        return np.zeros_like(x.value)
    return spanned(x.value, x.carried, x.limits)


def after(name: str, value: Array, *operands: Ball) -> Array | None:
    """The open bits of `value`, which the ufunc of this name made. None if all may be."""
    if len(operands) != 2 or any(each.value.dtype.kind not in "iu" for each in operands):
        return None
    x, y = (each.value.astype(value.dtype) for each in operands)
    of_x, of_y = (open_bits(each).astype(value.dtype) for each in operands)
    either, shared = of_x | of_y, (x | of_x) & (y | of_y)
    match name:
        case "bitwise_and":
            mask, known = either & shared, True
        case "bitwise_or" | "bitwise_xor":
            mask, known = either, True
        case "add":
            mask, known = either, shared == 0
        case "left_shift" | "right_shift":
            mask, known = getattr(np, name)(of_x, y), of_y == 0
        case "multiply":
            by_y, by_x = ((mask == 0) & (v & (v - 1) == 0) for v, mask in ((y, of_y), (x, of_x)))
            mask, known = np.where(by_y, of_x * y, of_y * x), by_y | by_x
        case _:
            return None
    return np.asarray(np.where(known | (either == 0), mask, ~np.zeros_like(value)))


def after_sum(value: Array, x: Ball, axes: tuple[int, ...]) -> Array:
    """Fields that do not overlap add up without a carry."""
    masks = open_bits(x).astype(value.dtype)
    mask, reach = np.bitwise_or.reduce(masks, axes, keepdims=True), x.value.astype(value.dtype)
    sums, unions = (f.reduce(reach | masks, axes, keepdims=True) for f in (np.add, np.bitwise_or))
    return np.asarray(np.where((sums == unions) | (mask == 0), mask, ~np.zeros_like(value)))
