"""The groups of elements over which errors are added up: the whole, slices, rows and tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opvet.dtypes import Array

_TILE = 16
_FEWEST = 8
"""A smaller pool tells little that its elements do not."""


@dataclass(frozen=True)
class Pooling:
    """Cuts a tensor into boxes."""

    shape: tuple[int, ...]
    box: tuple[int, ...]

    def norms(self, squares: Array) -> Array:
        """Each box's norm. `squares` may have leading axes beyond the tensor's."""
        axes = list(enumerate(zip(self.shape, self.box, strict=True), -len(self.shape)))
        if whole := tuple(axis for axis, (size, step) in axes if 1 < size <= step):
            squares = squares.sum(whole, keepdims=True)
        for axis, (size, step) in axes:
            if 1 < step < size:
                squares = np.add.reduceat(squares, np.arange(0, size, step), axis)
        return np.asarray(np.sqrt(squares))

    def region(self, index: tuple[int, ...]) -> tuple[slice, ...]:
        parts = zip(index, self.box, self.shape, strict=True)
        return tuple(slice(i * step, min((i + 1) * step, size)) for i, step, size in parts)


def parts_of(shape: tuple[int, ...]) -> Iterator[Pooling]:
    """The poolings between the whole tensor and its single elements."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]

    def box(sizes: dict[int, int], rest: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(min(sizes.get(axis, size), shape[axis]) for axis, size in enumerate(rest))

    ones = (1,) * len(shape)
    slices = [box({axis: 1}, shape) for axis in axes]
    rows = box({axis: shape[axis] for axis in axes[-1:]}, ones)
    tiles = box(dict.fromkeys(axes[-2:], _TILE), ones)
    for each in dict.fromkeys([*slices, rows, tiles]):
        if each != shape and np.prod(each) >= _FEWEST:
            yield Pooling(shape, each)


def mean_square(squares: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(squares.mean(axes, keepdims=True))


def _by_line(squares: Array) -> list[Array]:
    return [mean_square(squares, (axis,)) for axis, size in enumerate(squares.shape) if size > 1]


def least_mean_square(squares: Array) -> Array:
    """For each element, that of the quietest line through it, so that no small row hides."""
    lines = _by_line(squares)
    if len(lines) != 1:
        return np.asarray(reduce(np.minimum, lines) if lines else 0.0)
    # A vector has only the one line, so take the quieter side of each element.
    flat = np.pad(squares.ravel(), _TILE, "reflect")
    means = sliding_window_view(flat, _TILE + 1).mean(-1)
    return np.asarray(np.minimum(means[:-_TILE], means[_TILE:])).reshape(squares.shape)


def most_mean_square(squares: Array) -> Array:
    """For each element, that of the loudest line through it, or of the whole."""
    return np.asarray(reduce(np.maximum, _by_line(squares), np.asarray(squares.mean())))
