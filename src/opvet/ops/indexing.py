"""Reading and writing at positions that a tensor gives.

Only `take` and `take_along_axis` are given negative positions.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import INT64, DType
from opvet.inputs.axes import Axis, Shape
from opvet.inputs.plans import LONG, MANY, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import CallSpec, CaseSet, TensorSpec, ValuePlan, aligned, named
from opvet.ops.manipulation import AXES, MOVED, joined, moves
from opvet.ops.operator import ANY, NUMBERS, operator
from opvet.oracle.composites import embedding

_NORMAL = ValuePlan("normal")
_REPEATS = ValuePlan("normal", "tied")
MANY_REPEATS = ValuePlan("positive", "positive", "positive")


def tables(dtype: DType) -> CaseSet:
    def spec(table: Shape, indices: Shape, padding: int | None = None) -> CallSpec:
        names = " ".join(f"i{number}" for number in range(len(indices)))
        tensors = named(table, "rows n"), named(indices, names, dtype=INT64, index="rows")
        return CallSpec(tensors, {"padding_index": padding})

    return CaseSet(
        plans=[*MOVED, _REPEATS],
        typical=[spec((9, 37), (13,)), spec((4, 5), (3, 4), 0)],
        edges=[
            *(spec((5, 3), indices) for indices in ((), (0,), (1,), (2, 3, 2))),
            *(spec((3, 4), (9,), padding).using(_NORMAL) for padding in (0, 1, 2)),
            *(spec(table, (3,)) for table in ((1, 4), (4, 1), (300, 2), (2, 64))),
        ],
        long=[
            spec((3, LONG), (4,)).using(_NORMAL),
            spec((LONG, 1), (LONG,)).using(_NORMAL),
            spec((2, 2), (2 * MANY,)).using(MANY_REPEATS),
        ],
        vast=[spec((VAST, 1), (VAST,)).using(_NORMAL)],
    )


operator(tables, signed_zeros=True)(embedding)


def _indexed(shape: Shape, indices: Shape, axis: int) -> tuple[TensorSpec, TensorSpec]:
    """A tensor, and positions along one of its axes. On the others they may cover only a part."""
    x = aligned(shape, along=axis).tensors[0]
    shared = [a if n == m else None for a, n, m in zip(x.axes, shape, indices, strict=True)]
    mine, theirs = list(shared), list(shared)
    mine[axis], theirs[axis] = Axis("places"), Axis("picks")
    return replace(x, axes=tuple(mine)), TensorSpec(
        indices, tuple(theirs), (axis,), INT64, "places"
    )


_PICKS: list[tuple[Shape, Shape, int]] = [
    *(((3, 3, 3), (3, 3, 3), axis) for axis in (0, 1, 2, -1, -3)),
    ((5,), (3,), 0),
    ((1, 4), (1, 4), 0),
    ((4, 5), (4, 0), 1),
    ((0, 5), (0, 3), 1),
    ((4, 6), (2, 3), 1),
    ((4, 3, 5), (2, 3, 4), 0),
    ((70, 17), (3, 17), 0),
]


def _picking(spec: Any, plans: list[ValuePlan], repeats: bool = True) -> CaseSet:
    crowded = [spec((2, 2), (2 * MANY, 2), 0).using(MANY_REPEATS)] if repeats else []
    return CaseSet(
        plans=plans,
        typical=[spec((9, 37), (9, 13), 1), spec((3, 5, 4), (3, 4, 4), 1)],
        edges=[spec(*pick) for pick in _PICKS],
        long=[spec((LONG,), (LONG,), 0).using(_NORMAL), *crowded],
        vast=[spec((VAST,), (VAST,), 0).using(_NORMAL)],
    )


def _places(indices: Any, axis: int) -> tuple[Any, ...]:
    places = list(np.indices(indices.shape, sparse=True))
    places[axis] = np.asarray(indices)
    return tuple(places)


def gathering(dtype: DType) -> CaseSet:
    def spec(shape: Shape, indices: Shape, axis: int) -> CallSpec:
        return CallSpec(_indexed(shape, indices, axis), {"axis": axis})

    return _picking(spec, [*MOVED, _REPEATS])


@operator(gathering, ANY, signed_zeros=True)
def gather(x: Any, indices: Any, *, axis: int) -> Any:
    """The result has the shape of the indices, which are not broadcast."""
    return x[_places(indices, axis)]


def scattering(dtype: DType) -> CaseSet:
    def spec(shape: Shape, indices: Shape, axis: int) -> CallSpec:
        # Which of two writes to one place wins is open, so each line takes distinct places.
        lines = list(indices)
        lines[axis] = shape[axis]
        order = np.argsort(np.random.default_rng(0).random(lines), axis)
        distinct = np.take(order, range(indices[axis]), axis)
        x, updates = (TensorSpec(each, (None,) * len(each), (axis,)) for each in (shape, indices))
        return CallSpec((x, replace(updates, dtype=INT64, fixed=distinct), updates), {"axis": axis})

    return _picking(spec, MOVED, repeats=False)


@operator(scattering, ANY, signed_zeros=True)
def scatter(x: Any, indices: Any, updates: Any, *, axis: int) -> Any:
    out = x.copy()
    out[_places(indices, axis)] = updates
    return out


ADDED = [*each("normal", "tied", "varied, whole, offset"), forward("spoiled"), NON_FINITE_UPSTREAM]


def accumulating(dtype: DType) -> CaseSet:
    def spec(shape: Shape, indices: Shape, axis: int) -> CallSpec:
        x, places = _indexed(shape, indices, axis)
        return CallSpec((x, places, replace(places, dtype=None, index=None)), {"axis": axis})

    return _picking(spec, ADDED)


@operator(accumulating, NUMBERS)
def scatter_add(x: Any, indices: Any, updates: Any, *, axis: int) -> Any:
    out = x.copy()
    np.add.at(out, _places(indices, axis), updates)
    return out


def _taking(shape: Shape, indices: Shape, axis: int) -> CallSpec:
    source = aligned(shape, along=axis).tensors[0]
    picked = source.axes[axis]
    assert picked
    names = " ".join(f"i{number}" for number in range(len(indices)))
    return CallSpec(
        (source, named(indices, names, dtype=INT64, index=picked.name, low=-1)), {"axis": axis}
    )


def taking(dtype: DType) -> CaseSet:
    return CaseSet(
        plans=[*MOVED, _REPEATS],
        typical=[_taking((9, 37), (13,), 0), _taking((3, 5, 4), (2, 4), 1)],
        edges=[
            *(_taking((3, 3, 3), (5,), axis) for axis in (0, 1, 2, -1, -2, -3)),
            _taking((5,), (), 0),
            _taking((4, 5), (), -1),
            _taking((4, 5), (0,), 1),
            _taking((0, 5), (3,), 1),
            _taking((1, 4), (3,), 0),
            _taking((4, 6), (1,), -1),
            _taking((70, 2), (3,), 0),
            _taking((6,), (2, 3, 2), -1),
        ],
        long=[
            _taking((LONG,), (LONG,), 0).using(_NORMAL),
            _taking((3, LONG), (4,), 0).using(_NORMAL),
            _taking((3, 2), (2 * MANY,), 0).using(ValuePlan("normal", "tied", "positive")),
        ],
        vast=[_taking((VAST,), (VAST,), -1).using(_NORMAL)],
    )


@operator(taking, ANY, signed_zeros=True)
def take(x: Any, indices: Any, *, axis: int) -> Any:
    return np.take(x, indices, axis)


def _taking_along(shape: Shape, axis: int, count: int) -> CallSpec:
    source, picks = joined(shape, axis, shape[axis], count).tensors
    return CallSpec((source, replace(picks, dtype=INT64, index="part0")), {"axis": axis})


@moves(
    _taking_along((9, 37), -1, 13),
    *(_taking_along((3, 3, 3), axis, 4) for axis in AXES),
    _taking_along((1,), 0, 3),
    _taking_along((4, 5), 1, 0),
    _taking_along((0, 5), 1, 2),
    _taking_along((4, 5), 0, 9).using(_REPEATS),
    long=_taking_along((2, LONG), -1, LONG),
    vast=_taking_along((VAST,), 0, VAST),
)
def take_along_axis(x: Any, indices: Any, *, axis: int = -1) -> Any:
    return np.take_along_axis(x, indices, axis)
