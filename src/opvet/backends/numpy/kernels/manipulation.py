"""Joining, splitting, repeating and rearranging in NumPy."""

from typing import Any

import numpy as np

unstack, broadcast_to, broadcast_arrays = np.unstack, np.broadcast_to, np.broadcast_arrays
expand_dims, squeeze, flip, roll = np.expand_dims, np.squeeze, np.flip, np.roll
permute_dims, moveaxis, matrix_transpose = np.permute_dims, np.moveaxis, np.matrix_transpose
repeat, tril, triu, take_along_axis = np.repeat, np.tril, np.triu, np.take_along_axis


def concat(*xs: Any, axis: int) -> Any:
    return np.concat(xs, axis)


def stack(*xs: Any, axis: int) -> Any:
    return np.stack(xs, axis)


def tile(x: Any, repetitions: Any) -> Any:
    return np.tile(x, repetitions)


def diagonal(x: Any, offset: int) -> Any:
    return np.linalg.diagonal(x, offset=offset)
