from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def reshape(x: Tensor, shape: Any) -> Tensor:
    return torch.reshape(x, shape)


def flatten(x: Tensor, start_axis: int, stop_axis: int) -> Tensor:
    return torch.flatten(x, start_axis, stop_axis)


def pad(x: Tensor, pad_width: Any, mode: str, constant_values: float) -> Tensor:
    widths = [width for pair in reversed(pad_width) for width in pair]
    if mode == "constant":
        return functional.pad(x, widths, value=constant_values)
    # The other modes take at most three axes, after one for channels.
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return functional.pad(x[None], widths[:6], mode)[0]


def concat(*xs: Tensor, axis: int) -> Tensor:
    return torch.cat(xs, axis)


def stack(*xs: Tensor, axis: int) -> Tensor:
    return torch.stack(xs, axis)


def unstack(x: Tensor, axis: int) -> Any:
    return torch.unbind(x, axis)


def broadcast_to(x: Tensor, shape: Any) -> Tensor:
    return torch.broadcast_to(x, shape)


def broadcast_arrays(*xs: Tensor) -> Any:
    return torch.broadcast_tensors(*xs)  # type: ignore[no-untyped-call]


def expand_dims(x: Tensor, axis: int) -> Tensor:
    return torch.unsqueeze(x, axis)


def squeeze(x: Tensor, axis: Any) -> Tensor:
    return torch.squeeze(x, axis)


def flip(x: Tensor, axis: Any) -> Tensor:
    axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    return torch.flip(x, list(axes))


def roll(x: Tensor, shift: Any, axis: Any) -> Tensor:
    return torch.roll(x, shift, () if axis is None else axis)


def permute_dims(x: Tensor, axes: Any) -> Tensor:
    return torch.permute(x, axes)


def moveaxis(x: Tensor, source: Any, destination: Any) -> Tensor:
    return torch.movedim(x, source, destination)


def matrix_transpose(x: Tensor) -> Tensor:
    return x.mT


def repeat(x: Tensor, repeats: int, axis: Any) -> Tensor:
    return torch.repeat_interleave(x, repeats, axis)


def tile(x: Tensor, repetitions: Any) -> Tensor:
    return torch.tile(x, repetitions)


def tril(x: Tensor, k: int) -> Tensor:
    return torch.tril(x, k)


def triu(x: Tensor, k: int) -> Tensor:
    return torch.triu(x, k)


def diagonal(x: Tensor, offset: int) -> Tensor:
    return torch.diagonal(x, offset, -2, -1)
