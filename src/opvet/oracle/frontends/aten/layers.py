"""PyTorch's convolution and pooling."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.oracle.frontends.aten.table import rule
from opvet.oracle.windows import Pooling, convolve, convolve_transposed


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


def _pooling(
    rank: int, x: Any, window: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> Pooling:
    given = (window, stride or window, padding, dilation)
    window, stride, padding, dilation = (_per_axis(each, rank) for each in given)
    return Pooling(x.shape, window, stride, padding, dilation, ceil)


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
    pooling = _pooling(rank, x, window, stride, padding, 1, ceil_mode)
    return pooling.average(x, count_include_pad, divisor)


def _max_pool(
    rank: int,
    x: Any,
    window: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    pooling = _pooling(rank, x, window, stride, padding, dilation, ceil_mode)
    candidates = pooling.windows(x, -np.inf, -np.inf)
    plane = np.arange(math.prod(x.shape[-rank:])).reshape(x.shape[-rank:])
    places = pooling.windows(np.broadcast_to(plane, x.shape), 0, 0)
    best = np.argmax(candidates, -1, keepdims=True)
    return candidates.max(-1), np.take_along_axis(places, best, -1)


for _rank in (2, 3):
    rule(f"avg_pool{_rank}d")(functools.partial(_average_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
