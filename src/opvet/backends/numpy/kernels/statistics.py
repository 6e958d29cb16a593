"""Reductions, scans, searching and sorting in NumPy."""

from typing import Any

import numpy as np

from opvet.backends.numpy.kernels.core import _like, _wide

min, all, any, count_nonzero, diff = np.min, np.all, np.any, np.count_nonzero, np.diff
argmax, argmin, where, nonzero = np.argmax, np.argmin, np.where, np.nonzero
searchsorted = np.searchsorted


def prod(x: Any, **attributes: Any) -> Any:
    return _like(np.prod(_wide(x), **attributes), x)


def std(x: Any, **attributes: Any) -> Any:
    return _like(np.std(_wide(x), **attributes), x)


def nansum(x: Any, **attributes: Any) -> Any:
    return _like(np.nansum(_wide(x), **attributes), x)


def vector_norm(x: Any, **attributes: Any) -> Any:
    return _like(np.linalg.vector_norm(_wide(x), **attributes), x)


def cumprod(x: Any, axis: int) -> Any:
    return _like(np.cumprod(_wide(x), axis), x)


def cummax(x: Any, axis: int) -> Any:
    return np.maximum.accumulate(x, axis)


def cummin(x: Any, axis: int) -> Any:
    return np.minimum.accumulate(x, axis)


def logcumsumexp(x: Any, axis: int) -> Any:
    return _like(np.logaddexp.accumulate(_wide(x), axis), x)


def sort(x: Any, axis: int, descending: bool) -> Any:
    return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)


def argsort(x: Any, axis: int, descending: bool) -> Any:
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
