from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op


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
