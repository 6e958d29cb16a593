from typing import Any

import paddle
from paddle import Tensor, _C_ops, _legacy_C_ops
from paddle.nn import functional

matmul, bmm, addmm = paddle.matmul, paddle.bmm, paddle.addmm
dot, cross = paddle.dot, paddle.cross


def einsum(x: Tensor, y: Tensor, equation: str) -> Any:
    return paddle.einsum(equation, x, y)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(x, weight.T, bias)


def flat_matmul(x: Tensor, y: Tensor) -> Any:
    if paddle.in_dynamic_mode():
        return _legacy_C_ops.mul(x, y)
    return _C_ops.matmul_with_flatten(x, y, 1, 1)
