"""NumPy has one device, and so no transfers."""

from typing import Any

import numpy as np


def cast(x: Any, dtype: Any) -> Any:
    return x.astype(dtype)


def full(like: Any, shape: Any, fill_value: Any) -> Any:
    return np.full(shape, fill_value, like.dtype)


def zeros(like: Any, shape: Any) -> Any:
    return np.zeros(shape, like.dtype)


def arange(like: Any, start: float, stop: float, step: float) -> Any:
    return np.arange(start, stop, step, dtype=like.dtype)


def eye(like: Any, n_rows: int, n_cols: int) -> Any:
    return np.eye(n_rows, n_cols, dtype=like.dtype)
