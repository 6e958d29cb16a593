from typing import Any

import numpy as np


def split(x: Any, sizes: Any, axis: int) -> Any:
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def diag(x: Any, offset: int) -> Any:
    return np.diag(x, offset)
