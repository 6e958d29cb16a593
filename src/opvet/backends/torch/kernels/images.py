from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

grid_sample = functional.grid_sample


def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    return torch.pixel_shuffle(x, factor)


def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    return torch.pixel_unshuffle(x, factor)


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    return torch.channel_shuffle(x, groups)


def temporal_shift(x: Tensor, frames: int, share: float) -> Tensor:
    early, late = int(x.shape[1] * share), int(x.shape[1] * 2 * share)
    clips = functional.pad(torch.unflatten(x, 0, (-1, frames)), [0] * 6 + [1, 1])
    parts = clips[:, :-2, :early], clips[:, 2:, early:late], clips[:, 1:-1, late:]
    return torch.cat(parts, 2).flatten(0, 1)


def unfold(x: Tensor, window: Any, stride: Any, padding: Any, dilation: Any) -> Tensor:
    return functional.unfold(x, window, dilation, padding, stride)
