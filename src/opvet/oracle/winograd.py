"""What Winograd's algorithm adds to the error of a convolution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.oracle.core.ball import Ball
from opvet.oracle.core.properties import WINOGRAD
from opvet.oracle.frontends.numpy.traced import Traced

_REACH = 3
"""A tile has up to four results along an axis, so each mixes with inputs this much further out."""
_COST = 64
"""In unit roundoffs of the tile's sizes. The transforms of F(4x4, 3x3) magnify errors most."""
_WIDEST_WINDOW = 5


def applies(x: Any, weight: Any, stride: Sequence[int], dilation: Sequence[int]) -> bool:
    if not (isinstance(x, Traced) and isinstance(weight, Traced)):
        return False
    dense = {*stride, *dilation} == {1} and max(weight.shape[2:]) <= _WIDEST_WINDOW
    real = x.ball.value.dtype.kind == "f" and x.size and weight.size
    return WINOGRAD in x.ball.arithmetic.properties and bool(dense and real)


def _sizes(x: Any) -> Any:
    """Zeros whose radii are the sizes of x. A product of two has its terms' sizes as its radius,
    and so has its gradient."""
    ball = x.ball
    out = Ball(np.zeros_like(ball.value), ball.arithmetic, np.abs(ball.value).astype(float))
    return Traced(out.depends((ball, lambda gradient, _: gradient)))


def through_tiles(out: Any, padded: Any, weight: Any, multiply: Callable[[Any, Any], Any]) -> Any:
    """Let each result err in proportion to its whole tile, whose other products cancel only in
    exact arithmetic. For the same reason NaN and infinities may spread as NaN over the tile."""
    window = weight.shape[2:]
    level = np.mean(_sizes(weight), tuple(range(2, weight.ndim)), keepdims=True)
    wide = np.broadcast_to(level, (*weight.shape[:2], *(size + 2 * _REACH for size in window)))
    around = np.pad(_sizes(padded), [(0, 0), (0, 0), *[(_REACH, _REACH)] * len(window)])
    error = multiply(around, wide) * (_COST * out.ball.arithmetic.working.unit)
    return np.where(np.isnan(out.ball.value), out, out + error)
