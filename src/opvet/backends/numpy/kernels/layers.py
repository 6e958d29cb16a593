"""The few operators of neural networks that NumPy and SciPy have."""

from typing import Any

import numpy as np
from scipy import special

from opvet.backends.numpy.kernels.core import _like, _wide


def log_sigmoid(x: Any) -> Any:
    return _like(special.log_expit(_wide(x)), x)


def einsum(x: Any, y: Any, equation: str) -> Any:
    return _like(np.einsum(equation, _wide(x), _wide(y)), x)
