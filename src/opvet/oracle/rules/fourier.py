"""The discrete Fourier transform."""

import math

import numpy as np

from opvet.oracle.core.arithmetic import BASIC_COST, LIBRARY_COST
from opvet.oracle.core.ball import SWEEP, Ball, inexact
from opvet.oracle.core.rounding import rounded


def transform(x: Ball, axis: int, inverse: bool) -> Ball:
    """Transform along an axis, with no scaling in either direction.

    An FFT takes each input to each result through log2(n) butterflies, so every result errs in
    proportion to its whole row, however small it is itself. A prime length takes longer
    transforms by Bluestein's method, and a plain matrix product fits the same bound.
    """
    x = inexact(x)
    SWEEP.get().traits.sums = True
    if inverse:
        value = np.fft.ifft(x.value, axis=axis, norm="forward")
    else:
        value = np.fft.fft(x.value, axis=axis)
    cost = LIBRARY_COST + 2 * BASIC_COST * math.log2(x.shape[axis])
    mass = x.size.sum(axis, keepdims=True)
    radius = cost * (mass * x.arithmetic.unit + x.shape[axis] * x.arithmetic.tiny)
    if x.arithmetic.loose:
        radius = radius + mass * (BASIC_COST * x.arithmetic.stored.unit)
    if x.carried is not None:
        radius = radius + x.carried.sum(axis, keepdims=True)
    radius = np.where(mass > x.arithmetic.working.largest, np.inf, radius)
    out = rounded(value, (x,), np.broadcast_to(radius, value.shape), BASIC_COST)
    return out.depends((x, lambda gradient, _: transform(gradient, axis, not inverse))).summed()
