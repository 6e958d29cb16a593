import torch
from torch import Tensor
from torch.nn import functional


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis %= x.ndim
    picked = torch.index_select(x, axis, (indices % x.shape[axis]).reshape(-1))
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return torch.take_along_dim(x, indices, axis)


def embedding(table: Tensor, indices: Tensor, padding_index: int | None) -> Tensor:
    return functional.embedding(indices, table, padding_index)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return torch.gather(x, axis, indices)


def scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return torch.scatter(x, axis, indices, updates)


def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return torch.scatter_add(x, axis, indices, updates)
