"""Convolutions."""

from typing import Any

from torch import Tensor
from torch.nn import functional


def conv2d(
    x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    return functional.conv2d(x, weight, None, stride, padding, dilation, groups)


def conv1d(
    x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    return functional.conv1d(x, weight, None, stride, padding, dilation, groups)


def conv3d(
    x: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    return functional.conv3d(x, weight, None, stride, padding, dilation, groups)


def conv_transpose1d(
    x: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: int,
) -> Tensor:
    return functional.conv_transpose1d(
        x, weight, None, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    output_padding: Any,
    dilation: Any,
    groups: int,
) -> Tensor:
    return functional.conv_transpose2d(
        x, weight, None, stride, padding, output_padding, groups, dilation
    )
