"""Reading and writing at positions that a tensor gives.

Only `take` and `take_along_axis` are given negative positions.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import INT64, DType
from opvet.inputs.recipes import LONG, MANY, SPOILED_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import Axis, Form, Recipe, Samples, Shape, Slot, aligned, named
from opvet.ops.manipulation import AXES, MOVED, joined, moves
from opvet.ops.operator import ANY, NUMBERS, operator
from opvet.oracle.composites import embedding

_NORMAL = Recipe("normal")
_REPEATS = Recipe("normal", "tied")
_MANY_REPEATS = Recipe("positive", "positive", "positive")


def tables(dtype: DType) -> Samples:
    def form(table: Shape, indices: Shape, padding: int | None = None) -> Form:
        names = " ".join(f"i{number}" for number in range(len(indices)))
        slots = named(table, "rows n"), named(indices, names, dtype=INT64, index="rows")
        return Form(slots, {"padding_index": padding})

    return Samples(
        recipes=[*MOVED, _REPEATS],
        typical=[form((9, 37), (13,)), form((4, 5), (3, 4), 0)],
        edges=[
            *(form((5, 3), indices) for indices in ((), (0,), (1,), (2, 3, 2))),
            *(form((3, 4), (9,), padding).using(_NORMAL) for padding in (0, 1, 2)),
            *(form(table, (3,)) for table in ((1, 4), (4, 1), (300, 2), (2, 64))),
        ],
        long=[
            form((3, LONG), (4,)).using(_NORMAL),
            form((LONG, 1), (LONG,)).using(_NORMAL),
            form((2, 2), (2 * MANY,)).using(_MANY_REPEATS),
        ],
        vast=[form((VAST, 1), (VAST,)).using(_NORMAL)],
    )


operator(tables, signed_zeros=True)(embedding)


def _indexed(shape: Shape, indices: Shape, axis: int) -> tuple[Slot, Slot]:
    """A tensor, and positions along one of its axes. On the others they may cover only a part."""
    x = aligned(shape, along=axis).slots[0]
    shared = [a if n == m else None for a, n, m in zip(x.axes, shape, indices, strict=True)]
    mine, theirs = list(shared), list(shared)
    mine[axis], theirs[axis] = Axis("places"), Axis("picks")
    return replace(x, axes=tuple(mine)), Slot(indices, tuple(theirs), (axis,), INT64, "places")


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


def _picking(form: Any, recipes: list[Recipe], repeats: bool = True) -> Samples:
    crowded = [form((2, 2), (2 * MANY, 2), 0).using(_MANY_REPEATS)] if repeats else []
    return Samples(
        recipes=recipes,
        typical=[form((9, 37), (9, 13), 1), form((3, 5, 4), (3, 4, 4), 1)],
        edges=[form(*pick) for pick in _PICKS],
        long=[form((LONG,), (LONG,), 0).using(_NORMAL), *crowded],
        vast=[form((VAST,), (VAST,), 0).using(_NORMAL)],
    )


def _places(indices: Any, axis: int) -> tuple[Any, ...]:
    places = list(np.indices(indices.shape, sparse=True))
    places[axis] = np.asarray(indices)
    return tuple(places)


def gathering(dtype: DType) -> Samples:
    def form(shape: Shape, indices: Shape, axis: int) -> Form:
        return Form(_indexed(shape, indices, axis), {"axis": axis})

    return _picking(form, [*MOVED, _REPEATS])


@operator(gathering, ANY, signed_zeros=True)
def gather(x: Any, indices: Any, *, axis: int) -> Any:
    """The result has the shape of the indices, which are not broadcast."""
    return x[_places(indices, axis)]


def scattering(dtype: DType) -> Samples:
    def form(shape: Shape, indices: Shape, axis: int) -> Form:
        # Which of two writes to one place wins is open, so each line takes distinct places.
        lines = list(indices)
        lines[axis] = shape[axis]
        order = np.argsort(np.random.default_rng(0).random(lines), axis)
        distinct = np.take(order, range(indices[axis]), axis)
        x, updates = (Slot(each, (None,) * len(each), (axis,)) for each in (shape, indices))
        return Form((x, replace(updates, dtype=INT64, fixed=distinct), updates), {"axis": axis})

    return _picking(form, MOVED, repeats=False)


@operator(scattering, ANY, signed_zeros=True)
def scatter(x: Any, indices: Any, updates: Any, *, axis: int) -> Any:
    out = x.copy()
    out[_places(indices, axis)] = updates
    return out


_ADDED = [*each("normal", "tied", "varied, whole, offset"), forward("spoiled"), SPOILED_UPSTREAM]


def accumulating(dtype: DType) -> Samples:
    def form(shape: Shape, indices: Shape, axis: int) -> Form:
        x, places = _indexed(shape, indices, axis)
        return Form((x, places, replace(places, dtype=None, index=None)), {"axis": axis})

    return _picking(form, _ADDED)


@operator(accumulating, NUMBERS)
def scatter_add(x: Any, indices: Any, updates: Any, *, axis: int) -> Any:
    out = x.copy()
    np.add.at(out, _places(indices, axis), updates)
    return out


def _taking(shape: Shape, indices: Shape, axis: int) -> Form:
    source = aligned(shape, along=axis).slots[0]
    picked = source.axes[axis]
    assert picked
    names = " ".join(f"i{number}" for number in range(len(indices)))
    return Form(
        (source, named(indices, names, dtype=INT64, index=picked.name, low=-1)), {"axis": axis}
    )


def taking(dtype: DType) -> Samples:
    return Samples(
        recipes=[*MOVED, Recipe("normal", "tied")],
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
            _taking((3, 2), (2 * MANY,), 0).using(Recipe("normal", "tied", "positive")),
        ],
        vast=[_taking((VAST,), (VAST,), -1).using(_NORMAL)],
    )


@operator(taking, ANY, signed_zeros=True)
def take(x: Any, indices: Any, *, axis: int) -> Any:
    return np.take(x, indices, axis)


def _taking_along(shape: Shape, axis: int, count: int) -> Form:
    source, picks = joined(shape, axis, shape[axis], count).slots
    return Form((source, replace(picks, dtype=INT64, index="part0")), {"axis": axis})


@moves(
    _taking_along((9, 37), -1, 13),
    *(_taking_along((3, 3, 3), axis, 4) for axis in AXES),
    _taking_along((1,), 0, 3),
    _taking_along((4, 5), 1, 0),
    _taking_along((0, 5), 1, 2),
    _taking_along((4, 5), 0, 9).using(Recipe("normal", "tied")),
    long=_taking_along((2, LONG), -1, LONG),
    vast=_taking_along((VAST,), 0, VAST),
)
def take_along_axis(x: Any, indices: Any, *, axis: int = -1) -> Any:
    return np.take_along_axis(x, indices, axis)
