"""Special functions."""

from typing import Any

import torch
from torch import Tensor

erf, erfc, erfinv, logit, sinc = torch.erf, torch.erfc, torch.erfinv, torch.logit, torch.sinc
lgamma, digamma, i0, xlogy = torch.lgamma, torch.digamma, torch.i0, torch.xlogy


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
