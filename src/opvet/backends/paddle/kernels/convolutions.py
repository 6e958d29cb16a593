from collections.abc import Callable
from typing import Any

from paddle import Tensor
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
