from typing import Any

import numpy as np

from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import (
    single,
    without_nan,
    without_overflow,
)

add, subtract, multiply, divide, add_n = map(single, ("Add", "Sub", "Mul", "Div", "Sum"))
remainder, fmod = single("Mod"), single("Mod", fmod=1)
maximum, minimum = map(without_nan, ("Max", "Min"))


def pow(x: Value, y: Value) -> Any:
    if not x.dtype.inexact:
        without_overflow(x, lambda x, y: np.abs(x.astype(float)) ** y)
    return op.Pow(x, y)
