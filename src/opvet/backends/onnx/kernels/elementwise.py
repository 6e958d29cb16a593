"""Arithmetic, functions of one number, comparisons and logic."""

from typing import Any

import numpy as np

from opvet.backends.modes import NotRun
from opvet.backends.onnx.graph import Value, op
from opvet.backends.onnx.translation import single, without_nan, without_overflow
from opvet.dtypes import DType

add, subtract, multiply, divide, add_n = map(single, ("Add", "Sub", "Mul", "Div", "Sum"))
remainder, fmod = single("Mod"), single("Mod", fmod=1)
abs, negative, positive, reciprocal = map(single, ("Abs", "Neg", "Identity", "Reciprocal"))
exp, log, sqrt, erf = map(single, ("Exp", "Log", "Sqrt", "Erf"))
sin, cos, tan, asin, acos, atan = map(single, ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"))
sinh, cosh, tanh = map(single, ("Sinh", "Cosh", "Tanh"))
asinh, acosh, atanh = map(single, ("Asinh", "Acosh", "Atanh"))
floor, ceil, round = map(single, ("Floor", "Ceil", "Round"))
maximum, minimum, sign = map(without_nan, ("Max", "Min", "Sign"))

equal, less, greater = map(single, ("Equal", "Less", "Greater"))
less_equal, greater_equal = map(single, ("LessOrEqual", "GreaterOrEqual"))
isnan, isinf, where = map(single, ("IsNaN", "IsInf", "Where"))
logical_and, logical_or, logical_xor, logical_not = map(single, ("And", "Or", "Xor", "Not"))
bitwise_and, bitwise_or = map(single, ("BitwiseAnd", "BitwiseOr"))
bitwise_xor, bitwise_invert = map(single, ("BitwiseXor", "BitwiseNot"))
bitwise_left_shift = single("BitShift", direction="LEFT")
bitwise_right_shift = single("BitShift", direction="RIGHT")

clip = without_nan("Clip", lambda x, min, max: op.Clip(x, min, max))


def pow(x: Value, y: Value) -> Any:
    if not x.dtype.inexact:
        without_overflow(x, lambda x, y: np.abs(x.astype(float)) ** y)
    return op.Pow(x, y)


def cast(x: Value, dtype: DType) -> Any:
    if dtype.kind == "c":
        raise NotRun("ONNX has no cast to a complex type")
    # Unless told otherwise, ONNX clamps what overflows a float8 type.
    return op.Cast(x, to=dtype, saturate=0 if dtype.inexact and dtype.itemsize == 1 else None)
