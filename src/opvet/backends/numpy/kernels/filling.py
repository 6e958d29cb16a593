from typing import Any

import numpy as np

full_like = np.full_like


def linspace(like: Any, start: float, stop: float, num: int) -> Any:
    return np.linspace(start, stop, num, dtype=like.dtype)
