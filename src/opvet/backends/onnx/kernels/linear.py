from typing import Any

from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import (
    single,
)

matmul = bmm = single("MatMul")


def einsum(x: Value, y: Value, equation: str) -> Any:
    return op.Einsum(x, y, equation=equation)


def linear(x: Value, weight: Value, bias: Value) -> Any:
    if x.ndim == 2:
        return op.Gemm(x, weight, bias, transB=1)
    rows = op.Gemm(op.Flatten(x, axis=x.ndim - 1), weight, bias, transB=1)
    return op.Reshape(rows, [*x.shape[:-1], weight.shape[0]], allowzero=1)


def addmm(start: Value, x: Value, y: Value, alpha: float, beta: float) -> Any:
    return op.Gemm(x, y, start, alpha=alpha, beta=beta)
