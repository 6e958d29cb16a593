"""The catalogue in NumPy and SciPy, by family. Standalone scripts quote these functions.

Half types are widened to float32 around every sum, as NumPy's manual advises, and around
the operators that NumPy has no single function for.
"""

from typing import Any

import numpy as np


def _wide(x: Any) -> Any:
    return x.astype(np.float32) if x.dtype.name in ("float16", "bfloat16") else x


def _like(out: Any, x: Any) -> Any:
    return out.astype(x.dtype) if x.dtype.name in ("float16", "bfloat16") else out
