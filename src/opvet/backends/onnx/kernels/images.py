from typing import Any

import numpy as np

from opvet.backends.onnx.graph import Value, op


def grid_sample(x: Value, grid: Value, mode: str, padding_mode: str, align_corners: bool) -> Any:
    mode = mode.removeprefix("bi")
    return op.GridSample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


def pixel_shuffle(x: Value, factor: int) -> Any:
    return op.DepthToSpace(x, blocksize=factor, mode="CRD")


def roi_align(x: Value, boxes: Value, size: Any, scale: float, samples: int, aligned: bool) -> Any:
    out = op.RoiAlign(
        x,
        op.Reshape(boxes, [-1, 4]),
        np.arange(boxes.shape[0]).repeat(boxes.shape[1]),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=size[0],
        output_width=size[1],
        sampling_ratio=samples,
        spatial_scale=scale,
    )
    return op.Reshape(out, [*boxes.shape[:2], x.shape[1], *size])
