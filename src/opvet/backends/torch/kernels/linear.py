import torch
from torch import Tensor
from torch.nn import functional

matmul = torch.matmul
linear = functional.linear


def einsum(x: Tensor, y: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, x, y)
