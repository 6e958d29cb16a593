from typing import Any

import numpy as np

from opvet.backends.numpy.kernels import _like, _wide


def qr(x: Any) -> Any:
    return [_like(factor, x) for factor in np.linalg.qr(_wide(x))]


def svd(x: Any) -> Any:
    u, values, vh = np.linalg.svd(_wide(x), full_matrices=False)
    return _like(u, x), _like(values, x.real), _like(vh, x)


def eigh(x: Any) -> Any:
    values, vectors = np.linalg.eigh(_wide(x))
    return _like(values, x.real), _like(vectors, x)


def cholesky(x: Any) -> Any:
    return _like(np.linalg.cholesky(_wide(x)), x)
