from typing import Any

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


conv1d = conv2d = conv3d = depthwise_conv2d = _conv
conv_transpose1d = conv_transpose2d = conv_transpose3d = _conv_transpose
