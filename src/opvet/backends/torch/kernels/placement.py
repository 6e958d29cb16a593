from typing import Any

import torch
from torch import Tensor


def cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype)


def full(like: Tensor, shape: Any, fill_value: Any) -> Tensor:
    return torch.full(shape, fill_value, dtype=like.dtype, device=like.device)


def zeros(like: Tensor, shape: Any) -> Tensor:
    return torch.zeros(shape, dtype=like.dtype, device=like.device)


def arange(like: Tensor, start: float, stop: float, step: float) -> Tensor:
    return torch.arange(start, stop, step, dtype=like.dtype, device=like.device)


def eye(like: Tensor, n_rows: int, n_cols: int) -> Tensor:
    return torch.eye(n_rows, n_cols, dtype=like.dtype, device=like.device)


def to_device(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.cpu().to(x.device, dtype, copy=True)


def to_host(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to("cpu", dtype, copy=True).to(x.device)
