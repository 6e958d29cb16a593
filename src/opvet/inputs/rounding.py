"""Patterns of values that are hard for casts and quantisers."""

import numpy as np

from opvet.dtypes import BFLOAT16, FLOAT16, Array, Minifloat
from opvet.inputs.draw import Draw, Pattern


def halfway(draw: Draw) -> Array:
    """Exactly between two neighbours in a half type."""
    bits = draw.rng.choice([FLOAT16.precision, BFLOAT16.precision], (draw.rows, draw.n))
    return draw.signed(1 + (2 * draw.whole(0, 100) + 1) * np.exp2(-bits))


def float8_ties(draw: Draw) -> Array:
    """Numbers of the float8 types, the midpoints between them, and the neighbours of both."""
    sizes = draw.whole(16, 31) * np.exp2(draw.whole(-21, 12))
    return draw.signed(sizes * (1 + draw.whole(-1, 1) * 2 * draw.dtype.unit))


def near_halves(draw: Draw) -> Array:
    """Multiples of a half and their neighbours, up to where the type holds only whole numbers."""
    sizes = np.exp2(draw.uniform(0, 1) ** 3 * (draw.dtype.precision + 2))
    return draw.signed(np.floor(sizes) / 2 * (1 + draw.whole(-2, 2) * draw.dtype.unit))


def thresholds(top: float, dtype: Minifloat | None) -> Pattern:
    """Blocks whose largest value is a format's own times a power of two. The others then lie on a
    midpoint between two of its codes, or just beside one."""

    def pattern(draw: Draw) -> Array:
        sizes = draw.uniform(0, 1) ** (3 if dtype else 1) * top
        step = dtype.spacing(sizes) if dtype else 1
        beside = (
            np.sign(draw.whole(-1, 1)) * draw.rng.choice([2, 64], sizes.shape) * draw.dtype.unit
        )
        sizes = np.minimum((sizes // step + 0.5) * step * (1 + beside), top)
        sizes[:, 3 % draw.n :: 16] = top
        return draw.signed(sizes * 2.0 ** draw.rng.integers(-8, 1))

    return pattern


def blocks(draw: Draw) -> Array:
    """Runs of the usual lengths of a quantiser's block, each of its own size, or all zeros."""
    lengths = np.resize([32, 16, 128, draw.n], (draw.rows, 1))
    numbers = np.arange(draw.rows)[:, None] * draw.n + np.arange(draw.n) // lengths
    scales = np.exp2(draw.whole(-12, 6)) * (draw.uniform(0, 1) < 0.7)
    scales[0, 0] = 0
    return np.asarray(draw.normal() * scales.flat[numbers] + 0.0)
