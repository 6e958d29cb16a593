"""Pooling and resizing, over the axes after the batch and the channels.

Attributes hold one number an axis. Resizing has no antialiasing.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG, LONG_COLUMNS, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import (
    CallSpec,
    CaseSet,
    Family,
    TensorSpec,
    ValuePlan,
    in_every_dtype,
    named,
)
from opvet.ops.manipulation import MOVED
from opvet.ops.operator import operator
from opvet.oracle.conventions import absent
from opvet.oracle.windows import Pooling

_PLANS = [
    *each("normal", "negative, varied, huge, tiny, offset, large negative", "tied"),
    forward("spoiled rows"),
    forward("masked"),
    NON_FINITE_UPSTREAM,
]
# Padding that is taken for zero wins only among negative values.
_EDGE_PLANS = each("normal", "negative")


def planes(shape: Shape) -> TensorSpec:
    """A batch of images, in which each channel's plane is a row of values and keeps its size."""
    return named(shape, "batch c" + " _" * (len(shape) - 2), along=tuple(range(2, len(shape))))


def _sliding(rank: int, **usual: Any) -> Family:
    def last(*sizes: int) -> Shape:
        return sizes[-rank:]

    ones, zeros = (1,) * rank, (0,) * rank

    def spec(shape: Shape, window: Shape, stride: Shape, padding: Shape, **given: Any) -> CallSpec:
        geometry = {"window": window, "stride": stride, "padding": padding, "ceil_mode": False}
        return CallSpec((planes(shape),), geometry | usual | given)

    def family(dtype: DType) -> CaseSet:
        image, window, stride = (2, 2, *last(4, 7, 8)), last(2, 2, 3), last(1, 3, 2)
        twos, threes = (2,) * rank, (3,) * rank
        other = {"dilation": last(2, 1, 2)} if "dilation" in usual else {"count_padding": False}
        return CaseSet(
            plans=_PLANS,
            typical=[
                spec((2, 4, *last(3, 5, 7 if rank > 1 else 37)), window, twos, last(0, 1, 1)),
                spec((2, 3, *last(4, 4, 6)), twos, twos, zeros),
            ],
            edges=[
                *(
                    spec(image, window, stride, padding, ceil_mode=ceil, **given)
                    for padding in (zeros, last(1, 0, 1))
                    for ceil in (False, True)
                    for given in ({}, other)
                ),
                # Rounding up would add a window that holds nothing but padding.
                spec((1, 2, *last(3, 3, 5)), twos, twos, ones, ceil_mode=True),
                spec((1, 2, *last(3, 4, 4)), threes, ones, ones),
                spec(image, ones, threes, zeros),
                spec(image, image[2:], ones, zeros),
                spec((1, 1, *ones), ones, ones, zeros),
                spec((0, 2, *threes), twos, ones, zeros),
                spec((1, 37, *threes), twos, ones, zeros),
            ],
            long=[
                spec((1, 1, *last(1, 1, LONG)), last(1, 1, 3), twos, zeros).using(
                    ValuePlan("normal")
                ),
                spec((1, 2, *last(1, 1, LONG)), last(1, 1, LONG), ones, zeros).using(LONG_COLUMNS),
            ],
            vast=[
                spec((VAST, 1, *last(1, 1, 2)), last(1, 1, 2), ones, zeros).using(forward("normal"))
            ],
            edge_plans=_EDGE_PLANS,
        )

    return family


def _max_pool(
    x: Any,
    *,
    window: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool = False,
) -> Any:
    pooling = Pooling(x.shape, window, stride, padding, dilation, ceil_mode)
    return pooling.windows(x, -np.inf, -np.inf).max(-1)


def _avg_pool(
    x: Any,
    *,
    window: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool = False,
    count_padding: bool = True,
) -> Any:
    """What `ceil_mode` lets a window reach beyond the padding is never counted."""
    pooling = Pooling(x.shape, window, stride, padding, [1] * len(window), ceil_mode)
    return pooling.average(x, count_padding)


for _rank in (1, 2, 3):
    _zeros, _ones = (0,) * _rank, (1,) * _rank
    operator(_sliding(_rank, dilation=_ones), name=f"max_pool{_rank}d")(
        partial(_max_pool, padding=_zeros, dilation=_ones)
    )
    operator(_sliding(_rank, count_padding=True), name=f"avg_pool{_rank}d")(
        partial(_avg_pool, padding=_zeros)
    )


def bins(dtype: DType) -> CaseSet:
    def spec(shape: Shape, *size: int) -> CallSpec:
        return CallSpec((planes(shape),), {"size": size})

    sizes = [(1, 1), (5, 7), (5, 1), (2, 3), (3, 2), (7, 9)]
    return CaseSet(
        plans=_PLANS,
        typical=[spec((2, 4, 7, 10), 3, 4), spec((2, 3, 4, 6), 2, 2)],
        edges=[
            *(spec((2, 2, 5, 7), *size) for size in sizes),
            spec((2, 2, 5, 7), 1, 1).using(ValuePlan("tied")),
            spec((1, 1, 1, 1), 2, 3),
            spec((0, 2, 3, 3), 2, 2),
            spec((1, 37, 3, 3), 2, 2),
        ],
        long=[
            spec((1, 2, 61, 67), 1, 1).using(LONG_COLUMNS),
            spec((1, 1, 2, LONG), 1, 2).using(LONG_COLUMNS),
            spec((1, 1, 1, LONG), 1, 1031).using(ValuePlan("normal")),
        ],
        vast=[spec((VAST, 1, 1, 2), 1, 1).using(forward("normal"))],
        edge_plans=_EDGE_PLANS,
    )


