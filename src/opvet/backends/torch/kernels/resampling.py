from typing import Any

from torch import Tensor
from torch.nn import functional


def max_pool1d(
    x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Tensor:
    return functional.max_pool1d(x, window, stride, padding, dilation, ceil_mode)


def max_pool2d(
    x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Tensor:
    return functional.max_pool2d(x, window, stride, padding, dilation, ceil_mode)


def max_pool3d(
    x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Tensor:
    return functional.max_pool3d(x, window, stride, padding, dilation, ceil_mode)


def avg_pool1d(
    x: Tensor, window: Any, stride: Any, padding: Any, ceil_mode: bool, count_padding: bool
) -> Tensor:
    return functional.avg_pool1d(x, window, stride, padding, ceil_mode, count_padding)


def avg_pool2d(
    x: Tensor, window: Any, stride: Any, padding: Any, ceil_mode: bool, count_padding: bool
) -> Tensor:
    return functional.avg_pool2d(x, window, stride, padding, ceil_mode, count_padding)


def avg_pool3d(
    x: Tensor, window: Any, stride: Any, padding: Any, ceil_mode: bool, count_padding: bool
) -> Tensor:
    return functional.avg_pool3d(x, window, stride, padding, ceil_mode, count_padding)


def adaptive_avg_pool2d(x: Tensor, size: Any) -> Tensor:
    return functional.adaptive_avg_pool2d(x, size)


def adaptive_max_pool2d(x: Tensor, size: Any) -> Tensor:
    return functional.adaptive_max_pool2d(x, size)


def interpolate_nearest(x: Tensor, size: Any, centred: bool) -> Tensor:
    return functional.interpolate(x, size, mode="nearest-exact" if centred else "nearest")


def interpolate_bilinear(x: Tensor, size: Any, align_corners: bool) -> Tensor:
    return functional.interpolate(x, size, mode="bilinear", align_corners=align_corners)


def interpolate_bicubic(x: Tensor, size: Any, align_corners: bool) -> Tensor:
    return functional.interpolate(x, size, mode="bicubic", align_corners=align_corners)


def interpolate_linear(x: Tensor, size: Any, align_corners: bool) -> Tensor:
    return functional.interpolate(x, size, mode="linear", align_corners=align_corners)


def interpolate_trilinear(x: Tensor, size: Any, align_corners: bool) -> Tensor:
    return functional.interpolate(x, size, mode="trilinear", align_corners=align_corners)
