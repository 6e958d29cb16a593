import math
from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op


def reshape(x: Value, shape: Any) -> Any:
    return op.Reshape(x, list(shape), allowzero=1)


def flatten(x: Value, start_axis: int, stop_axis: int) -> Any:
    # ONNX's own Flatten always gives two axes.
    shape = x.shape or (1,)
    start, stop = start_axis % len(shape), stop_axis % len(shape) + 1
    return reshape(x, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def expand_dims(x: Value, axis: Any) -> Any:
    return op.Unsqueeze(x, np.ravel(axis).tolist())


def squeeze(x: Value, axis: Any) -> Any:
    return op.Squeeze(x, np.ravel(axis).tolist())


def broadcast_to(x: Value, shape: Any) -> Any:
    return op.Expand(x, list(shape))


def permute_dims(x: Value, axes: Any) -> Any:
    return op.Transpose(x, perm=[axis % x.ndim for axis in axes] or None)


def matrix_transpose(x: Value) -> Any:
    return permute_dims(x, [*range(x.ndim - 2), -1, -2])


def moveaxis(x: Value, source: Any, destination: Any) -> Any:
    # The sizes of this empty array are the numbers of its axes.
    return permute_dims(x, np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)


def concat(*xs: Value, axis: int | None) -> Any:
    if axis is None:
        return op.Concat(*(op.Reshape(x, [-1]) for x in xs), axis=0)
    return op.Concat(*xs, axis=axis)


def stack(*xs: Value, axis: int) -> Any:
    return op.ConcatFromSequence(op.SequenceConstruct(*xs), axis=axis, new_axis=1)


def unstack(x: Value, axis: int) -> Any:
    parts = op.SplitToSequence(x, axis=axis, keepdims=0)
    return [op.SequenceAt(parts, number) for number in range(x.shape[axis])]


def flip(x: Value, axis: Any) -> Any:
    if not x.ndim:
        raise NotRun("ONNX cannot slice a scalar")
    axes = list(range(x.ndim)) if axis is None else np.ravel(axis).tolist()
    back = [-1] * len(axes)
    return op.Slice(x, back, [np.iinfo(np.int64).min] * len(axes), axes, back)


def tile(x: Value, repetitions: Any) -> Any:
    if (missing := len(repetitions) - x.ndim) > 0:
        return op.Tile(op.Unsqueeze(x, list(range(missing))), list(repetitions))
    return op.Tile(x, [*[1] * -missing, *repetitions])


def pad(x: Value, pad_width: Any, mode: str, constant_values: float) -> Any:
    widths = np.transpose(pad_width).ravel().tolist()
    return op.Pad(x, widths, *[constant_values] * (mode == "constant"), mode=mode)


def tril(x: Value, k: int) -> Any:
    return op.Trilu(x, k, upper=0)


def triu(x: Value, k: int) -> Any:
    return op.Trilu(x, k, upper=1)
