from typing import Any

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import (
    Kernel,
    single,
    without_nan,
)

where = single("Where")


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
