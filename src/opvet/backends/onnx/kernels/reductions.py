from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Operators, Value, op
from opvet.backends.onnx.translation import (
    Kernel,
    reduction,
    without_nan,
    without_overflow,
)
from opvet.dtypes import INT64

max, min = (without_nan(kind, reduction(kind)) for kind in ("ReduceMax", "ReduceMin"))
# From opset 28 the runtime has no kernel for it, and would run the function body.
logsumexp = reduction("ReduceLogSumExp", Operators(opset=27))


def _accumulating(kernel: Kernel, step: np.ufunc) -> Kernel:
    def accumulate(x: Value, **attributes: Any) -> Any:
        if not x.dtype.inexact:
            if x.dtype is not INT64:
                raise NotRun("ONNX does not widen integer sums and products to int64")
            without_overflow(x, lambda x: step.reduce(np.abs(x.astype(float)), attributes["axis"]))
        return kernel(x, **attributes)

    return accumulate


sum = _accumulating(reduction("ReduceSum"), np.add)
prod = _accumulating(reduction("ReduceProd"), np.multiply)
cumsum = _accumulating(lambda x, axis: op.CumSum(x, axis), np.add)
cumprod = _accumulating(lambda x, axis: op.CumProd(x, axis), np.multiply)


def mean(x: Value, axis: Any, keepdims: bool) -> Any:
    if 0 in (x.shape if axis is None else np.take(x.shape, np.ravel(axis))):
        raise NotRun("ONNX leaves the mean of nothing undefined")
    return reduction("ReduceMean")(x, axis, keepdims)


def vector_norm(x: Value, axis: Any, keepdims: bool, ord: float) -> Any:
    if ord not in (1, 2):
        raise NotRun("ONNX has only the norms of order 1 and 2")
    return reduction(f"ReduceL{ord:g}")(x, axis, keepdims)
