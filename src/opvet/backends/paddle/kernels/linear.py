from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional

matmul = paddle.matmul


def einsum(x: Tensor, y: Tensor, equation: str) -> Any:
    return paddle.einsum(equation, x, y)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(x, weight.T, bias)
