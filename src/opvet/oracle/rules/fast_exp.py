"""The GPU's usual exponential, exp2(x * log2(e)), and the functions that are built on it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.dtypes import FLOAT32, Array
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.ball import Ball, Radius, magnitude
from opvet.oracle.core.properties import FAST_EXP

# The constant and the product are each rounded, as if x were off by this many unit roundoffs.
_ARGUMENT_COST = 2
_SENSITIVITY: dict[str, Callable[..., Any]] = {
    "exp": lambda x, y: x * y,
    "expm1": lambda x, y: x * (y + 1),
    "sinh": lambda x, y: x * y,
    "cosh": lambda x, y: x * y,
    "real_expit": lambda x, y: x * y * (1 - y),
    "log_expit": lambda x, y: x * np.expm1(y),
    "logaddexp": lambda a, b, y: (a - b) / (1 + np.exp(np.abs(a - b))),
}
"""From the operands and the result, how far it moves for a relative error in exp's argument."""


def fast_exp_error(
    name: str, operands: Sequence[Ball], value: Array, arithmetic: Arithmetic
) -> Radius:
    """What it adds to the named function's radius. The instruction is only for real float32."""
    if name not in _SENSITIVITY or FAST_EXP not in arithmetic.properties:
        return None
    if arithmetic.working is not FLOAT32 or value.dtype.kind == "c":
        return None
    moved = magnitude(np.asarray(_SENSITIVITY[name](*(each.value for each in operands), value)))
    return np.where(np.isfinite(moved), moved, 0) * (_ARGUMENT_COST * FLOAT32.unit)
