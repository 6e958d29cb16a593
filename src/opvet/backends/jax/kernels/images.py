"""Convolution, pooling and resizing."""

from typing import Any

import jax
import numpy as np
from jax import Array, lax

from opvet.backends.modes import NotRun


def _conv(x: Array, weight: Array, stride: Any, padding: Any, dilation: Any, groups: int) -> Array:
    widths = [(width, width) for width in padding]
    return lax.conv_general_dilated(x, weight, stride, widths, None, dilation, None, groups)


def _conv_transpose(
    x: Array,
    weight: Array,
    stride: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: int,
) -> Array:
    if groups > 1:
        raise NotRun("JAX's transposed convolution has no groups")
    # JAX counts the padding that is added, and the catalogue what is taken off the full result.
    reach = [gap * (size - 1) for gap, size in zip(dilation, weight.shape[2:], strict=True)]
    widths = [(r - p, r - p + o) for r, p, o in zip(reach, padding, output_padding, strict=True)]
    axes = lax.conv_dimension_numbers(x.shape, weight.shape, None)
    return lax.conv_transpose(x, weight, stride, widths, dilation, axes, transpose_kernel=True)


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


conv1d = conv2d = conv3d = _conv
conv_transpose1d = conv_transpose2d = _conv_transpose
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


def interpolate_bicubic(x: Array, size: Any, align_corners: bool) -> Array:
    return _resize(x, size, "cubic-pytorch", not align_corners)
