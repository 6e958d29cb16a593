"""Reductions, scans, searching and sorting."""

from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Operators, Value, op
from opvet.backends.onnx.translation import Kernel, reduction, without_nan, without_overflow
from opvet.dtypes import INT64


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
max, min = (without_nan(kind, reduction(kind)) for kind in ("ReduceMax", "ReduceMin"))
# From opset 28 the runtime has no kernel for it, and would run the function body.
logsumexp = reduction("ReduceLogSumExp", Operators(opset=27))


def mean(x: Value, axis: Any, keepdims: bool) -> Any:
    if 0 in (x.shape if axis is None else np.take(x.shape, np.ravel(axis))):
        raise NotRun("ONNX leaves the mean of nothing undefined")
    return reduction("ReduceMean")(x, axis, keepdims)


def vector_norm(x: Value, axis: Any, keepdims: bool, ord: float) -> Any:
    if ord not in (1, 2):
        raise NotRun("ONNX has only the norms of order 1 and 2")
    return reduction(f"ReduceL{ord:g}")(x, axis, keepdims)


def _locating(kind: str) -> Kernel:
    def locate(x: Value, axis: int | None, keepdims: bool) -> Any:
        if axis is not None:
            return getattr(op, kind)(x, axis=axis, keepdims=keepdims)
        found = getattr(op, kind)(op.Reshape(x, [-1]), keepdims=False)
        return op.Reshape(found, [1] * x.ndim) if keepdims else found

    return without_nan(kind, locate)


argmax, argmin = map(_locating, ("ArgMax", "ArgMin"))


def _top(x: Value, k: int, axis: int, largest: bool = True) -> Any:
    if not k:
        raise NotRun("ONNX defines TopK only for a positive k")
    return op.TopK(x, [k], axis=axis, largest=largest, outputs=2)


topk = without_nan("TopK", _top)


def sort(x: Value, axis: int, descending: bool) -> Any:
    return topk(x, k=x.shape[axis], axis=axis, largest=descending)[0]


def argsort(x: Value, axis: int, descending: bool) -> Any:
    return topk(x, k=x.shape[axis], axis=axis, largest=descending)[1]


def nonzero(x: Value) -> Any:
    rows = op.NonZero(x)
    return [op.Gather(rows, number) for number in range(x.ndim)]
