"""Two operators on NumPy arrays: one in C++, and one in Python."""

import ctypes
from pathlib import Path

import numpy as np

_LIBRARY = ctypes.CDLL(str(Path(__file__).parent.parent / "build" / "libtinyops.so"))


def softmax(x):
    """The softmax along the last axis."""
    x = np.ascontiguousarray(x)
    y = np.empty_like(x)
    rows, n = int(np.prod(x.shape[:-1])), x.shape[-1]
    kernel = getattr(_LIBRARY, f"softmax_{x.dtype}")
    kernel(x.ctypes, y.ctypes, ctypes.c_size_t(rows), ctypes.c_size_t(n))
    return y


def softplus(x):
    """log(1 + exp(x)), in a form that cannot overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
