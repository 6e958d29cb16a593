from typing import Any

from opvet.backends.onnx.graph import Value, op


def strided_slice(x: Value, axes: Any, starts: Any, stops: Any, steps: Any) -> Any:
    return op.Slice(x, starts, stops, axes, steps)


def slice(x: Value, axes: Any, starts: Any, stops: Any) -> Any:
    return op.Slice(x, starts, stops, axes)


def split(x: Value, sizes: Any, axis: int) -> Any:
    return op.Split(x, sizes, axis=axis, outputs=len(sizes))


def chunk(x: Value, count: int, axis: int) -> Any:
    return op.Split(x, axis=axis, num_outputs=count, outputs=count)
