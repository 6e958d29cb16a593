from typing import Any

import jax
import numpy as np
from jax import Array, lax

from opvet.backends.modes import NotRun


def _max_pool(
    x: Array, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Array:
    if ceil_mode:
        raise NotRun("JAX's windows have no ceil_mode")
    widths = [(width, width) for width in (0, 0, *padding)]
    window, stride, dilation = ((1, 1, *each) for each in (window, stride, dilation))
    lowest = np.array(-np.inf, x.dtype)
    out: Array = lax.reduce_window(x, lowest, lax.max, window, stride, widths, None, dilation)
    return out


max_pool1d = max_pool2d = max_pool3d = _max_pool


def _resize(x: Array, size: Any, method: str, centred: bool) -> Array:
    if not centred:
        raise NotRun("JAX resizes only by the centres of pixels")
    out: Array = jax.image.resize(x, (*x.shape[:2], *size), method, antialias=False)
    return out


def interpolate_nearest(x: Array, size: Any, centred: bool) -> Array:
    return _resize(x, size, "nearest", centred)


def interpolate_bilinear(x: Array, size: Any, align_corners: bool) -> Array:
    return _resize(x, size, "linear", not align_corners)


interpolate_linear = interpolate_trilinear = interpolate_bilinear


def interpolate_bicubic(x: Array, size: Any, align_corners: bool) -> Array:
    return _resize(x, size, "cubic-pytorch", not align_corners)
