"""Pooling over the axes after the batch and the channels. Attributes hold one number an axis."""

from functools import partial
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.recipes import LONG, LONG_COLUMNS, SPOILED_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import Family, Form, Recipe, Samples, Shape, Slot, named
from opvet.ops.operator import operator
from opvet.oracle.windows import Pooling

_RECIPES = [
    *each("normal", "negative, varied, huge, tiny, offset, large negative", "tied"),
    forward("spoiled rows"),
    forward("masked"),
    SPOILED_UPSTREAM,
]
# Padding that is taken for zero wins only among negative values.
_EDGE_RECIPES = each("normal", "negative")


def planes(shape: Shape) -> Slot:
    """A batch of images, in which each channel's plane is a row of values and keeps its size."""
    return named(shape, "batch c" + " _" * (len(shape) - 2), along=tuple(range(2, len(shape))))


def _sliding(rank: int, **usual: Any) -> Family:
    def last(*sizes: int) -> Shape:
        return sizes[-rank:]

    ones, zeros = (1,) * rank, (0,) * rank

    def form(shape: Shape, window: Shape, stride: Shape, padding: Shape, **given: Any) -> Form:
        geometry = {"window": window, "stride": stride, "padding": padding, "ceil_mode": False}
        return Form((planes(shape),), geometry | usual | given)

    def family(dtype: DType) -> Samples:
        image, window, stride = (2, 2, *last(4, 7, 8)), last(2, 2, 3), last(1, 3, 2)
        twos, threes = (2,) * rank, (3,) * rank
        other = {"dilation": last(2, 1, 2)} if "dilation" in usual else {"count_padding": False}
        return Samples(
            recipes=_RECIPES,
            typical=[
                form((2, 4, *last(3, 5, 7 if rank > 1 else 37)), window, twos, last(0, 1, 1)),
                form((2, 3, *last(4, 4, 6)), twos, twos, zeros),
            ],
            edges=[
                *(
                    form(image, window, stride, padding, ceil_mode=ceil, **given)
                    for padding in (zeros, last(1, 0, 1))
                    for ceil in (False, True)
                    for given in ({}, other)
                ),
                # Rounding up would add a window that holds nothing but padding.
                form((1, 2, *last(3, 3, 5)), twos, twos, ones, ceil_mode=True),
                form((1, 2, *last(3, 4, 4)), threes, ones, ones),
                form(image, ones, threes, zeros),
                form(image, image[2:], ones, zeros),
                form((1, 1, *ones), ones, ones, zeros),
                form((0, 2, *threes), twos, ones, zeros),
                form((1, 37, *threes), twos, ones, zeros),
            ],
            long=[
                form((1, 1, *last(1, 1, LONG)), last(1, 1, 3), twos, zeros).using(Recipe("normal")),
                form((1, 2, *last(1, 1, LONG)), last(1, 1, LONG), ones, zeros).using(LONG_COLUMNS),
            ],
            vast=[
                form((VAST, 1, *last(1, 1, 2)), last(1, 1, 2), ones, zeros).using(forward("normal"))
            ],
            edge_recipes=_EDGE_RECIPES,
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


def bins(dtype: DType) -> Samples:
    def form(shape: Shape, *size: int) -> Form:
        return Form((planes(shape),), {"size": size})

    sizes = [(1, 1), (5, 7), (5, 1), (2, 3), (3, 2), (7, 9)]
    return Samples(
        recipes=_RECIPES,
        typical=[form((2, 4, 7, 10), 3, 4), form((2, 3, 4, 6), 2, 2)],
        edges=[
            *(form((2, 2, 5, 7), *size) for size in sizes),
            form((2, 2, 5, 7), 1, 1).using(Recipe("tied")),
            form((1, 1, 1, 1), 2, 3),
            form((0, 2, 3, 3), 2, 2),
            form((1, 37, 3, 3), 2, 2),
        ],
        long=[
            form((1, 2, 61, 67), 1, 1).using(LONG_COLUMNS),
            form((1, 1, 2, LONG), 1, 2).using(LONG_COLUMNS),
            form((1, 1, 1, LONG), 1, 1031).using(Recipe("normal")),
        ],
        vast=[form((VAST, 1, 1, 2), 1, 1).using(forward("normal"))],
        edge_recipes=_EDGE_RECIPES,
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
