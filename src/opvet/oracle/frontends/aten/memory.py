"""Balls kept by storage, as PyTorch keeps values, so that views and writes need no rules."""

from dataclasses import dataclass

import numpy as np

from opvet.dtypes import Array, DType
from opvet.oracle.core.ball import Ball, NoRadius
from opvet.oracle.core.rounding import exactly
from opvet.oracle.rules.basic import conjugate, imaginary, real
from opvet.oracle.rules.bits import bit_cast
from opvet.oracle.rules.movement import assign, detach, gather, move, positions


@dataclass(frozen=True)
class Geometry:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def places(self) -> Array:
        """Each element's position in the storage."""
        grids = np.indices(self.shape, sparse=True)
        steps = (grid * stride for grid, stride in zip(grids, self.strides, strict=True))
        return np.asarray(sum(steps, np.full(self.shape, self.offset)))


@dataclass(frozen=True)
class Place:
    """A tensor, as the recorder saw it."""

    storage: int
    capacity: int
    """Of the storage, in elements of this type."""
    geometry: Geometry
    dtype: DType
    conjugated: bool = False
    negated: bool = False
    frozen: bool = False
    """Autograd passes no gradient through this use of it."""


class Memory:
    """The latest ball of each storage, during one evaluation of a graph."""

    def __init__(self) -> None:
        self._contents: dict[int, tuple[Place, Ball]] = {}

    def read(self, place: Place) -> Ball:
        held, ball = self._contents[place.storage]
        if place.dtype is not held.dtype:
            ball = gather(
                _reinterpreted(self._flat(place.storage), held, place), place.geometry.places()
            )
        elif place.geometry != held.geometry:
            ball = gather(ball, _origins(held)[place.geometry.places()])
        return detach(_lazy(ball, place)) if place.frozen and ball.tracked else _lazy(ball, place)

    def write(self, place: Place, ball: Ball) -> None:
        ball = _lazy(ball, place)
        held = self._contents.get(place.storage, (place,))[0]
        if held.dtype is not place.dtype:
            raise NoRadius(f"the oracle cannot follow a write to {held.dtype} as {place.dtype}")
        if held.geometry != place.geometry and held.capacity == place.capacity:
            ball = assign(self._flat(place.storage), place.geometry.places(), ball)
            whole = Geometry((place.capacity,), (1,), 0)
            place = Place(place.storage, place.capacity, whole, place.dtype)
        self._contents[place.storage] = place, ball

    def _flat(self, storage: int) -> Ball:
        held, ball = self._contents[storage]
        return gather(ball, _origins(held))


def _origins(held: Place) -> Array:
    """For each position in a storage, which element of the held tensor is there."""
    origins = np.zeros(held.capacity, int)
    origins[held.geometry.places()] = positions(held.geometry.shape)
    return origins


def _lazy(ball: Ball, place: Place) -> Ball:
    ball = conjugate(ball) if place.conjugated else ball
    return -ball if place.negated else ball


def _reinterpreted(flat: Ball, held: Place, wanted: Place) -> Ball:
    if held.dtype.kind == "c" and wanted.dtype is held.dtype.real:
        return move(lambda *parts: np.stack(parts, -1), real(flat), imaginary(flat))
    if wanted.dtype.kind == "c" and held.dtype is wanted.dtype.real:
        first = np.arange(wanted.capacity) * 2
        second = gather(flat, first + 1)
        turned = exactly(lambda values: values * 1j, second)
        return gather(flat, first) + turned.depends((second, lambda g, _: imaginary(g)))
    if "c" in (held.dtype.kind, wanted.dtype.kind):
        raise NoRadius(f"the oracle cannot follow a view of {held.dtype} bits as {wanted.dtype}")
    return bit_cast(flat, held.dtype, wanted.dtype)
