from typing import Any

import torch
from torch import Tensor


def fft(x: Tensor, n: int | None, axis: int, norm: str) -> Any:
    return torch.fft.fft(x, n, axis, norm)


def ifft(x: Tensor, n: int | None, axis: int, norm: str) -> Any:
    return torch.fft.ifft(x, n, axis, norm)


def rfft(x: Tensor, n: int | None, axis: int, norm: str) -> Any:
    return torch.fft.rfft(x, n, axis, norm)


def irfft(x: Tensor, n: int | None, axis: int, norm: str) -> Any:
    return torch.fft.irfft(x, n, axis, norm)


def rfftn(x: Tensor, s: Any, axes: Any, norm: str) -> Any:
    return torch.fft.rfftn(x, s, axes, norm)
