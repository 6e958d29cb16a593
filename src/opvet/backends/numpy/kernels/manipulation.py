import math
from typing import Any

import numpy as np

reshape = np.reshape
unstack, broadcast_to, broadcast_arrays = np.unstack, np.broadcast_to, np.broadcast_arrays
expand_dims, squeeze, flip, roll = np.expand_dims, np.squeeze, np.flip, np.roll
permute_dims, moveaxis, matrix_transpose = np.permute_dims, np.moveaxis, np.matrix_transpose
repeat, tril, triu = np.repeat, np.tril, np.triu


def flatten(x: Any, start_axis: int, stop_axis: int) -> Any:
    x = np.atleast_1d(x)
    before, after = x.shape[: start_axis % x.ndim], x.shape[stop_axis % x.ndim + 1 :]
    return x.reshape(*before, math.prod(x.shape[len(before) : x.ndim - len(after)]), *after)


def pad(x: Any, pad_width: Any, mode: Any, constant_values: float) -> Any:
    options = {"constant_values": constant_values} if mode == "constant" else {}
    return np.pad(x, pad_width, mode, **options)


def concat(*xs: Any, axis: int) -> Any:
    return np.concat(xs, axis)


def stack(*xs: Any, axis: int) -> Any:
    return np.stack(xs, axis)


def tile(x: Any, repetitions: Any) -> Any:
    return np.tile(x, repetitions)


def diagonal(x: Any, offset: int) -> Any:
    return np.linalg.diagonal(x, offset=offset)
