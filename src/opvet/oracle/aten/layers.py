"""PyTorch's convolution and pooling."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.oracle.aten.table import rule
from opvet.oracle.windows import convolve, convolve_transposed, windows


def _per_axis(given: Sequence[int] | int, rank: int) -> list[int]:
    return [int(size) for size in np.broadcast_to(given, rank)]


@rule("convolution")
def _convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    rank = x.ndim - 2
    stride, padding, dilation, extra = (
        _per_axis(given, rank) for given in (stride, padding, dilation, output_padding)
    )
    if transposed:
        out = convolve_transposed(x, weight, stride, padding, dilation, groups, extra)
    else:
        out = convolve(x, weight, stride, padding, dilation, groups)
    return out if bias is None else out + bias.reshape(-1, *[1] * rank)


class _Pooling:
    def __init__(
        self, rank: int, x: Any, window: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
    ) -> None:
        self._geometry = [_per_axis(given, rank) for given in (window, stride or window, dilation)]
        self.padding = [(0, 0)] * (x.ndim - rank) + [(p, p) for p in _per_axis(padding, rank)]
        self._overhang = [(0, 0)] * (x.ndim - rank)
        for size, (pad, _), width, step, gap in zip(
            x.shape[-rank:], self.padding[-rank:], *self._geometry, strict=True
        ):
            room = size + 2 * pad - gap * (width - 1) - 1
            # With `ceil`, a last window counts if it starts before the padding.
            further = ceil and math.ceil(room / step) * step < size + pad
            self._overhang.append((0, -room % step if further else 0))

    def windows(self, x: Any, fill: Any, beyond: Any) -> Any:
        """List each window's elements along a last axis."""
        padded = np.pad(x, self.padding, constant_values=fill)
        out = windows(np.pad(padded, self._overhang, constant_values=beyond), *self._geometry)
        window = self._geometry[0]
        return out.reshape(*out.shape[: -len(window)], math.prod(window))


def _average_pool(
    rank: int,
    x: Any,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    pooling = _Pooling(rank, x, window, stride, padding, 1, ceil_mode)
    counts = pooling.windows(np.ones(x.shape, int), int(count_include_pad), 0).sum(-1)
    return pooling.windows(x, 0, 0).sum(-1) / (divisor or counts)


def _max_pool(
    rank: int,
    x: Any,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    pooling = _Pooling(rank, x, window, stride, padding, dilation, ceil_mode)
    candidates = pooling.windows(x, -np.inf, -np.inf)
    plane = np.arange(math.prod(x.shape[-rank:])).reshape(x.shape[-rank:])
    places = pooling.windows(np.broadcast_to(plane, x.shape), 0, 0)
    best = np.argmax(candidates, -1, keepdims=True)
    return candidates.max(-1), np.take_along_axis(places, best, -1)


for _rank in (2, 3):
    rule(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
