"""Reading and writing whole slices, at positions along one axis or at coordinates along several."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opvet.dtypes import INT64, Array, DType
from opvet.inputs.axes import Axis, Shape
from opvet.inputs.plans import LONG, MANY
from opvet.inputs.specs import CallSpec, CaseSet, ValuePlan, in_every_dtype, named
from opvet.inputs.structures import Positions, Rng, Structure, positions
from opvet.ops.indexing import ADDED, MANY_REPEATS
from opvet.ops.manipulation import MOVED, moves
from opvet.ops.operator import ANY, NUMBERS, operator

_PLACES = Axis("places")
_NORMAL = ValuePlan("normal")
_REPEATS = ValuePlan("normal", "tied")


@dataclass(frozen=True)
class Coordinates(Structure):
    """Each row is one place in a tensor whose first axis is `_PLACES`."""

    rest: Shape
    """The sizes of its further axes."""
    distinct: bool

    def impose(self, rows: Array, pattern: str, sizes: Mapping[str, int], rng: Rng) -> Array:
        shape = _PLACES.size(sizes), *self.rest
        size = math.prod(shape)
        if self.distinct:
            flat = rng.permutation(size)[: len(rows)]
        else:
            flat = positions(pattern, (1, len(rows)), size, rng)[0]
        return np.stack(np.unravel_index(flat, shape), -1)

    def needs(self, shape: Shape) -> tuple[Axis, int]:
        count = math.prod(shape[:-1]) if self.distinct else 1
        return _PLACES, math.ceil(count / math.prod(self.rest))


def _placed(shape: Shape, picks: Shape, depth: int, distinct: bool = False) -> CallSpec:
    """A tensor, coordinates along its first `depth` axes, and a slice for each of those."""
    outer, inner = list("ij"[: len(picks)]), list("uvw"[: len(shape) - depth])
    places = Coordinates(shape[1:depth], distinct)
    return CallSpec(
        (
            named(shape, " ".join(["places", *"_" * (depth - 1), *inner])),
            named((*picks, depth), " ".join([*outer, "_"]), dtype=INT64, structure=places),
            named((*picks, *shape[depth:]), " ".join(outer + inner)),
        )
    )


def _read(spec: CallSpec) -> CallSpec:
    return replace(spec, tensors=spec.tensors[:2])


def _with(spec: CallSpec, **attributes: Any) -> CallSpec:
    return replace(spec, attributes=attributes)


def _unpacked(indices: Any) -> tuple[Array, ...]:
    return tuple(np.moveaxis(np.asarray(indices), -1, 0))


_TYPICAL = _placed((4, 5, 19), (13,), 2)
_EDGES = _placed((3, 4, 5), (2, 7), 3), _placed((5, 2, 3), (4,), 1), _placed((3, 4), (0,), 1)
_CROWDED = _placed((2, 2), (2 * MANY,), 1).using(MANY_REPEATS)


@moves(_read(_TYPICAL), *map(_read, _EDGES), long=_read(_CROWDED))
def gather_nd(x: Any, indices: Any) -> Any:
    """The last axis of the indices holds coordinates along the first axes of x."""
    return x[_unpacked(indices)]


@operator(in_every_dtype(ADDED, _TYPICAL, *_EDGES, long=_CROWDED), NUMBERS)
def scatter_nd_add(x: Any, indices: Any, updates: Any) -> Any:
    out = x.copy()
    np.add.at(out, _unpacked(indices), updates)
    return out


def putting(dtype: DType) -> CaseSet:
    # Which of two writes to one place wins is open, so only sums meet repeated places.
    def distinct(shape: Shape, picks: Shape, depth: int) -> CallSpec:
        return _with(_placed(shape, picks, depth, distinct=True), accumulate=False)

    sums = [_with(_TYPICAL, accumulate=True).using(_REPEATS)] * (dtype.kind != "b")
    return CaseSet(
        plans=MOVED,
        typical=[distinct((4, 5, 19), (13,), 2)],
        edges=[distinct((3, 4, 5), (2, 7), 3), *sums],
        long=[distinct((LONG,), (LONG,), 1).using(_NORMAL)],
    )


@operator(putting, ANY)
def index_put(x: Any, indices: Any, updates: Any, *, accumulate: bool = False) -> Any:
    if accumulate:
        return scatter_nd_add(x, indices, updates)
    out = x.copy()
    out[_unpacked(indices)] = updates
    return out


def _along(shape: Shape, axis: int, count: int, distinct: bool = False) -> CallSpec:
    """A tensor, positions along one axis, and a slice for each of those."""
    names, picked, sizes = list("uvw"[: len(shape)]), list("uvw"[: len(shape)]), list(shape)
    names[axis], picked[axis], sizes[axis] = "places", "i", count
    indices = named((count,), "i", dtype=INT64, structure=Positions(_PLACES, distinct))
    tensors = named(shape, " ".join(names)), indices, named(tuple(sizes), " ".join(picked))
    return CallSpec(tensors, {"axis": axis})


_ROWS = _along((9, 37), 0, 13)
_OTHER_AXES = _along((3, 3, 3), 1, 5), _along((4, 5), -1, 1), _along((4, 5), 0, 0)
_CROWDED_ROWS = _along((2, 2), 0, 2 * MANY).using(MANY_REPEATS)


@moves(_read(_ROWS), *map(_read, _OTHER_AXES), long=_read(_CROWDED_ROWS))
def index_select(x: Any, indices: Any, *, axis: int = 0) -> Any:
    """As `take`, for one list of positions, none of them negative."""
    return np.take(x, indices, axis)


@operator(in_every_dtype(ADDED, _ROWS, *_OTHER_AXES, long=_CROWDED_ROWS), NUMBERS)
def index_add(x: Any, indices: Any, updates: Any, *, axis: int = 0) -> Any:
    out = x.copy()
    np.add.at(np.moveaxis(out, axis, 0), indices, np.moveaxis(updates, axis, 0))
    return out


@operator(
    in_every_dtype(
        MOVED,
        _with(_along((13, 37), 0, 9, distinct=True), accumulate=False),
        _with(_along((5,), 0, 5, distinct=True), accumulate=False),
        _with(_along((9, 2, 3), 0, 7), accumulate=True).using(_NORMAL),
        long=_with(_along((LONG, 1), 0, MANY, distinct=True), accumulate=False),
    ),
    NUMBERS,
)
def scatter_rows(x: Any, indices: Any, updates: Any, *, accumulate: bool = False) -> Any:
    """Replace rows. With `accumulate` they may repeat, and each becomes the sum of its updates."""
    out = x.copy()
    out[indices] = 0 if accumulate else updates
    return index_add(out, indices, updates) if accumulate else out


def _sampled(rows: int, columns: int, count: int) -> CallSpec:
    indices = named((rows, count), "rows picks", dtype=INT64, index="n")
    return CallSpec((named((rows, columns), "rows n"), indices))


@moves(
    _sampled(9, 37, 13),
    _sampled(3, 3, 7).using(_REPEATS),
    _sampled(70, 2, 1),
    long=_sampled(2, LONG, LONG),
)
def index_sample(x: Any, indices: Any) -> Any:
    """Each row of a matrix is read at its own positions."""
    return np.take_along_axis(x, indices, 1)
