"""Reading and writing slices, diagonals and masked elements. Limits are as in Python's slices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import BOOL
from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG, VAST
from opvet.inputs.specs import CallSpec, aligned, named
from opvet.ops.manipulation import moves, rigid

Cut = tuple[int, ...]
"""An axis, a start, a stop and perhaps a step."""

_FAR = 2**31 - 1
"""Exporters write this for "to the end"."""


def _index(rank: int, axes: Shape, *limits: Shape) -> tuple[slice, ...]:
    index = [slice(None)] * rank
    for axis, *each in zip(axes, *limits, strict=True):
        index[axis] = slice(*each)
    return tuple(index)


def _sliced(shape: Shape, *cuts: Cut, **attributes: Any) -> CallSpec:
    names = ("axes", "starts", "stops", "steps")
    limits = dict(zip(names, zip(*cuts, strict=True), strict=False))
    return rigid(aligned(shape, **limits, **attributes))


@moves(
    _sliced((11, 41), (0, 1, 10), (1, 3, -1)),
    _sliced((4, 4, 4), (2, -3, _FAR), (0, -9, 2)),
    _sliced((5, 6), (-1, 2, 3)),
    _sliced((5, 6), (0, 4, 2)),
    long=_sliced((2, LONG), (1, 1, LONG)),
    vast=_sliced((VAST, 2), (1, 1, 2)),
    name="slice",
)
def plain_slice(x: Any, *, axes: Shape, starts: Shape, stops: Shape) -> Any:
    return x[_index(x.ndim, axes, starts, stops)]


@moves(
    _sliced((19, 75), (0, 1, 19, 2), (1, 2, -1, 3)),
    _sliced((4, 5, 6), (2, -1, -7, -2), (0, 3, 0, -1)),
    _sliced((5, 6), (1, -9, _FAR, 7)),
    _sliced((5, 6), (0, 4, 2, 2)),
    long=_sliced((2 * LONG,), (0, 1, _FAR, 2)),
)
def strided_slice(x: Any, *, axes: Shape, starts: Shape, stops: Shape, steps: Shape) -> Any:
    return x[_index(x.ndim, axes, starts, stops, steps)]


@moves(
    _sliced((9, 37), (0, 1, 8, 2), (1, 3, -1, 1), value=1),
    _sliced((4, 4, 4), (2, -3, _FAR, 2), value=0),
    _sliced((5, 6), (0, 4, 2, 1), value=1),
    long=_sliced((2, LONG), (1, 1, LONG, 1), value=1),
)
def slice_fill(
    x: Any, *, axes: Shape, starts: Shape, stops: Shape, steps: Shape, value: Any
) -> Any:
    return slice_scatter(x, value, axes=axes, starts=starts, stops=stops, steps=steps)


def _written(shape: Shape, update: Shape, *cuts: Cut) -> CallSpec:
    return replace(_sliced(shape, *cuts), tensors=_fixed(shape, update).tensors)


def _fixed(*shapes: Shape, **attributes: Any) -> CallSpec:
    return CallSpec(tuple(named(shape, "_ " * len(shape)) for shape in shapes), attributes)


@moves(
    _written((9, 37), (4, 33), (0, 1, 8, 2), (1, 3, -1, 1)),
    _written((4, 4, 4), (4, 1), (2, -3, _FAR, 2)),
    _written((5, 6), (6,), (0, 0, 5, 1)),
    long=_written((2, LONG), (2, LONG - 1), (1, 1, LONG, 1)),
)
def slice_scatter(
    x: Any, update: Any, *, axes: Shape, starts: Shape, stops: Shape, steps: Shape
) -> Any:
    """The update broadcasts to the slice."""
    out = x.copy()
    out[_index(x.ndim, axes, starts, stops, steps)] = update
    return out


@moves(
    _fixed((9, 37), sizes=(16, 1, 20), axis=1),
    _fixed((3, 3, 3), sizes=(1, 2), axis=-2),
    _fixed((5, 2), sizes=(2, 0, 3), axis=0),
    long=_fixed((2, LONG), sizes=(3, LONG - 3), axis=-1),
)
def split(x: Any, *, sizes: Sequence[int], axis: int = 0) -> Any:
    return np.split(x, np.cumsum(sizes)[:-1], axis)


@moves(
    rigid(aligned((9, 39), count=3, axis=1), 1),
    rigid(aligned((4, 4, 4), count=2, axis=-3), 0),
    rigid(aligned((2, 5, 3), count=5, axis=1), 1),
    long=rigid(aligned((LONG, 2), count=2, axis=-1), 1),
)
def chunk(x: Any, *, count: int, axis: int = 0) -> Any:
    """Split into equal parts."""
    return np.split(x, count, axis)


@moves(
    aligned((19,), offset=2),
    aligned((3,), offset=-1),
    *(rigid(aligned(shape, offset=k)) for shape, k in (((4, 7), 2), ((7, 4), -5))),
    long=aligned((67, 131), offset=0),
)
def diag(x: Any, *, offset: int = 0) -> Any:
    """A matrix with this diagonal, or the diagonal of this matrix."""
    return np.diag(x, offset)


@moves(
    _fixed((19, 19), value=1),
    *(_fixed(shape, value=0) for shape in ((3, 7), (7, 3))),
    long=_fixed((67, 131), value=1),
)
def fill_diagonal(x: Any, *, value: Any) -> Any:
    return diagonal_scatter(x, value)


@moves(
    _fixed((9, 5, 7), (9, 5), offset=1),
    _fixed((5, 3), (2,), offset=-3),
    _fixed((3, 3, 3), (3, 3), offset=0),
    long=_fixed((67, 131), (67,), offset=3),
)
def diagonal_scatter(x: Any, update: Any, *, offset: int = 0) -> Any:
    """Replace a diagonal of the last two axes."""
    out = x.copy()
    out[(..., *np.nonzero(np.eye(x.shape[-2], x.shape[-1], offset)))] = update
    return out


def _masked(shape: Shape, mask: Shape, **attributes: Any) -> CallSpec:
    return aligned(shape, mask, **attributes).with_tensors({1: {"dtype": BOOL}})


@moves(
    _masked((19, 37), (19, 37)),
    _masked((3, 4, 4), (4, 1)),
    _masked((1,), (1,)),
    long=_masked((LONG,), (LONG,)),
    vast=_masked((VAST,), (VAST,)),
)
def masked_select(x: Any, mask: Any) -> Any:
    return x[np.broadcast_to(np.asarray(mask), x.shape)]


@moves(
    _masked((9, 37), (9, 37), value=1),
    _masked((3, 4, 4), (4, 1), value=0),
    long=_masked((2, LONG), (LONG,), value=1),
)
def masked_fill(x: Any, mask: Any, *, value: Any) -> Any:
    return np.where(mask, np.full_like(x, value), x)
