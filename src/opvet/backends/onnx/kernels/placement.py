from typing import Any

import numpy as np
from onnx import numpy_helper

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import scalar
from opvet.dtypes import DType


def cast(x: Value, dtype: DType) -> Any:
    if dtype.kind == "c":
        raise NotRun("ONNX has no cast to a complex type")
    # Unless told otherwise, ONNX clamps what overflows a float8 type.
    return op.Cast(x, to=dtype, saturate=0 if dtype.inexact and dtype.itemsize == 1 else None)


def full(like: Value, shape: Any, fill_value: Any) -> Any:
    value = numpy_helper.from_array(scalar([fill_value], like.dtype))
    return op.ConstantOfShape(list(shape), value=value)


def zeros(like: Value, shape: Any) -> Any:
    return full(like, shape, 0)


def arange(like: Value, start: float, stop: float, step: float) -> Any:
    return op.Range(*(scalar(each, like.dtype) for each in (start, stop, step)))


def eye(like: Value, n_rows: int, n_cols: int) -> Any:
    return op.EyeLike(np.zeros((n_rows, n_cols), np.float32), dtype=like.dtype)
