from typing import Any

from numpy import fft as transforms

from opvet.backends.numpy.kernels import _wide

fft, ifft, irfft = transforms.fft, transforms.ifft, transforms.irfft


def rfft(x: Any, n: int | None, axis: int, norm: Any) -> Any:
    return transforms.rfft(_wide(x), n, axis, norm)


def rfftn(x: Any, s: Any, axes: Any, norm: Any) -> Any:
    return transforms.rfftn(_wide(x), s, axes, norm)
