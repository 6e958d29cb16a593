"""Operators that move, convert or drop elements."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import DTYPES, FLOAT8S, FLOAT16, FLOAT32, INT64, DType
from opvet.inputs.recipes import LONG, MANY, SPOILED_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import Form, Recipe, Samples, Shape, Slot, aligned, named
from opvet.ops.operator import ANY, operator
from opvet.ops.unary import SHAPES

MOVED = [*each("normal", "wide"), forward("special"), SPOILED_UPSTREAM]
_NORMAL = Recipe("normal")
_TO_FLOAT8 = forward("float8 ties, varied, float8 ties, special")


def _picking(shape: Shape, indices: Shape, axis: int) -> Form:
    source = aligned(shape, along=axis).slots[0]
    picked = source.axes[axis]
    assert picked
    names = " ".join(f"i{number}" for number in range(len(indices)))
    return Form(
        (source, named(indices, names, dtype=INT64, index=picked.name, low=-1)), {"axis": axis}
    )


def indexing(dtype: DType) -> Samples:
    return Samples(
        recipes=[*MOVED, Recipe("normal", "tied")],
        typical=[_picking((9, 37), (13,), 0), _picking((3, 5, 4), (2, 4), 1)],
        edges=[
            *(_picking((3, 3, 3), (5,), axis) for axis in (0, 1, 2, -1, -2, -3)),
            _picking((5,), (), 0),
            _picking((4, 5), (), -1),
            _picking((4, 5), (0,), 1),
            _picking((0, 5), (3,), 1),
            _picking((1, 4), (3,), 0),
            _picking((4, 6), (1,), -1),
            _picking((70, 2), (3,), 0),
            _picking((6,), (2, 3, 2), -1),
        ],
        long=[
            _picking((LONG,), (LONG,), 0).using(_NORMAL),
            _picking((3, LONG), (4,), 0).using(_NORMAL),
            _picking((3, 2), (2 * MANY,), 0).using(Recipe("normal", "tied", "positive")),
        ],
        vast=[_picking((VAST,), (VAST,), -1).using(_NORMAL)],
    )


@operator(indexing, ANY, signed_zeros=True)
def take(x: Any, indices: Any, *, axis: int) -> Any:
    return np.take(x, indices, axis)


def _reshaping(shape: Shape, target: Shape) -> Form:
    return Form((Slot(shape, (None,) * len(shape)),), {"shape": target})


def shapes(dtype: DType) -> Samples:
    pairs: list[tuple[Shape, Shape]] = [
        *(((), target) for target in ((), (1,), (1, 1))),
        *(((2, 3, 4), target) for target in ((2, 3, 4), (-1,), (4, -1), (-1, 1, 2), (4, 3, 2))),
        ((1, 1), ()),
        ((0, 3), (3, 0)),
        ((2, 0), (0, 5, 1)),
        ((64,), (8, 8)),
    ]
    return Samples(
        recipes=MOVED,
        typical=[_reshaping((9, 37), (37, 9)), _reshaping((2, 3, 4, 5), (6, 20))],
        edges=[_reshaping(*pair) for pair in pairs],
        long=[_reshaping((2, LONG), (LONG, 2)).using(_NORMAL)],
        vast=[_reshaping((VAST,), (1, VAST)).using(_NORMAL)],
    )


@operator(shapes, ANY, signed_zeros=True)
def reshape(x: Any, *, shape: Shape) -> Any:
    return np.reshape(x, shape)


def axis_ranges(dtype: DType) -> Samples:
    def form(shape: Shape, start: int = 0, stop: int = -1) -> Form:
        return aligned(shape, start_axis=start, stop_axis=stop)

    ranges = [(0, 1), (1, 2), (1, -1), (-3, -2), (2, 2), (0, 3), (-1, -1)]
    return Samples(
        recipes=MOVED,
        typical=[form((9, 37)), form((2, 3, 4, 5), 1, 2)],
        edges=[
            *map(form, SHAPES),
            *(form((2, 3, 2, 4), *r) for r in ranges),
            form((2, 0, 3), 0, 1),
        ],
        long=[form((2, LONG)).using(_NORMAL)],
        vast=[form((1, VAST)).using(_NORMAL)],
    )


@operator(axis_ranges, ANY, signed_zeros=True)
def flatten(x: Any, *, start_axis: int = 0, stop_axis: int = -1) -> Any:
    shape = x.shape or (1,)
    start, stop = start_axis % len(shape), stop_axis % len(shape) + 1
    return np.reshape(x, (*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


def margins(dtype: DType) -> Samples:
    def form(shape: Shape, *widths: tuple[int, int], mode: str = "constant", fill: int = 0) -> Form:
        padded = aligned(shape, pad_width=widths, mode=mode, constant_values=fill)
        # A reflection needs more elements than it adds, so its sizes stay as they are.
        slot = replace(padded.slots[0], axes=(None,) * len(shape))
        return padded if mode == "constant" else replace(padded, slots=(slot,))

    modes = ("constant", "reflect", "edge", "wrap")
    return Samples(
        recipes=MOVED,
        typical=[
            form((9, 37), (1, 2), (3, 0)),
            form((2, 5, 6), (0, 0), (2, 1), (1, 3), mode="reflect"),
        ],
        edges=[
            *(form((5,), (4, 2), mode=mode) for mode in modes),
            *(form((4, 4), (1, 2), (3, 0), mode=mode) for mode in modes),
            *(form((2, 2, 3, 4), (0, 0), (0, 0), (0, 2), (1, 1), mode=mode) for mode in modes),
            form((3, 4), (0, 0), (0, 0)),
            form((3, 4), (2, 0), (0, 5), fill=1),
            form((0, 3), (1, 1), (0, 2), fill=1),
            form((1,), (3, 2), mode="edge"),
        ],
        long=[form((2, LONG), (0, 1), (2, 3)).using(_NORMAL)],
        vast=[form((VAST,), (1, 2)).using(_NORMAL)],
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


def conversions(dtype: DType) -> Samples:
    # Dropping an imaginary part is an error in the Array API.
    targets = [target for target in DTYPES.values() if dtype.kind != "c" or target.kind == "c"]
    usual = targets[-1] if dtype.kind == "c" else FLOAT16 if dtype is FLOAT32 else FLOAT32
    assorted = Recipe("varied" if dtype.kind == "c" else "normal, large, wide, special, halfway")
    return Samples(
        recipes=MOVED,
        typical=[aligned((9, 37), dtype=usual)],
        edges=[
            *(aligned((10, 37), dtype=target).using(assorted) for target in targets),
            *(aligned(shape, dtype=usual) for shape in SHAPES),
            *(aligned((20, 37), dtype=t).using(_TO_FLOAT8) for t in FLOAT8S if dtype.kind != "c"),
        ],
        long=[aligned((LONG,), dtype=usual).using(_NORMAL)],
        vast=[aligned((VAST,), dtype=usual).using(_NORMAL)],
    )


@operator(conversions, ANY, signed_zeros=True)
def cast(x: Any, *, dtype: Any) -> Any:
    return x.astype(dtype)


def chances(dtype: DType) -> Samples:
    # No input is zero, so that the result shows the mask.
    def form(shape: Shape, p: float, pattern: str = "nonzero") -> Form:
        return aligned(shape, p=p).using(Recipe(pattern))

    return Samples(
        recipes=each("nonzero", "varied"),
        typical=[aligned((9, 37), p=0.3), aligned((2, 3, 5, 7), p=0.5)],
        edges=[*(form(shape, 0.25) for shape in SHAPES), form((70,), 0.0), form((70,), 1.0)],
        long=[form((16, 1024), 0.1), form((4, LONG), 0.8)],
        vast=[form((2, VAST), 0.5)],
    )


@operator(chances, chance=lambda p: 1 - p)
def dropout(x: Any, *, p: float, keep: Any) -> Any:
    scale = 1 / (1 - np.full_like(x, p, shape=())) if p < 1 else 0
    return np.where(keep, x * scale, 0)
