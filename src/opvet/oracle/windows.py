"""Convolution in any number of dimensions, in NumPy, for plain and traced arrays alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opvet.oracle.conventions import absent

Sizes = Sequence[int]


def windows(x: Any, window: Sizes, stride: Sizes, dilation: Sizes) -> Any:
    """Slide over the last axes. They become the window's positions, and then its own axes."""
    rank = len(window)
    span = tuple(d * (size - 1) + 1 for d, size in zip(dilation, window, strict=True))
    # NumPy makes a plain array of whatever this function is given, so give it positions.
    places: Any = sliding_window_view(
        np.arange(x.size).reshape(x.shape), span, tuple(range(-rank, 0))
    )
    return np.take(x, places[(..., *(slice(None, None, step) for step in (*stride, *dilation)))])


def _multiply(x: Any, weight: Any, stride: Sizes, dilation: Sizes, groups: int) -> Any:
    filters, channels, *window = weight.shape
    rank, depth = len(window), channels * math.prod(window)
    patches = windows(x, window, stride, dilation)
    batch, size = x.shape[0], patches.shape[2 : 2 + rank]
    columns = np.moveaxis(patches, range(2, 2 + rank), range(-rank, 0))
    columns = columns.reshape(batch, groups, depth, math.prod(size))
    return (weight.reshape(groups, filters // groups, depth) @ columns).reshape(
        batch, filters, *size
    )


def convolve(
    x: Any, weight: Any, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Any:
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=absent(x))
    return _multiply(padded, weight, stride, dilation, groups)


def convolve_transposed(
    x: Any,
    weight: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes,
) -> Any:
    """Spread the input out by the stride, and convolve it with the mirrored filters."""
    channels, filters, *window = weight.shape
    reach = [d * (size - 1) for d, size in zip(dilation, window, strict=True)]
    axes = list(zip(x.shape[2:], stride, reach, output_padding, strict=True))
    shape = [(n - 1) * step + 1 + 2 * edge + extra for n, step, edge, extra in axes]
    spread: Any = np.full_like(x, absent(x), shape=(*x.shape[:2], *shape))
    spread[(..., *(slice(edge, edge + (n - 1) * step + 1, step) for n, step, edge, _ in axes))] = x
    spread = spread[(..., *(slice(p, n - p) for p, n in zip(padding, shape, strict=True)))]
    mirrored = np.flip(weight, tuple(range(2, weight.ndim)))
    mirrored = np.swapaxes(mirrored.reshape(groups, channels // groups, filters, *window), 1, 2)
    mirrored = mirrored.reshape(groups * filters, channels // groups, *window)
    return _multiply(spread, mirrored, [1] * len(window), dilation, groups)
