import torch
from torch import Tensor
from torch.nn import functional

matmul, bmm, addmm = torch.matmul, torch.bmm, torch.addmm
linear = functional.linear


def einsum(x: Tensor, y: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, x, y)


def flat_matmul(x: Tensor, y: Tensor) -> Tensor:
    return torch.mm(x.flatten(1), y)


def dot(x: Tensor, y: Tensor) -> Tensor:
    return torch.dot(x, y) if x.ndim == 1 else torch.vmap(torch.dot)(x, y)


def cross(x: Tensor, y: Tensor, axis: int) -> Tensor:
    return torch.cross(x, y, axis)
