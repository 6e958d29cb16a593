"""Reshaping, padding, joining, splitting, repeating and rearranging tensors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.axes import Axis, Shape
from opvet.inputs.plans import LONG, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import CallSpec, CaseSet, TensorSpec, ValuePlan, aligned, in_every_dtype
from opvet.ops.operator import ANY, Reference, operator
from opvet.ops.unary import SHAPES

MOVED = [*each("normal", "wide"), forward("special"), NON_FINITE_UPSTREAM]
AXES = (0, 1, 2, -1, -2, -3)
_NORMAL = ValuePlan("normal")


def rigid(spec: CallSpec, axis: int | None = None) -> CallSpec:
    """Fix the size of an axis, or of all, because an attribute depends on it."""

    def fix(tensor: TensorSpec) -> TensorSpec:
        axes = list(tensor.axes)
        for position in range(len(axes)) if axis is None else [axis]:
            axes[position] = None
        return replace(tensor, axes=tuple(axes))

    return replace(spec, tensors=tuple(map(fix, spec.tensors)))


def moves(
    typical: CallSpec,
    *edges: CallSpec,
    long: CallSpec,
    vast: CallSpec | None = None,
    name: str | None = None,
) -> Callable[[Reference], Reference]:
    """Register an operator that only moves elements, and so is the same in every dtype."""
    family = in_every_dtype(MOVED, typical, *edges, long=long, vast=vast)
    return operator(family, ANY, name=name, signed_zeros=True)


def joined(shape: Shape, axis: int, *lengths: int) -> CallSpec:
    (whole,) = aligned(shape).tensors

    def part(number: int, length: int) -> TensorSpec:
        sizes, axes = list(shape), list(whole.axes)
        sizes[axis], axes[axis] = length, Axis(f"part{number}")
        return TensorSpec(tuple(sizes), tuple(axes))

    return CallSpec(tuple(part(*pair) for pair in enumerate(lengths)), {"axis": axis})


@moves(
    joined((9, 1), 1, 37, 5, 16),
    *(joined((3, 3, 3), axis, 2, 3) for axis in AXES),
    joined((1,), 0, 5),
    joined((1, 4), 0, 0, 2, 0),
    joined((0, 1), 1, 2, 3),
    joined((2, 1), -1, *[1, 2] * 5),
    long=joined((2, 1), -1, LONG, 3),
    vast=joined((1,), 0, 3, VAST),
)
def concat(*xs: Any, axis: int = 0) -> Any:
    return np.concatenate(xs, axis)


@moves(
    aligned(*[(9, 37)] * 3, axis=1),
    *(aligned((3, 3), (3, 3), axis=axis) for axis in AXES),
    aligned((), (), axis=0),
    aligned((5,), axis=-1),
    aligned((0, 3), (0, 3), axis=1),
    long=aligned((LONG,), (LONG,), axis=-1),
    vast=aligned((VAST,), (VAST,), axis=0),
)
def stack(*xs: Any, axis: int = 0) -> Any:
    return np.stack(xs, axis)


@moves(
    aligned((9, 3, 37), axis=1),
    *(aligned((2, 3, 2), axis=axis) for axis in AXES),
    aligned((3,), axis=0),
    aligned((1, 4), axis=0),
    aligned((2, 0), axis=0),
    long=aligned((LONG, 2), axis=-1),
)
def unstack(x: Any, *, axis: int = 0) -> Any:
    return np.unstack(x, axis=axis)


@moves(
    rigid(aligned((9, 1, 37), shape=(2, 9, 3, 37))),
    *(rigid(aligned(s, shape=(3, 3))) for s in ((), (1,), (3,), (3, 1), (1, 3), (3, 3))),
    rigid(aligned((), shape=())),
    rigid(aligned((1, 3), shape=(0, 3))),
    long=rigid(aligned((2,), shape=(LONG, 2))),
)
def broadcast_to(x: Any, *, shape: Shape) -> Any:
    return np.broadcast_to(x, shape)


@moves(
    aligned((9, 1, 37), (3, 1)),
    aligned((), (5,)),
    aligned((4, 4), (4, 4)),
    aligned((4, 1), (4,), ()),
    aligned((0, 3), (1, 3)),
    long=aligned((LONG, 1), (2,)),
)
def broadcast_arrays(*xs: Any) -> Any:
    return np.broadcast_arrays(*xs)


@moves(
    aligned((9, 37), axis=1),
    *(aligned((3, 4), axis=axis) for axis in AXES),
    aligned((), axis=0),
    aligned((0, 3), axis=-1),
    long=aligned((LONG,), axis=0),
)
def expand_dims(x: Any, *, axis: int = 0) -> Any:
    return np.expand_dims(x, axis)


@moves(
    aligned((9, 1, 37), axis=1),
    *(aligned((1, 3, 1, 1), axis=axis) for axis in (0, 2, -1, -4, (0, 2), (-1, 0))),
    aligned((1,), axis=0),
    aligned((0, 1), axis=1),
    long=aligned((1, LONG), axis=0),
)
def squeeze(x: Any, *, axis: int | tuple[int, ...]) -> Any:
    return np.squeeze(x, axis)


@moves(
    aligned((9, 37), axis=-1),
    *(aligned((3, 3, 3), axis=axis) for axis in (*AXES, None, (0, 2), (-1, 1))),
    aligned((1,), axis=0),
    aligned((0, 3), axis=0),
    aligned((2, 64), axis=1),
    long=aligned((2, LONG), axis=None),
    vast=aligned((VAST,), axis=0),
)
def flip(x: Any, *, axis: int | tuple[int, ...] | None = None) -> Any:
    return np.flip(x, axis)


@moves(
    aligned((9, 37), shift=5, axis=-1),
    *(aligned((3, 3, 3), shift=1, axis=axis) for axis in (*AXES, None)),
    *(aligned((2, 5), shift=shift, axis=1) for shift in (0, -2, 5, 13, -11)),
    aligned((3, 4, 5), shift=(2, -1), axis=(2, 0)),
    aligned((0, 3), shift=1, axis=0),
    long=aligned((2, LONG), shift=-1025, axis=1),
    vast=aligned((VAST,), shift=3, axis=0),
)
def roll(x: Any, *, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Any:
    return np.roll(x, shift, axis)


@moves(
    aligned((5, 3, 37), axes=(2, 0, 1)),
    *(aligned((3, 3, 3), axes=axes) for axes in ((0, 1, 2), (1, 2, 0), (2, 1, 0), (0, 2, 1))),
    aligned((2, 3, 4, 5), axes=(0, 2, 3, 1)),
    aligned((4,), axes=(0,)),
    aligned((0, 3), axes=(1, 0)),
    long=aligned((67, 131), axes=(1, 0)),
    vast=aligned((VAST, 2), axes=(1, 0)),
)
def permute_dims(x: Any, *, axes: Sequence[int]) -> Any:
    return np.transpose(x, axes)


@moves(
    aligned((5, 3, 37), source=0, destination=-1),
    *(aligned((3, 3, 3), source=a, destination=b) for a, b in ((0, 2), (-1, 0), (1, 1), (1, -3))),
    aligned((2, 3, 4, 5), source=(0, 1), destination=(-1, 0)),
    aligned((0, 3), source=0, destination=1),
    long=aligned((67, 131), source=1, destination=0),
)
def moveaxis(x: Any, *, source: int | Sequence[int], destination: int | Sequence[int]) -> Any:
    return np.moveaxis(x, source, destination)


@moves(
    aligned((2, 9, 37)),
    *map(aligned, ((1, 1), (4, 4), (1, 5), (0, 3), (3, 3, 3), (2, 1, 3, 4), (64, 32))),
    long=aligned((67, 131)),
)
def matrix_transpose(x: Any) -> Any:
    return np.matrix_transpose(x)


@moves(
    aligned((9, 37), repeats=3, axis=1),
    *(aligned((3, 3, 3), repeats=2, axis=axis) for axis in (*AXES, None)),
    *(aligned((2, 5), repeats=repeats, axis=0) for repeats in (0, 1)),
    aligned((0, 3), repeats=2, axis=1),
    long=aligned((LONG,), repeats=2, axis=0),
)
def repeat(x: Any, *, repeats: int, axis: int | None = None) -> Any:
    return np.repeat(x, repeats, axis)


@moves(
    aligned((9, 37), repetitions=(2, 3)),
    *(aligned((3, 3), repetitions=r) for r in ((1, 1), (2,), (2, 1), (2, 1, 2), (0, 2))),
    aligned((), repetitions=(3,)),
    aligned((0, 3), repetitions=(2, 2)),
    long=aligned((LONG,), repetitions=(2,)),
)
def tile(x: Any, *, repetitions: Sequence[int]) -> Any:
    return np.tile(x, repetitions)


_triangle = moves(
    aligned((2, 9, 37), k=0),
    *(aligned(shape, k=k) for shape in ((4, 4), (5, 3)) for k in (-6, -1, 0, 2, 6)),
    aligned((1, 1), k=0),
    aligned((0, 3), k=0),
    aligned((2, 2, 3, 3), k=1),
    long=aligned((67, 131), k=-3),
)


@_triangle
def tril(x: Any, *, k: int = 0) -> Any:
    return np.tril(x, k)


@_triangle
def triu(x: Any, *, k: int = 0) -> Any:
    return np.triu(x, k)


@moves(
    aligned((9, 7, 37), offset=0),
    *(aligned(shape, offset=k) for shape in ((4, 4), (2, 5, 3)) for k in (-2, 0, 1, 6)),
    aligned((1, 1), offset=0),
    aligned((0, 3), offset=0),
    long=aligned((67, 131), offset=3),
)
def diagonal(x: Any, *, offset: int = 0) -> Any:
    """Of the last two axes, as in the Array API."""
    return np.diagonal(x, offset, -2, -1)


def _reshaping(shape: Shape, target: Shape) -> CallSpec:
    return rigid(aligned(shape, shape=target))


def shapes(dtype: DType) -> CaseSet:
    pairs: list[tuple[Shape, Shape]] = [
        *(((), target) for target in ((), (1,), (1, 1))),
        *(((2, 3, 4), target) for target in ((2, 3, 4), (-1,), (4, -1), (-1, 1, 2), (4, 3, 2))),
        ((1, 1), ()),
        ((0, 3), (3, 0)),
        ((2, 0), (0, 5, 1)),
        ((64,), (8, 8)),
    ]
    return CaseSet(
        plans=MOVED,
        typical=[_reshaping((9, 37), (37, 9)), _reshaping((2, 3, 4, 5), (6, 20))],
        edges=[_reshaping(*pair) for pair in pairs],
        long=[_reshaping((2, LONG), (LONG, 2)).using(_NORMAL)],
        vast=[_reshaping((VAST,), (1, VAST)).using(_NORMAL)],
    )


@operator(shapes, ANY, signed_zeros=True)
def reshape(x: Any, *, shape: Shape) -> Any:
    return np.reshape(x, shape)


def axis_ranges(dtype: DType) -> CaseSet:
    def spec(shape: Shape, start: int = 0, stop: int = -1) -> CallSpec:
        return aligned(shape, start_axis=start, stop_axis=stop)

    ranges = [(0, 1), (1, 2), (1, -1), (-3, -2), (2, 2), (0, 3), (-1, -1)]
    return CaseSet(
        plans=MOVED,
        typical=[spec((9, 37)), spec((2, 3, 4, 5), 1, 2)],
        edges=[
            *map(spec, SHAPES),
            *(spec((2, 3, 2, 4), *r) for r in ranges),
            spec((2, 0, 3), 0, 1),
        ],
        long=[spec((2, LONG)).using(_NORMAL)],
        vast=[spec((1, VAST)).using(_NORMAL)],
    )


@operator(axis_ranges, ANY, signed_zeros=True)
def flatten(x: Any, *, start_axis: int = 0, stop_axis: int = -1) -> Any:
    shape = x.shape or (1,)
    start, stop = start_axis % len(shape), stop_axis % len(shape) + 1
    return np.reshape(x, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def margins(dtype: DType) -> CaseSet:
    def spec(
        shape: Shape, *widths: tuple[int, int], mode: str = "constant", fill: int = 0
    ) -> CallSpec:
        padded = aligned(shape, pad_width=widths, mode=mode, constant_values=fill)
        # A reflection needs more elements than it adds, so its sizes stay as they are.
        return padded if mode == "constant" else rigid(padded)

    modes = ("constant", "reflect", "edge", "wrap")
    return CaseSet(
        plans=MOVED,
        typical=[
            spec((9, 37), (1, 2), (3, 0)),
            spec((2, 5, 6), (0, 0), (2, 1), (1, 3), mode="reflect"),
        ],
        edges=[
            *(spec((5,), (4, 2), mode=mode) for mode in modes),
            *(spec((4, 4), (1, 2), (3, 0), mode=mode) for mode in modes),
            *(spec((2, 2, 3, 4), (0, 0), (0, 0), (0, 2), (1, 1), mode=mode) for mode in modes),
            spec((3, 4), (0, 0), (0, 0)),
            spec((3, 4), (2, 0), (0, 5), fill=1),
            spec((0, 3), (1, 1), (0, 2), fill=1),
            spec((1,), (3, 2), mode="edge"),
        ],
        long=[spec((2, LONG), (0, 1), (2, 3)).using(_NORMAL)],
        vast=[spec((VAST,), (1, 2)).using(_NORMAL)],
    )


@operator(margins, ANY, signed_zeros=True)
def pad(
    x: Any,
    *,
    pad_width: Sequence[tuple[int, int]],
    mode: Any = "constant",
    constant_values: float = 0,
) -> Any:
    if mode == "constant":
        return np.pad(x, pad_width, constant_values=constant_values)
    return np.pad(x, pad_width, mode)
