"""What the kernel table's families share in putting arguments as ONNX takes them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Operators, Value, leave_out, op
from opvet.backends.onnx.runtime import code_of
from opvet.dtypes import FLOAT64, DType

Kernel = Callable[..., Any]


def single(kind: str, **attributes: Any) -> Kernel:
    """One node, whose operands are the operator's inputs."""
    return lambda *tensors: getattr(op, kind)(*tensors, **attributes)


def reduction(kind: str, operators: Operators = op) -> Kernel:
    def reduce(x: Value, axis: Any, keepdims: bool) -> Any:
        axes = [] if axis is None else [np.ravel(axis).tolist()]
        return getattr(operators, kind)(x, *axes, keepdims=keepdims)

    return reduce


def without_nan(kind: str, kernel: Kernel | None = None) -> Kernel:
    """For an operator that is defined by an order, in which ONNX gives NaN no place."""

    def ordered(*tensors: Value, **attributes: Any) -> Any:
        leave_out(
            f"ONNX does not define {kind} of NaN", lambda *xs: any(np.isnan(x).any() for x in xs)
        )
        return (kernel or single(kind))(*tensors, **attributes)

    return ordered


def without_overflow(x: Value, size: Callable[..., Any]) -> None:
    """`size` gives, from the inputs, the largest magnitudes on the way to an integer result."""

    @np.errstate(all="ignore")
    def overflows(*inputs: Any) -> Any:
        return ~(size(*inputs) < np.iinfo(x.dtype.holder).max)

    leave_out("ONNX does not define integer overflow", overflows)


def attribute(value: float, x: Value) -> float:
    """A real attribute, which a model holds in float32 whatever the type of its tensors."""
    if x.dtype is FLOAT64 and float(np.float32(value)) != value:
        raise NotRun("ONNX rounds real attributes to float32")
    return float(value)


def scalar(value: Any, dtype: DType) -> Any:
    return np.array(value).astype(helper.tensor_dtype_to_np_dtype(code_of(dtype)))


def sliding(stride: Any, padding: Any, dilation: Any = None) -> dict[str, Any]:
    return {"strides": stride, "pads": [*padding, *padding], "dilations": dilation}
