from typing import Any

import torch
from torch import Tensor

where = torch.where


def argmax(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.argmax(x, axis, keepdims)


def argmin(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return torch.argmin(x, axis, keepdims)


def nonzero(x: Tensor) -> Any:
    return torch.nonzero(x, as_tuple=True)


def searchsorted(x1: Tensor, x2: Tensor, side: str) -> Tensor:
    return torch.searchsorted(x1, x2, side=side)


def sort(x: Tensor, axis: int, descending: bool) -> Tensor:
    return torch.sort(x, axis, descending)[0]


def argsort(x: Tensor, axis: int, descending: bool) -> Tensor:
    return torch.argsort(x, stable=True, dim=axis, descending=descending)


def topk(x: Tensor, k: int, axis: int) -> Any:
    return tuple(torch.topk(x, k, axis))
