from typing import Any

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import (
    Kernel,
    sliding,
    without_nan,
)


def _max_pool(x: Value, window: Any, ceil_mode: bool, **geometry: Any) -> Any:
    return op.MaxPool(x, kernel_shape=window, ceil_mode=ceil_mode, **sliding(**geometry))


def _avg_pool(x: Value, window: Any, ceil_mode: bool, count_padding: bool, **geometry: Any) -> Any:
    options = {"ceil_mode": ceil_mode, "count_include_pad": count_padding}
    return op.AveragePool(x, kernel_shape=window, **options, **sliding(**geometry))


max_pool1d = max_pool2d = max_pool3d = without_nan("MaxPool", _max_pool)
avg_pool1d = avg_pool2d = avg_pool3d = _avg_pool


def _global(kind: str) -> Kernel:
    def pool(x: Value, size: Any) -> Any:
        if tuple(size) != (1, 1):
            raise NotRun("ONNX pools adaptively only to one pixel")
        return getattr(op, kind)(x)

    return pool


adaptive_avg_pool2d = _global("GlobalAveragePool")
adaptive_max_pool2d = without_nan("GlobalMaxPool", _global("GlobalMaxPool"))


def _resize(x: Value, size: Any, coordinates: str, **method: str) -> Any:
    sizes = [*x.shape[:2], *size]
    return op.Resize(x, None, None, sizes, coordinate_transformation_mode=coordinates, **method)


def interpolate_nearest(x: Value, size: Any, centred: bool) -> Any:
    if centred:
        return _resize(x, size, "half_pixel", nearest_mode="round_prefer_ceil")
    return _resize(x, size, "asymmetric", nearest_mode="floor")


def _blending(mode: str) -> Kernel:
    def interpolate(x: Value, size: Any, align_corners: bool) -> Any:
        if align_corners and 1 in size:
            raise NotRun("ONNX's align_corners divides by zero for an output of one pixel")
        return _resize(x, size, "align_corners" if align_corners else "half_pixel", mode=mode)

    return interpolate


interpolate_bilinear, interpolate_bicubic = map(_blending, ("linear", "cubic"))
interpolate_linear = interpolate_trilinear = interpolate_bilinear
