"""Fourier transforms. `n` cuts the input or fills it up with zeros, and `norm` is as in NumPy."""

from typing import Any

import numpy as np

from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG, each
from opvet.inputs.specs import CallSpec, ValuePlan, aligned, in_every_dtype
from opvet.ops.manipulation import rigid
from opvet.ops.operator import operator

_SIGNALS = each("normal", "one nonzero, constant, offset, varied, huge, small, whole")
_NORMAL = ValuePlan("normal")


def _along(shape: Shape, axis: int, n: int | None, norm: str) -> CallSpec:
    spec = aligned(shape, along=axis, n=n, axis=axis, norm=norm)
    # One point is too few for irfft to work out a length from.
    return spec if n else rigid(spec, axis)


# Libraries have one path for powers of two, one for small factors and one for large primes.
_LENGTHS = in_every_dtype(
    _SIGNALS,
    _along((14, 33), -1, None, "backward"),
    _along((2, 5, 3), 1, 16, "ortho"),
    _along((37, 3), 0, 15, "forward"),
    _along((3, 7), -1, 10, "forward"),
    _along((3, 2), -1, 1, "ortho"),
    _along((1, 1024), -1, 1024, "backward").using(_NORMAL),
    long=_along((2, LONG), -1, LONG, "backward").using(ValuePlan("normal, one nonzero")),
)


def _transform(name: str, kinds: str) -> None:
    @operator(_LENGTHS, kinds, name=name)
    def reference(x: Any, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Any:
        return getattr(np.fft, name)(x, n, axis, norm)


_transform("fft", "c")
_transform("ifft", "c")
_transform("rfft", "f")
_transform("irfft", "c")


def _over(shape: Shape, axes: Shape, s: Shape, norm: str) -> CallSpec:
    return aligned(shape, along=axes, s=s, axes=axes, norm=norm)


@operator(
    in_every_dtype(
        _SIGNALS,
        _over((7, 6, 9), (1, 2), (6, 9), "backward"),
        # The last axis that is named is halved, wherever it lies.
        _over((4, 3, 4), (2, 0), (5, 4), "ortho"),
        _over((3, 4, 5), (0, 1, 2), (2, 4, 8), "forward"),
    )
)
def rfftn(x: Any, *, s: Shape, axes: Shape, norm: Any = "backward") -> Any:
    return np.fft.rfftn(x, s, axes, norm)
