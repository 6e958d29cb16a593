from typing import Any

import numpy as np
from scipy import special

from opvet.backends.numpy.kernels import _like, _wide


def sigmoid(x: Any) -> Any:
    if np.iscomplexobj(x):
        raise TypeError("SciPy's expit does not support complex values")
    return _like(special.expit(_wide(x)), x)


def softplus(x: Any) -> Any:
    return _like(np.logaddexp(_wide(x), 0), x)


def relu(x: Any) -> Any:
    return np.maximum(x, np.zeros_like(x))


def gelu(x: Any) -> Any:
    return _like(_wide(x) * special.ndtr(_wide(x)), x)


def silu(x: Any) -> Any:
    return _like(_wide(x) * special.expit(_wide(x)), x)


def dropout(x: Any, p: float) -> Any:
    keep = np.random.random(x.shape) >= p
    return _like(np.where(keep, _wide(x) / (1 - p), 0), x)


def log_sigmoid(x: Any) -> Any:
    return _like(special.log_expit(_wide(x)), x)
