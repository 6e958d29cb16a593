from typing import Any

import torch
from torch import Tensor

exp, log1p, expm1, tanh, abs = torch.exp, torch.log1p, torch.expm1, torch.tanh, torch.abs
sin, cos, tan, sinh, cosh = torch.sin, torch.cos, torch.tan, torch.sinh, torch.cosh
asin, acos, atan = torch.asin, torch.acos, torch.atan
asinh, acosh, atanh = torch.asinh, torch.acosh, torch.atanh
exp2, log, log2, log10 = torch.exp2, torch.log, torch.log2, torch.log10
sqrt, rsqrt, square, reciprocal = torch.sqrt, torch.rsqrt, torch.square, torch.reciprocal
deg2rad, rad2deg = torch.deg2rad, torch.rad2deg
negative, positive, sign = torch.neg, torch.positive, torch.sgn
real, imag, conj = torch.real, torch.imag, torch.conj_physical
floor, ceil, trunc, round = torch.floor, torch.ceil, torch.trunc, torch.round


def clip(x: Tensor, min: Any, max: Any) -> Tensor:
    return torch.clamp(x, min, max)


def nan_to_num(x: Tensor, nan: float, posinf: Any, neginf: Any) -> Tensor:
    return torch.nan_to_num(x, nan, posinf, neginf)
