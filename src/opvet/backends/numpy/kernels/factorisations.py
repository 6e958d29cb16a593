from typing import Any

import numpy as np

qr = np.linalg.qr
eigh = np.linalg.eigh
cholesky = np.linalg.cholesky


def svd(x: Any) -> Any:
    return np.linalg.svd(x, full_matrices=False)
