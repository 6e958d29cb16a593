"""Making tensors, and moving their elements."""

import math
from typing import Any

import numpy as np
from onnx import numpy_helper

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import scalar


def full(like: Value, shape: Any, fill_value: Any) -> Any:
    value = numpy_helper.from_array(scalar([fill_value], like.dtype))
    return op.ConstantOfShape(list(shape), value=value)


def zeros(like: Value, shape: Any) -> Any:
    return full(like, shape, 0)


def arange(like: Value, start: float, stop: float, step: float) -> Any:
    return op.Range(*(scalar(each, like.dtype) for each in (start, stop, step)))


def eye(like: Value, n_rows: int, n_cols: int) -> Any:
    return op.EyeLike(np.zeros((n_rows, n_cols), np.float32), dtype=like.dtype)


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


def take(x: Value, indices: Value, axis: int) -> Any:
    return op.Gather(x, indices, axis=axis)


def embedding(table: Value, indices: Value, padding_index: int | None) -> Any:
    return op.Gather(table, indices)


def gather(x: Value, indices: Value, axis: int) -> Any:
    return op.GatherElements(x, indices, axis=axis)


def take_along_axis(x: Value, indices: Value, axis: int) -> Any:
    if np.delete(x.shape, axis).tolist() != np.delete(indices.shape, axis).tolist():
        raise NotRun("GatherElements does not broadcast")
    return gather(x, indices, axis)


def scatter(x: Value, indices: Value, updates: Value, axis: int) -> Any:
    return op.ScatterElements(x, indices, updates, axis=axis)


def scatter_add(x: Value, indices: Value, updates: Value, axis: int) -> Any:
    return op.ScatterElements(x, indices, updates, axis=axis, reduction="add")
