"""Matrix products and convolution."""

from typing import Any

from opvet.dtypes import DType
from opvet.inputs.recipes import (
    LONG,
    LONG_COLUMNS,
    LONG_ROWS,
    MANY,
    SPOILED_UPSTREAM,
    VAST,
    each,
    forward,
)
from opvet.inputs.specs import Form, Recipe, Samples, Shape, Slot, aligned, named
from opvet.ops.operator import INEXACT, NUMBERS, operator
from opvet.oracle.windows import convolve

Pair = tuple[int, int]

PRODUCTS = [
    *each("normal", "varied", "whole", "offset, small, huge"),
    forward("spoiled", "tied"),
    forward("tied", "spoiled"),
    SPOILED_UPSTREAM,
]


def _product(left: Shape, right: Shape) -> Form:
    batches = aligned((*left[:-2], 1), (*right[:-2], 1)).slots

    def slot(shape: Shape, batch: Slot, names: str, along: int) -> Slot:
        core = named(shape[-2:], names if len(shape) > 1 else "k")
        return Slot(shape, batch.axes[:-1] + core.axes, (along if len(shape) > 1 else -1,))

    return Form((slot(left, batches[0], "m k", -1), slot(right, batches[1], "k n", -2)))


def matrices(dtype: DType) -> Samples:
    sizes = [(1, 1, 1), (4, 1, 5), (3, 2, 3), (4, 4, 4), (2, 0, 3), (0, 3, 2), (3, 2, 0)]
    sizes += [(32, 32, 32), (33, 65, 17), (131, 3, 5), (5, 3, 131)]
    others: list[tuple[Shape, Shape]] = [
        ((5,), (5,)),
        ((0,), (0,)),
        ((5,), (5, 3)),
        ((3, 5), (5,)),
        ((2, 3, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((1, 3, 4), (2, 4, 3)),
        ((2, 1, 3, 4), (3, 4, 2)),
        ((0, 3, 4), (4, 2)),
    ]
    return Samples(
        recipes=PRODUCTS,
        typical=[_product((9, 19), (19, 7)), _product((3, 5, 6), (3, 6, 4))],
        edges=[*(_product((m, k), (k, n)) for m, k, n in sizes), *(_product(*o) for o in others)],
        long=[
            _product((4, LONG), (LONG, 4)).using(LONG_ROWS),
            _product((MANY, 2), (2, 2)).using(LONG_COLUMNS),
            _product((2, 2), (2, MANY)).using(LONG_COLUMNS),
        ],
        vast=[
            _product((1, VAST), (VAST, 1)).using(Recipe("whole")),
            _product((VAST, 1, 2), (VAST, 2, 1)).using(forward("normal")),
        ],
    )


@operator(matrices, NUMBERS)
def matmul(x: Any, y: Any) -> Any:
    return x @ y


def convolution(
    image: Shape,
    filters: int,
    window: Pair,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Form:
    channel, filter_ = ("c", "k") if groups == 1 else ("_", "_")
    weight = (filters, image[1] // groups, *window)
    return Form(
        (named(image, f"batch {channel} h w"), named(weight, f"{filter_} {channel} _ _")),
        {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups},
    )


# Filters, window and groups for four channels: dense, grouped, depthwise, multiplied and 1x1.
_PATHS = [(3, (3, 3), 1), (4, (3, 3), 2), (4, (3, 3), 4), (8, (2, 2), 4), (4, (1, 1), 2)]


def images(dtype: DType) -> Samples:
    image = (2, 4, 7, 8)
    return Samples(
        recipes=PRODUCTS,
        typical=[
            convolution((2, 3, 6, 7), 4, (3, 2), padding=(1, 1)),
            convolution((2, 4, 5, 6), 6, (2, 3), stride=(2, 1), groups=2),
        ],
        edges=[
            *(convolution(image, 2, (2, 3), stride=pair) for pair in ((1, 2), (3, 1), (2, 2))),
            *(convolution(image, 2, (2, 3), padding=pair) for pair in ((0, 1), (2, 0), (3, 4))),
            *(convolution(image, 2, (2, 3), dilation=pair) for pair in ((1, 2), (3, 1), (2, 2))),
            # Each special path, with every attribute in use at once.
            *(
                convolution(image, filters, window, (2, 3), (1, 2), (2, 1), groups)
                for filters, window, groups in _PATHS
            ),
            convolution(image, 4, (3, 3), padding=(1, 1), groups=4),
            convolution(image, 8, (2, 2), groups=4),
            convolution(image, 3, (1, 1)),
            convolution(image, 3, (1, 1), stride=(2, 2), padding=(1, 0)),
            convolution((2, 2, 5, 5), 2, (3, 3)),
            convolution((1, 2, 3, 4), 2, (3, 4)),
            convolution((1, 1, 1, 1), 1, (1, 1)),
            # Padding the channels with zero weights lets NaN into the neighbouring windows.
            *(
                convolution((4, 3, 6, 7), 2, (3, 2), padding=(1, 1)).using(
                    forward(rows, "positive")
                )
                for rows in ("nan", "masked early, normal, normal, normal, normal")
            ),
            convolution((0, 2, 4, 4), 3, (2, 2)),
            convolution((1, 17, 3, 3), 33, (2, 2)),
            convolution((1, 16, 4, 4), 16, (3, 3), padding=(1, 1)),
        ],
        long=[
            convolution((1, 261, 3, 4), 2, (3, 3)).using(LONG_COLUMNS),
            convolution((3, 1, 7, 131), 1, (2, 2)).using(LONG_COLUMNS),
            convolution((1, 1, 3, 3), 1031, (2, 2)).using(LONG_COLUMNS),
        ],
        vast=[convolution((1, 1, 257, 257), 1, (1, 2)).using(forward("normal"))],
    )


@operator(images, INEXACT)
def conv2d(
    x: Any,
    weight: Any,
    *,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Any:
    return convolve(x, weight, stride, padding, dilation, groups)
