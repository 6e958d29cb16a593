"""Convolution and pooling in any number of dimensions, for plain and traced arrays alike."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opvet.oracle import winograd
from opvet.oracle.conventions import absent

Sizes = Sequence[int]

_WIDE = 125
"""A window of more elements is beyond Winograd's algorithm."""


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


def _correlate(x: Any, weight: Any, stride: Sizes, dilation: Sizes, groups: int) -> Any:
    multiply = functools.partial(_multiply, stride=stride, dilation=dilation, groups=groups)
    out = multiply(x, weight)
    if winograd.applies(x, weight, stride, dilation):
        return winograd.through_tiles(out, x, weight, multiply)
    return out


def convolve(
    x: Any, weight: Any, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Any:
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=absent(x))
    return _correlate(padded, weight, stride, dilation, groups)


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
    _, filters, *window = weight.shape
    batch, _, *size = x.shape
    if math.prod(window) > _WIDE and 0 < filters * math.prod(size) < batch * math.prod(window) / 4:
        # The two may change places, and sliding the smaller one unfolds far less.
        x, weight = np.swapaxes(weight, 0, 1), np.swapaxes(x, 0, 1)
        out = _multiply(
            *_spread(x, weight, dilation, padding, stride, groups, output_padding), stride, groups
        )
        out = np.swapaxes(out.reshape(filters, groups, batch, *out.shape[2:]), 0, 2)
        return out.reshape(batch, groups * filters, *out.shape[3:])
    return _correlate(
        *_spread(x, weight, stride, padding, dilation, groups, output_padding), dilation, groups
    )


def _spread(
    x: Any,
    weight: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes,
) -> tuple[Any, Any, Sizes]:
    """The input, filters and stride of the plain convolution that a transposed one equals."""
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
    return spread, mirrored, [1] * len(window)


class Pooling:
    """The windows of a pooling over the last axes of a shape."""

    def __init__(
        self,
        shape: Sizes,
        window: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        ceil: bool,
    ) -> None:
        self._geometry = window, stride, dilation
        leading = [(0, 0)] * (len(shape) - len(window))
        self._padding = leading + [(pad, pad) for pad in padding]
        self._overhang = list(leading)
        for size, pad, width, step, gap in zip(
            shape[len(leading) :], padding, *self._geometry, strict=True
        ):
            room = size + 2 * pad - gap * (width - 1) - 1
            # With `ceil`, a last window counts if it starts before the padding.
            further = ceil and math.ceil(room / step) * step < size + pad
            self._overhang.append((0, -room % step if further else 0))

    def windows(self, x: Any, fill: Any, beyond: Any) -> Any:
        """List each window's elements along a last axis."""
        padded = np.pad(x, self._padding, constant_values=fill)
        out = windows(np.pad(padded, self._overhang, constant_values=beyond), *self._geometry)
        window = self._geometry[0]
        return out.reshape(*out.shape[: -len(window)], math.prod(window))

    def average(self, x: Any, count_padding: bool, divisor: int | None = None) -> Any:
        counts = self.windows(np.ones(x.shape, int), int(count_padding), 0).sum(-1)
        return self.windows(x, 0, 0).sum(-1) / (divisor or counts)
