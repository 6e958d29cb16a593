"""Telling truncation from rounding, which no single element shows under the loose budget."""

import numpy as np

from opvet.dtypes import Array


def direction_of_truncation(errors: Array) -> int:
    """-1 or 1 if errors, in ulp away from zero, lie within one ulp on that side. Otherwise 0.

    A constant that was rounded to the half type also biases every result. But that bias grows
    with the significand, so at most about 91% of such errors fit.
    """
    # float32 itself rounds a value that is very nearly representable, such as tanh(9).
    errors = errors[np.abs(errors) > 0.02]
    side = int(np.sign(errors.sum()))
    inside = np.count_nonzero((side * errors > 0) & (side * errors < 1)) / max(errors.size, 1)
    enough = inside >= 0.98 if errors.size >= 300 else inside == 1 and errors.size >= 100
    # The few errors that a division by 3 can have may all lie on one side by chance.
    quarters = np.histogram(side * errors, 4, (0, 1))[0]
    return side if enough and quarters.min() > errors.size / 10 else 0
