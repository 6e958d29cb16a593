from typing import Any

import numpy as np

from opvet.backends.numpy.kernels import _like

exp, log1p, expm1, tanh, abs = np.exp, np.log1p, np.expm1, np.tanh, np.abs
sin, cos, tan, sinh, cosh = np.sin, np.cos, np.tan, np.sinh, np.cosh
asin, acos, atan = np.asin, np.acos, np.atan
asinh, acosh, atanh = np.asinh, np.acosh, np.atanh
exp2, log, log2, log10 = np.exp2, np.log, np.log2, np.log10
sqrt, cbrt, square, reciprocal = np.sqrt, np.cbrt, np.square, np.reciprocal
deg2rad, rad2deg = np.deg2rad, np.rad2deg
negative, positive, sign = np.negative, np.positive, np.sign
conj, floor, ceil, trunc = np.conj, np.floor, np.ceil, np.trunc
real, imag, round = np.real, np.imag, np.round


def clip(x: Any, min: Any, max: Any) -> Any:
    return _like(np.clip(x, min, max), x)


def nan_to_num(x: Any, **attributes: Any) -> Any:
    if x.dtype.name == "bfloat16":
        raise TypeError("NumPy's nan_to_num does not support bfloat16, and returns it unchanged")
    return np.nan_to_num(x, **attributes)
