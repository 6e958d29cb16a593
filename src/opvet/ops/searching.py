"""Searching, selecting and sorting. NaN counts as larger than any number."""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import BOOL, DType
from opvet.inputs.axes import Shape
from opvet.inputs.plans import LONG, VAST, each, forward
from opvet.inputs.specs import CallSpec, CaseSet, TensorSpec, ValuePlan, aligned
from opvet.ops.manipulation import MOVED, rigid
from opvet.ops.operator import ANY, ORDERED, operator
from opvet.ops.reductions import along, reducing_something, rows
from opvet.ops.unary import SHAPES, with_attributes
from opvet.oracle.conventions import settled


def locating(dtype: DType) -> CaseSet:
    case_set = reducing_something(dtype)
    edges = [spec for spec in case_set.edges if not isinstance(spec.attributes["axis"], tuple)]
    return replace(case_set, edges=edges)


@operator(locating, ORDERED, differentiable=False)
def argmax(x: Any, *, axis: int | None = None, keepdims: bool = False) -> Any:
    return np.argmax(x, axis, keepdims=keepdims)


@operator(locating, ORDERED, differentiable=False)
def argmin(x: Any, *, axis: int | None = None, keepdims: bool = False) -> Any:
    return np.argmin(x, axis, keepdims=keepdims)


def conditions(dtype: DType) -> CaseSet:
    def spec(*shapes: Shape) -> CallSpec:
        condition, *branches = aligned(*shapes).tensors
        return CallSpec((replace(condition, dtype=BOOL), *branches))

    return CaseSet(
        plans=MOVED,
        typical=[spec((23, 37), (23, 37), (23, 37))],
        edges=[
            *(spec(shape, shape, shape) for shape in SHAPES),
            spec((), (5, 7), (5, 7)),
            spec((5, 7), (), ()),
            spec((5, 1), (7,), (5, 7)),
            spec((7,), (5, 7), (5, 1)),
            spec((2, 1, 4), (3, 1), (2, 3, 4)),
        ],
        long=[spec((LONG,), (LONG,), (LONG,))],
        vast=[spec((VAST,), (VAST,), (VAST,))],
    )


@operator(conditions, ANY, signed_zeros=True)
def where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(condition, x, y)


def scattered(dtype: DType) -> CaseSet:
    return CaseSet(
        plans=[*each("tied", "sparse, tiny, wide", "zeros"), forward("special")],
        typical=[aligned((9, 37)), aligned((2, 3, 5, 7))],
        edges=[aligned(shape) for shape in SHAPES if shape],
        long=[aligned((2, LONG))],
        vast=[aligned((VAST,))],
    )


@operator(scattered, ANY, differentiable=False)
def nonzero(x: Any) -> Any:
    return np.nonzero(settled(x != 0))


def sorted_tables(dtype: DType) -> CaseSet:
    def spec(length: int, shape: Shape, side: str) -> CallSpec:
        # Repeated entries, which the values often equal, tell the two sides apart.
        table = np.floor(np.linspace(0 if dtype.kind == "u" else -8, 8, length)) / 2
        known = TensorSpec((length,), (None,), fixed=table if dtype.inexact else table.astype(int))
        return CallSpec((known, *aligned(shape).tensors), {"side": side})

    sizes: list[tuple[int, Shape]] = [(0, (3,)), (1, (9,)), (2, (9,)), (7, ()), (7, (0,))]
    sizes += [(64, (2, 3, 4)), (33, (257,))]
    return CaseSet(
        plans=[*each("whole, normal", "sweep, wide, tiny"), forward("special")],
        typical=[spec(37, (9, 37), "left"), spec(20, (9, 37), "right")],
        edges=[spec(*size, side) for size in sizes for side in ("left", "right")],
        long=[spec(LONG, (2, 37), "right"), spec(9, (2, LONG), "left")],
        vast=[spec(5, (VAST,), "right")],
    )


@operator(sorted_tables, ORDERED, differentiable=False)
def searchsorted(x1: Any, x2: Any, *, side: str = "left") -> Any:
    values = np.expand_dims(x2, -1)
    return np.sum(~(x1 >= values if side == "left" else x1 > values), -1)


def _unsorted(dtype: DType) -> CaseSet:
    plans = [*each("normal", "tied, wide, offset, constant, masked"), forward("special")]
    return rows(dtype, plans, ValuePlan("normal, tied"))


def sorting(dtype: DType) -> CaseSet:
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


def leaders(dtype: DType) -> CaseSet:
    def spec(shape: Shape, axis: int, k: int) -> CallSpec:
        return rigid(along(shape, axis, k=k), axis)

    return CaseSet(
        plans=_unsorted(dtype).plans,
        typical=[spec((25, 37), -1, 5), spec((5, 19, 5), 1, 3)],
        edges=[
            *(spec((3, 3, 3), axis, 2) for axis in (0, 1, 2, -2, -3)),
            *(spec((2, 64), -1, k) for k in (0, 1, 33, 64)),
            spec((1,), 0, 1),
            spec((0, 3), -1, 2),
        ],
        long=[spec((2, LONG), -1, 8), spec((2, LONG), -1, 1100)],
        vast=[spec((1, VAST), -1, 50)],
        edge_plans=each("normal", "negative", "tied"),
    )


@operator(leaders, ORDERED)
def topk(x: Any, *, k: int, axis: int = -1) -> Any:
    """The k largest, in descending order, and their positions. Equal ones come in any order."""
    last = x.shape[axis] - 1 - np.arange(k)
    return np.take(np.sort(x, axis), last, axis), np.take(np.argsort(x, axis), last, axis)
