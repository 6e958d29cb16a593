import functools
from typing import Any

import numpy as np

from opvet.backends.numpy.kernels import _like, _wide

add, subtract, multiply, divide, pow = np.add, np.subtract, np.multiply, np.divide, np.power
maximum, floor_divide, remainder = np.maximum, np.floor_divide, np.remainder
atan2 = np.atan2
hypot, logaddexp = np.hypot, np.logaddexp
copysign = np.copysign
minimum, fmax, fmin, fmod = np.minimum, np.fmax, np.fmin, np.fmod
nextafter, heaviside = np.nextafter, np.heaviside


def add_n(*xs: Any) -> Any:
    return _like(functools.reduce(np.add, map(_wide, xs)), xs[0])
