from collections.abc import Callable
from typing import Any

from paddle import Tensor, _C_ops
from paddle.nn import functional


def conv2d(
    x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    return functional.conv2d(x, weight, None, stride, list(padding), dilation, groups)


def _convolution(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def kernel(x: Tensor, weight: Tensor, groups: int, **sizes: Any) -> Tensor:
        return function(x, weight, groups=groups, **{k: list(v) for k, v in sizes.items()})

    return kernel


conv1d, conv3d = _convolution(functional.conv1d), _convolution(functional.conv3d)
conv_transpose1d = _convolution(functional.conv1d_transpose)
conv_transpose2d = _convolution(functional.conv2d_transpose)
conv_transpose3d = _convolution(functional.conv3d_transpose)


# Paddle's functions choose these kernels only on some devices.
def depthwise_conv2d(
    x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> Any:
    return _C_ops.depthwise_conv2d(x, weight, stride, padding, "EXPLICIT", groups, dilation, "NCHW")


def depthwise_conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: int,
) -> Any:
    return _C_ops.depthwise_conv2d_transpose(
        x, weight, stride, padding, output_padding, [], "EXPLICIT", groups, dilation, "NCHW"
    )
