"""Resizing the last two axes of a batch of images, without antialiasing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.recipes import LONG, LONG_COLUMNS, VAST, each, forward
from opvet.inputs.specs import Family, Form, Recipe, Samples, Shape
from opvet.ops.movement import MOVED
from opvet.ops.operator import operator
from opvet.ops.pooling import planes
from opvet.oracle.conventions import absent


def _resizing(switch: str, recipes: Sequence[Recipe]) -> Family:
    def form(shape: Shape, size: Shape, on: bool = False) -> Form:
        return Form((planes(shape),), {"size": size, switch: on})

    def family(dtype: DType) -> Samples:
        # No sample falls between two pixels unless its position is exact in floating point.
        sizes = [(5, 7), (10, 14), (3, 4), (1, 1), (8, 3), (5, 16)]
        return Samples(
            recipes=recipes,
            typical=[form((2, 4, 3, 5), (7, 8)), form((2, 3, 5, 7), (4, 9), True)],
            edges=[
                *(form((1, 2, 5, 7), size, on) for size in sizes for on in (False, True)),
                *(form((2, 1, 1, 1), (2, 3), on) for on in (False, True)),
                form((1, 2, 8, 4), (4, 2)),
                form((0, 2, 3, 3), (4, 4)),
                form((1, 37, 2, 2), (4, 4)),
            ],
            long=[
                form((1, 1, 1, LONG), (1, 2 * LONG)).using(Recipe("normal")),
                form((1, 2, 1, 1), (53, 59)).using(LONG_COLUMNS),
            ],
            vast=[form((VAST, 1, 1, 1), (1, 1)).using(forward("normal"))],
        )

    return family


@operator(_resizing("centred", MOVED), signed_zeros=True)
def interpolate_nearest(x: Any, *, size: Shape, centred: bool = False) -> Any:
    """Pixel i copies pixel floor(i * scale), or floor((i + 1/2) * scale) if `centred`."""
    for axis, count in enumerate(size, 2):
        x = np.take(x, (2 * np.arange(count) + centred) * x.shape[axis] // (2 * count), axis)
    return x


def _resample(x: Any, count: int, corners: bool, reach: int, kernel: Callable[[Any], Any]) -> Any:
    """Resize the last axis. Beyond its ends the outermost pixels repeat."""
    length, steps = x.shape[-1], np.arange(count)[:, None]

    def positions(one: Any) -> Any:
        if corners:
            return one * (length - 1) / max(count - 1, 1) * steps
        return one * length / count * (steps + 0.5) - 0.5

    # A kernel rounds the positions too, and may then read the pixel on the other side.
    taps = np.rint(positions(1.0)).astype(int) + np.arange(-reach, reach + 1)
    weights = kernel(np.abs(positions(np.ones_like(x, shape=())) - taps)) + absent(x)
    return np.sum(np.take(x, np.clip(taps, 0, length - 1), -1) * weights, -1)


def _interpolate(x: Any, size: Shape, *method: Any) -> Any:
    for count in reversed(size):
        x = np.swapaxes(_resample(x, count, *method), -1, -2)
    return x


def _triangle(distance: Any) -> Any:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Any, a: float = -0.75) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


_BLENDING = _resizing("align_corners", each("normal", "varied, offset, huge, small, constant"))


@operator(_BLENDING)
def interpolate_bilinear(x: Any, *, size: Shape, align_corners: bool = False) -> Any:
    return _interpolate(x, size, align_corners, 1, _triangle)


@operator(_BLENDING)
def interpolate_bicubic(x: Any, *, size: Shape, align_corners: bool = False) -> Any:
    """By Keys' kernel with a = -0.75."""
    return _interpolate(x, size, align_corners, 2, _cubic)
