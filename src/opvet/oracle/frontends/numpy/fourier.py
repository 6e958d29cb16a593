"""Rules for np.fft, written in one complex transform."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opvet.oracle.frontends.numpy.traced import FUNCTIONS, Traced
from opvet.oracle.rules.fourier import transform


def _resized(x: Any, n: int, axis: int) -> Any:
    """Cut an axis to this length, or fill it up with zeros."""
    if n < 1:
        raise ValueError(f"a transform cannot have {n} points")
    widths = [(0, 0)] * x.ndim
    widths[axis] = 0, max(n - x.shape[axis], 0)
    return x if n == x.shape[axis] else np.take(np.pad(x, widths), np.arange(n), axis)


def _fft(
    x: Any, n: int | None = None, axis: int = -1, norm: Any = None, *, inverse: bool = False
) -> Any:
    n = x.shape[axis] if n is None else n
    out = Traced(transform(_resized(x, n, axis).ball, axis, inverse))
    divisors = {"backward": n if inverse else 1, "forward": 1 if inverse else n}
    divisor = math.sqrt(n) if norm == "ortho" else divisors[norm or "backward"]
    return out if divisor == 1 else out / divisor


_ifft = partial(_fft, inverse=True)


def _rfft(x: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    out = _fft(x, n, axis, norm)
    return _resized(out, out.shape[axis] // 2 + 1, axis)


def _irfft(x: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    n = 2 * (x.shape[axis] - 1) if n is None else n
    half = _resized(x, n // 2 + 1, axis)
    mirrored = np.conj(np.take(half, np.arange((n - 1) // 2, 0, -1), axis))
    return np.real(_ifft(np.concatenate([half, mirrored], axis), n, axis, norm))


def _over_axes(
    last: Callable[..., Any], others: Callable[..., Any], usual: Sequence[int] | None
) -> Callable[..., Any]:
    def rule(x: Any, s: Any = None, axes: Any = usual, norm: Any = None) -> Any:
        axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
        lengths = [None] * len(axes) if s is None else s
        steps = zip([*[others] * (len(axes) - 1), last], lengths, axes, strict=True)
        # The step that takes reals comes first, and the one that gives them last.
        for step, n, axis in list(steps)[:: 1 if last is _irfft else -1]:
            x = step(x, x.shape[axis] if n == -1 else n, axis, norm)
        return x

    return rule


for _name, _last, _others in (
    ("fft", _fft, _fft),
    ("ifft", _ifft, _ifft),
    ("rfft", _rfft, _fft),
    ("irfft", _irfft, _ifft),
):
    FUNCTIONS[getattr(np.fft, _name)] = _last
    FUNCTIONS[getattr(np.fft, f"{_name}2")] = _over_axes(_last, _others, (-2, -1))
    FUNCTIONS[getattr(np.fft, f"{_name}n")] = _over_axes(_last, _others, None)