def _binned(x: Any, size: Shape, fill: float) -> tuple[Any, Any]:
    """Give each bin's elements along two last axes, filled up to one length, and their count."""

    def cut(length: int, count: int) -> tuple[Any, Any]:
        number = np.arange(count)[:, None]
        start, stop = number * length // count, -(-(number + 1) * length // count)
        places = start + np.arange(np.max(stop - start))
        return np.minimum(places, length - 1), places < stop

    (rows, in_rows), (columns, in_columns) = map(cut, x.shape[2:], size)
    inside = in_rows[:, None, :, None] & in_columns[:, None, :]
    elements = x[:, :, rows[:, None, :, None], columns[:, None, :]]
    return np.where(inside, elements, fill), inside.sum((-2, -1))


@operator(bins)
def adaptive_avg_pool2d(x: Any, *, size: Shape) -> Any:
    elements, counts = _binned(x, size, 0)
    return elements.sum((-2, -1)) / counts


@operator(bins)
def adaptive_max_pool2d(x: Any, *, size: Shape) -> Any:
    return _binned(x, size, -np.inf)[0].max((-2, -1))


def _resizing(switch: str, plans: Sequence[ValuePlan]) -> Family:
    def spec(shape: Shape, size: Shape, on: bool = False) -> CallSpec:
        return CallSpec((planes(shape),), {"size": size, switch: on})

    def family(dtype: DType) -> CaseSet:
        # No sample falls between two pixels unless its position is exact in floating point.
        sizes = [(5, 7), (10, 14), (3, 4), (1, 1), (8, 3), (5, 16)]
        return CaseSet(
            plans=plans,
            typical=[spec((2, 4, 3, 5), (7, 8)), spec((2, 3, 5, 7), (4, 9), True)],
            edges=[
                *(spec((1, 2, 5, 7), size, on) for size in sizes for on in (False, True)),
                *(spec((2, 1, 1, 1), (2, 3), on) for on in (False, True)),
                spec((1, 2, 8, 4), (4, 2)),
                spec((0, 2, 3, 3), (4, 4)),
                spec((1, 37, 2, 2), (4, 4)),
            ],
            long=[
                spec((1, 1, 1, LONG), (1, 2 * LONG)).using(ValuePlan("normal")),
                spec((1, 2, 1, 1), (53, 59)).using(LONG_COLUMNS),
            ],
            vast=[spec((VAST, 1, 1, 1), (1, 1)).using(forward("normal"))],
        )

    return family


@operator(_resizing("centred", MOVED), signed_zeros=True)
def interpolate_nearest(x: Any, *, size: Shape, centred: bool = False) -> Any:
    """Pixel i copies pixel floor(i * scale), or floor((i + 1/2) * scale) if `centred`."""
    for axis, count in enumerate(size, 2):
        x = np.take(x, (2 * np.arange(count) + centred) * x.shape[axis] // (2 * count), axis)
    return x


def _resample(x: Any, count: int, corners: bool, reach: int, kernel: Callable[[Any], Any]) -> Any:
    """Resize the last axis. Beyond its ends the outermost pixels repeat."""
    length, steps = x.shape[-1], np.arange(count)[:, None]

    def positions(one: Any) -> Any:
        if corners:
            return one * (length - 1) / max(count - 1, 1) * steps
        return one * length / count * (steps + 0.5) - 0.5

    # A kernel rounds the positions too, and may then read the pixel on the other side.
    taps = np.rint(positions(1.0)).astype(int) + np.arange(-reach, reach + 1)
    weights = kernel(np.abs(positions(np.ones_like(x, shape=())) - taps)) + absent(x)
    return np.sum(np.take(x, np.clip(taps, 0, length - 1), -1) * weights, -1)


def _interpolate(x: Any, size: Shape, *method: Any) -> Any:
    for count in reversed(size):
        x = np.moveaxis(_resample(x, count, *method), -1, 2)
    return x


def triangle(distance: Any) -> Any:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Any, a: float = -0.75) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


BLENDED = each("normal", "varied, offset, huge, small, constant")
_BLENDING = _resizing("align_corners", BLENDED)


@operator(_BLENDING)
def interpolate_bilinear(x: Any, *, size: Shape, align_corners: bool = False) -> Any:
    return _interpolate(x, size, align_corners, 1, triangle)


def _blending(rank: int) -> Family:
    def spec(shape: Shape, size: Shape, align_corners: bool) -> CallSpec:
        image = planes((*shape[:2], *shape[-rank:]))
        return CallSpec((image,), {"size": size[-rank:], "align_corners": align_corners})

    return in_every_dtype(
        BLENDED,
        spec((2, 5, 2, 3, 5), (3, 4, 8), False),
        spec((1, 2, 3, 5, 7), (4, 2, 9), True),
        spec((1, 2, 5, 1, 7), (2, 3, 4), False),
        long=spec((1, 1, 1, 1, LONG), (1, 1, 2 * LONG), False).using(ValuePlan("normal")),
    )


operator(_blending(1), name="interpolate_linear")(interpolate_bilinear)
operator(_blending(3), name="interpolate_trilinear")(interpolate_bilinear)


@operator(_BLENDING)
def interpolate_bicubic(x: Any, *, size: Shape, align_corners: bool = False) -> Any:
    """By Keys' kernel with a = -0.75."""
    return _interpolate(x, size, align_corners, 2, _cubic)
