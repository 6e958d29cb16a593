from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

full_like = torch.full_like


def fill(x: Tensor, fill_value: Any) -> Tensor:
    return x.clone().fill_(fill_value)


def full_batch(like: Tensor, shape: Any, fill_value: Any) -> Tensor:
    return like.new_full((len(like), *shape), fill_value)


def full_from_tensor(value: Tensor, shape: Any) -> Tensor:
    return value.new_empty(shape).fill_(value)


def asarray(like: Tensor, values: Any) -> Tensor:
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def arange_from_tensors(start: Any, stop: Any, step: Any) -> Tensor:
    return torch.arange(start, stop, step, dtype=start.dtype, device=start.device)


def linspace(like: Tensor, start: float, stop: float, num: int) -> Tensor:
    return torch.linspace(start, stop, num, dtype=like.dtype, device=like.device)


def one_hot(indices: Tensor, classes: int) -> Tensor:
    return functional.one_hot(indices, classes).float()


def sequence_mask(lengths: Tensor, length: int) -> Tensor:
    return torch.arange(length, device=lengths.device) < lengths[..., None]


def numel(x: Tensor) -> Tensor:
    return torch.full((), x.numel(), device=x.device)


def accuracy(scores: Tensor, guesses: Tensor, labels: Tensor) -> Any:
    return (guesses == labels).any(1).float().mean()
