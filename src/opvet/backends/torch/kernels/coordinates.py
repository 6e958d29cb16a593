import torch
from torch import Tensor


def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    return x[indices.unbind(-1)]


def index_put(x: Tensor, indices: Tensor, updates: Tensor, accumulate: bool) -> Tensor:
    return torch.index_put(x, indices.unbind(-1), updates, accumulate)


def scatter_nd_add(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return index_put(x, indices, updates, True)


def index_select(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return torch.index_select(x, axis, indices)


def index_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return torch.index_add(x, axis, indices, updates)


def scatter_rows(x: Tensor, indices: Tensor, updates: Tensor, accumulate: bool) -> Tensor:
    if accumulate:
        return x.index_fill(0, indices, 0).index_add(0, indices, updates)
    return torch.index_copy(x, 0, indices, updates)


def index_sample(x: Tensor, indices: Tensor) -> Tensor:
    return torch.gather(x, 1, indices)
