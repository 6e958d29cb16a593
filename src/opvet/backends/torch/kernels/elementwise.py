"""Elementary, logical and special functions in PyTorch."""

from typing import Any

import torch
from torch import Tensor

sin, cos, tan, sinh, cosh = torch.sin, torch.cos, torch.tan, torch.sinh, torch.cosh
asin, acos, atan, atan2 = torch.asin, torch.acos, torch.atan, torch.atan2
asinh, acosh, atanh = torch.asinh, torch.acosh, torch.atanh
exp2, log, log2, log10 = torch.exp2, torch.log, torch.log2, torch.log10
sqrt, rsqrt, square, reciprocal = torch.sqrt, torch.rsqrt, torch.square, torch.reciprocal
deg2rad, rad2deg, hypot, logaddexp = torch.deg2rad, torch.rad2deg, torch.hypot, torch.logaddexp
negative, positive, sign, copysign = torch.neg, torch.positive, torch.sgn, torch.copysign
real, imag, conj = torch.real, torch.imag, torch.conj_physical
floor, ceil, trunc, round = torch.floor, torch.ceil, torch.trunc, torch.round
minimum, fmax, fmin, fmod = torch.minimum, torch.fmax, torch.fmin, torch.fmod
nextafter, heaviside, gcd, lcm = torch.nextafter, torch.heaviside, torch.gcd, torch.lcm

equal, not_equal, less, less_equal = torch.eq, torch.ne, torch.lt, torch.le
greater, greater_equal = torch.gt, torch.ge
isnan, isinf, isfinite, signbit = torch.isnan, torch.isinf, torch.isfinite, torch.signbit
logical_and, logical_or = torch.logical_and, torch.logical_or
logical_xor, logical_not = torch.logical_xor, torch.logical_not
bitwise_and, bitwise_or = torch.bitwise_and, torch.bitwise_or
bitwise_xor, bitwise_invert = torch.bitwise_xor, torch.bitwise_not
bitwise_left_shift, bitwise_right_shift = torch.bitwise_left_shift, torch.bitwise_right_shift

erf, erfc, erfinv, logit, sinc = torch.erf, torch.erfc, torch.erfinv, torch.logit, torch.sinc
lgamma, digamma, i0, xlogy = torch.lgamma, torch.digamma, torch.i0, torch.xlogy


def clip(x: Tensor, min: Any, max: Any) -> Tensor:
    return torch.clamp(x, min, max)


def nan_to_num(x: Tensor, nan: float, posinf: Any, neginf: Any) -> Tensor:
    return torch.nan_to_num(x, nan, posinf, neginf)


def erfcx(x: Tensor) -> Any:
    return torch.special.erfcx(x)


def ndtr(x: Tensor) -> Any:
    return torch.special.ndtr(x)


def log_ndtr(x: Tensor) -> Any:
    return torch.special.log_ndtr(x)


def ndtri(x: Tensor) -> Any:
    return torch.special.ndtri(x)


def i0e(x: Tensor) -> Any:
    return torch.special.i0e(x)


def i1(x: Tensor) -> Any:
    return torch.special.i1(x)


def i1e(x: Tensor) -> Any:
    return torch.special.i1e(x)


def entr(x: Tensor) -> Any:
    return torch.special.entr(x)


def xlog1py(x: Tensor, y: Tensor) -> Any:
    return torch.special.xlog1py(x, y)
