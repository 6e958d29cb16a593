from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional

grid_sample, channel_shuffle = functional.grid_sample, functional.channel_shuffle


def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    return functional.pixel_shuffle(x, factor)


def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    return functional.pixel_unshuffle(x, factor)


def temporal_shift(x: Tensor, frames: int, share: float) -> Tensor:
    return functional.temporal_shift(x, frames, share)


def unfold(x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any) -> Tensor:
    return functional.unfold(x, list(window), list(stride), list(padding), list(dilation))


def roi_align(
    x: Tensor, boxes: Tensor, size: Any, scale: float, samples: int, aligned: bool
) -> Any:
    counts = paddle.full(boxes.shape[:1], boxes.shape[1], "int32")
    out = paddle.vision.ops.roi_align(x, boxes.flatten(0, 1), counts, size, scale, samples, aligned)
    return out.reshape([*boxes.shape[:2], x.shape[1], *size])
