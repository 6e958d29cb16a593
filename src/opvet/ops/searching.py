"""Searching, selecting and sorting. NaN counts as larger than any number."""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import BOOL, DType
from opvet.inputs.recipes import LONG, VAST, each, forward
from opvet.inputs.specs import Form, Recipe, Samples, Shape, Slot, aligned
from opvet.ops.manipulation import MOVED, rigid
from opvet.ops.operator import ANY, ORDERED, operator
from opvet.ops.reductions import along, reducing_something, rows
from opvet.ops.unary import SHAPES, with_attributes
from opvet.oracle.conventions import settled


def locating(dtype: DType) -> Samples:
    samples = reducing_something(dtype)
    edges = [form for form in samples.edges if not isinstance(form.attributes["axis"], tuple)]
    return replace(samples, edges=edges)


@operator(locating, ORDERED, differentiable=False)
def argmax(x: Any, *, axis: int | None = None, keepdims: bool = False) -> Any:
    return np.argmax(x, axis, keepdims=keepdims)


@operator(locating, ORDERED, differentiable=False)
def argmin(x: Any, *, axis: int | None = None, keepdims: bool = False) -> Any:
    return np.argmin(x, axis, keepdims=keepdims)


def conditions(dtype: DType) -> Samples:
    def form(*shapes: Shape) -> Form:
        condition, *branches = aligned(*shapes).slots
        return Form((replace(condition, dtype=BOOL), *branches))

    return Samples(
        recipes=MOVED,
        typical=[form((23, 37), (23, 37), (23, 37))],
        edges=[
            *(form(shape, shape, shape) for shape in SHAPES),
            form((), (5, 7), (5, 7)),
            form((5, 7), (), ()),
            form((5, 1), (7,), (5, 7)),
            form((7,), (5, 7), (5, 1)),
            form((2, 1, 4), (3, 1), (2, 3, 4)),
        ],
        long=[form((LONG,), (LONG,), (LONG,))],
        vast=[form((VAST,), (VAST,), (VAST,))],
    )


@operator(conditions, ANY, signed_zeros=True)
def where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y)


def scattered(dtype: DType) -> Samples:
    return Samples(
        recipes=[*each("tied", "sparse, tiny, wide", "zeros"), forward("special")],
        typical=[aligned((9, 37)), aligned((2, 3, 5, 7))],
        edges=[aligned(shape) for shape in SHAPES if shape],
        long=[aligned((2, LONG))],
        vast=[aligned((VAST,))],
    )


@operator(scattered, ANY, differentiable=False)
def nonzero(x: Any) -> Any:
    return np.nonzero(settled(x != 0))


def sorted_tables(dtype: DType) -> Samples:
    def form(length: int, shape: Shape, side: str) -> Form:
        # Repeated entries, which the values often equal, tell the two sides apart.
        table = np.floor(np.linspace(0 if dtype.kind == "u" else -8, 8, length)) / 2
        known = Slot((length,), (None,), fixed=table if dtype.inexact else table.astype(int))
        return Form((known, *aligned(shape).slots), {"side": side})

    sizes: list[tuple[int, Shape]] = [(0, (3,)), (1, (9,)), (2, (9,)), (7, ()), (7, (0,))]
    sizes += [(64, (2, 3, 4)), (33, (257,))]
    return Samples(
        recipes=[*each("whole, normal", "sweep, wide, tiny"), forward("special")],
        typical=[form(37, (9, 37), "left"), form(20, (9, 37), "right")],
        edges=[form(*size, side) for size in sizes for side in ("left", "right")],
        long=[form(LONG, (2, 37), "right"), form(9, (2, LONG), "left")],
        vast=[form(5, (VAST,), "right")],
    )


@operator(sorted_tables, ORDERED, differentiable=False)
def searchsorted(x1: Any, x2: Any, *, side: str = "left") -> Any:
    values = np.expand_dims(x2, -1)
    return np.sum(~(x1 >= values if side == "left" else x1 > values), -1)


def _unsorted(dtype: DType) -> Samples:
    recipes = [*each("normal", "tied, wide, offset, constant, masked"), forward("special")]
    return rows(dtype, recipes, Recipe("normal, tied"))


def sorting(dtype: DType) -> Samples:
    return with_attributes(_unsorted(dtype), {"descending": False}, {"descending": True})


@operator(sorting, ORDERED)
def sort(x: Any, *, axis: int = -1, descending: bool = False) -> Any:
    return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)


@operator(sorting, ORDERED, differentiable=False)
def argsort(x: Any, *, axis: int = -1, descending: bool = False) -> Any:
    """Stable: equal elements keep their order, whichever way the sort runs."""
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def leaders(dtype: DType) -> Samples:
    def form(shape: Shape, axis: int, k: int) -> Form:
        return rigid(along(shape, axis, k=k), axis)

    return Samples(
        recipes=_unsorted(dtype).recipes,
        typical=[form((25, 37), -1, 5), form((5, 19, 5), 1, 3)],
        edges=[
            *(form((3, 3, 3), axis, 2) for axis in (0, 1, 2, -2, -3)),
            *(form((2, 64), -1, k) for k in (0, 1, 33, 64)),
            form((1,), 0, 1),
            form((0, 3), -1, 2),
        ],
        long=[form((2, LONG), -1, 8), form((2, LONG), -1, 1100)],
        vast=[form((1, VAST), -1, 50)],
        edge_recipes=each("normal", "negative", "tied"),
    )


@operator(leaders, ORDERED)
def topk(x: Any, *, k: int, axis: int = -1) -> Any:
    """The k largest, in descending order, and their positions. Equal ones come in any order."""
    last = x.shape[axis] - 1 - np.arange(k)
    return np.take(np.sort(x, axis), last, axis), np.take(np.argsort(x, axis), last, axis)
