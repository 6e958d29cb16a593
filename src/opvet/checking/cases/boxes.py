"""Rectangular parts of a tensor."""

import math
from collections.abc import Iterator

import numpy as np

from opvet.dtypes import Array
from opvet.inputs.axes import Shape

Box = tuple[slice, ...]
"""A start and a stop on every axis."""


def view(values: Array, box: Box) -> Array:
    """Plain indexing would give a scalar where there are no axes."""
    return values[box] if box else values


def shape_of(box: Box) -> Shape:
    return tuple(each.stop - each.start for each in box)


def relative(box: Box, outer: Box) -> Box:
    """The same elements, counted from the corner of a box that holds them."""
    pairs = zip(box, outer, strict=True)
    return tuple(slice(each.start - start.start, each.stop - start.start) for each, start in pairs)


def common(first: Box, second: Box) -> Box:
    pairs = zip(first, second, strict=True)
    return tuple(slice(s := max(a.start, b.start), max(min(a.stop, b.stop), s)) for a, b in pairs)


def blocks(shape: Shape, most: int) -> Iterator[Box]:
    """Cover a tensor in order with boxes of at most so many elements, as contiguous as can be."""
    if math.prod(shape) <= most:
        yield tuple(slice(0, size) for size in shape)
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    rest = [slice(0, size) for size in shape[axis + 1 :]]
    for index in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            stop = min(start + step, shape[axis])
            yield (*(slice(i, i + 1) for i in index), slice(start, stop), *rest)
