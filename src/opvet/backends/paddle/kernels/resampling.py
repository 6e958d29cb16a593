from collections.abc import Callable
from typing import Any

from paddle import Tensor
from paddle.nn import functional

from opvet.backends import modes


def _windows(x: Tensor, window: Any, stride: Any, padding: Any, ceil_mode: bool) -> list[Any]:
    for size, width, step, margin in zip(x.shape[2:], window, stride, padding, strict=True):
        last = -((width - size - 2 * margin) // step) * step
        if ceil_mode and last >= size + margin:
            raise modes.NotRun("Paddle's ceil_mode keeps a window that starts in the padding")
    return [list(window), list(stride), list(padding)]


def _max_pool(function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(
        x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
    ) -> Any:
        if set(dilation) != {1}:
            raise modes.NotRun("Paddle's pooling has no dilation")
        return function(x, *_windows(x, window, stride, padding, ceil_mode), ceil_mode=ceil_mode)

    return kernel


def _avg_pool(function: Callable[..., Any]) -> Callable[..., Any]:
    def kernel(
        x: Tensor, window: Any, stride: Any, padding: Any, ceil_mode: bool, count_padding: bool
    ) -> Any:
        sizes = _windows(x, window, stride, padding, ceil_mode)
        return function(x, *sizes, ceil_mode=ceil_mode, exclusive=not count_padding)

    return kernel


max_pool1d, avg_pool1d = _max_pool(functional.max_pool1d), _avg_pool(functional.avg_pool1d)
max_pool2d, avg_pool2d = _max_pool(functional.max_pool2d), _avg_pool(functional.avg_pool2d)
max_pool3d, avg_pool3d = _max_pool(functional.max_pool3d), _avg_pool(functional.avg_pool3d)


def adaptive_avg_pool2d(x: Tensor, size: Any) -> Tensor:
    return functional.adaptive_avg_pool2d(x, list(size))


def adaptive_max_pool2d(x: Tensor, size: Any) -> Tensor:
    return functional.adaptive_max_pool2d(x, list(size))


def interpolate_nearest(x: Tensor, size: Any, centred: bool) -> Tensor:
    if centred:
        raise modes.NotRun("Paddle's nearest neighbour is never taken from the pixels' centres")
    return functional.interpolate(x, list(size), mode="nearest")


def interpolate_bilinear(x: Tensor, size: Any, align_corners: bool) -> Tensor:
    return functional.interpolate(x, list(size), mode="bilinear", align_corners=align_corners)


def interpolate_bicubic(x: Tensor, size: Any, align_corners: bool) -> Tensor:
    return functional.interpolate(x, list(size), mode="bicubic", align_corners=align_corners)


def interpolate_linear(x: Tensor, size: Any, align_corners: bool) -> Tensor:
    return functional.interpolate(x, list(size), None, "linear", align_corners, data_format="NCW")


def interpolate_trilinear(x: Tensor, size: Any, align_corners: bool) -> Tensor:
    return functional.interpolate(x, list(size), mode="trilinear", align_corners=align_corners)
