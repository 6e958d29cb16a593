from typing import Any

import numpy as np

argmax, argmin, where, nonzero = np.argmax, np.argmin, np.where, np.nonzero
searchsorted = np.searchsorted


def sort(x: Any, axis: int, descending: bool) -> Any:
    return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)


def argsort(x: Any, axis: int, descending: bool) -> Any:
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
