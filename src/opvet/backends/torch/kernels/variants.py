from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from opvet.backends.torch.kernels import manipulation, reductions

copy, swish, mean_all = torch.clone, functional.silu, torch.mean
lerp, isclose, pow_scalar = torch.lerp, torch.isclose, torch.pow
unbind, reduce_max, reduce_min = manipulation.unstack, reductions.max, reductions.min


def expand_as(x: Tensor, like: Tensor) -> Tensor:
    return x.expand_as(like)


def meshgrid(*xs: Tensor) -> Any:
    return torch.meshgrid(*xs, indexing="ij")


def pad3d(x: Tensor, pad_width: Any, mode: str, constant_values: float) -> Tensor:
    widths = [width for pair in reversed(pad_width) for width in pair]
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return functional.pad(x, widths, mode, constant_values if mode == "constant" else None)


def l2_normalize(x: Tensor, axis: int, eps: float) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().sum(axis, keepdim=True) + eps)).to(x.dtype)


def trace(x: Tensor, offset: int) -> Tensor:
    return torch.diagonal(x, offset, -2, -1).sum(-1)


def scale(x: Tensor, factor: float, bias: float, bias_first: bool) -> Tensor:
    return (x + bias) * factor if bias_first else x * factor + bias


def increment(x: Tensor, value: float) -> Tensor:
    return x + value


def label_smooth(labels: Tensor, eps: float) -> Tensor:
    return (1 - eps) * labels + eps / labels.shape[-1]


def log_loss(x: Tensor, target: Tensor, eps: float) -> Tensor:
    return -target * torch.log(x + eps) - (1 - target) * torch.log(1 - x + eps)
