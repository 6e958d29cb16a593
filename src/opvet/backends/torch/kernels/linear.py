"""Matrix products."""

import torch
from torch import Tensor
from torch.nn import functional

matmul = torch.matmul


def einsum(x: Tensor, y: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, x, y)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(x, weight, bias)
