from typing import Any

import numpy as np

from opvet.backends.numpy.kernels import _like, _wide


def matmul(x: Any, y: Any) -> Any:
    return _like(np.matmul(_wide(x), _wide(y)), x)


def einsum(x: Any, y: Any, equation: str) -> Any:
    return _like(np.einsum(equation, _wide(x), _wide(y)), x)
