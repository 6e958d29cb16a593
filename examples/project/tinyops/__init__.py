"""Two operators on NumPy arrays: one in C++, and one in Python."""

import ctypes
import math
from pathlib import Path

import numpy as np

_LIBRARY = ctypes.CDLL(str(Path(__file__).parent.parent / "build" / "libtinyops.so"))


def softmax(x):
    """The softmax along the last axis."""
    x = np.ascontiguousarray(x)
    y = np.empty_like(x)
    size, rows, n = map(ctypes.c_size_t, (x.itemsize, math.prod(x.shape[:-1]), x.shape[-1]))
    if x.dtype.kind != "f" or not _LIBRARY.softmax_kernel(size, x.ctypes, y.ctypes, rows, n):
        raise TypeError(f"softmax does not support {x.dtype}")
    return y


def softplus(x):
    """log(1 + exp(x)), in a form that cannot overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
