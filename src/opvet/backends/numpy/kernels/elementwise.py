"""Elementary, logical and special functions in NumPy and SciPy, which has no half types."""

from typing import Any

import numpy as np
from scipy import special

from opvet.backends.numpy.kernels.core import _like, _wide

sin, cos, tan, sinh, cosh = np.sin, np.cos, np.tan, np.sinh, np.cosh
asin, acos, atan, atan2 = np.asin, np.acos, np.atan, np.atan2
asinh, acosh, atanh = np.asinh, np.acosh, np.atanh
exp2, log, log2, log10 = np.exp2, np.log, np.log2, np.log10
sqrt, cbrt, square, reciprocal = np.sqrt, np.cbrt, np.square, np.reciprocal
deg2rad, rad2deg, hypot, logaddexp = np.deg2rad, np.rad2deg, np.hypot, np.logaddexp
negative, positive, sign, copysign = np.negative, np.positive, np.sign, np.copysign
conj, floor, ceil, trunc = np.conj, np.floor, np.ceil, np.trunc
minimum, fmax, fmin, fmod = np.minimum, np.fmax, np.fmin, np.fmod
nextafter, heaviside, gcd, lcm = np.nextafter, np.heaviside, np.gcd, np.lcm
real, imag, round = np.real, np.imag, np.round

equal, not_equal, less, less_equal = np.equal, np.not_equal, np.less, np.less_equal
greater, greater_equal = np.greater, np.greater_equal
isnan, isinf, isfinite, signbit = np.isnan, np.isinf, np.isfinite, np.signbit
logical_and, logical_or = np.logical_and, np.logical_or
logical_xor, logical_not = np.logical_xor, np.logical_not
bitwise_and, bitwise_or = np.bitwise_and, np.bitwise_or
bitwise_xor, bitwise_invert = np.bitwise_xor, np.bitwise_invert
bitwise_left_shift, bitwise_right_shift = np.bitwise_left_shift, np.bitwise_right_shift


def clip(x: Any, min: Any, max: Any) -> Any:
    return _like(np.clip(x, min, max), x)


def nan_to_num(x: Any, **attributes: Any) -> Any:
    if x.dtype.name == "bfloat16":
        raise TypeError("NumPy's nan_to_num does not support bfloat16, and returns it unchanged")
    return np.nan_to_num(x, **attributes)


def sinc(x: Any) -> Any:
    return _like(np.sinc(_wide(x)), x)


def erf(x: Any) -> Any:
    return _like(special.erf(_wide(x)), x)


def erfc(x: Any) -> Any:
    return _like(special.erfc(_wide(x)), x)


def erfcx(x: Any) -> Any:
    return _like(special.erfcx(_wide(x)), x)


def erfinv(x: Any) -> Any:
    return _like(special.erfinv(_wide(x)), x)


def ndtr(x: Any) -> Any:
    return _like(special.ndtr(_wide(x)), x)


def log_ndtr(x: Any) -> Any:
    return _like(special.log_ndtr(_wide(x)), x)


def ndtri(x: Any) -> Any:
    return _like(special.ndtri(_wide(x)), x)


def logit(x: Any) -> Any:
    return _like(special.logit(_wide(x)), x)


def lgamma(x: Any) -> Any:
    return _like(special.gammaln(_wide(x)), x)


def digamma(x: Any) -> Any:
    return _like(special.digamma(_wide(x)), x)


def i0(x: Any) -> Any:
    return _like(special.i0(_wide(x)), x)


def i0e(x: Any) -> Any:
    return _like(special.i0e(_wide(x)), x)


def i1(x: Any) -> Any:
    return _like(special.i1(_wide(x)), x)


def i1e(x: Any) -> Any:
    return _like(special.i1e(_wide(x)), x)


def entr(x: Any) -> Any:
    return _like(special.entr(_wide(x)), x)


def xlogy(x: Any, y: Any) -> Any:
    return _like(special.xlogy(_wide(x), _wide(y)), x)


def xlog1py(x: Any, y: Any) -> Any:
    return _like(special.xlog1py(_wide(x), _wide(y)), x)
