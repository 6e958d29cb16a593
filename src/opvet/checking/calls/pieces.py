"""Finding the part of a large call that is worth its bounds.

Bounds cost far more than precise values. So every element is compared with its precise value, and
the bounds are worked out for the rows that differ most. This only chooses where the judge looks.

No table says which axes of an operator are independent. A cut is tried, and kept if the smaller
call has the same precise values as that part of the larger one.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from opvet.checking.calls.template import Template
from opvet.dtypes import Array, DType

SMALL = 1 << 14
"""A call with no more elements is judged whole."""
_SLAB = 1 << 21
"""About how many elements get their precise values at once."""
_FEWEST_KEPT, _MOST_CUTS = 6, 16

Cut = tuple[int | None, ...]
"""For each input, its axis that goes with an axis of the result."""

_worked: dict[tuple[Any, ...], Cut] = {}
"""The cut to try first, by operator, result, axis and the inputs' ranks."""
_MOST_BOUND = 4096
_bound: set[tuple[Any, ...]] = set()
"""Axes that could not be cut, with the shapes and the options of their calls."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A call, or a smaller one whose results are part of its results."""

    template: Template
    inputs: Sequence[Array]
    dtypes: Sequence[DType]
    got: Mapping[int, Array]
    """The kernel's values, by the result's position."""
    types: Mapping[int, DType]
    count: int
    """Of the call's results."""
    kept: Mapping[int, Array] = field(default_factory=dict)
    """For each axis of its one result that was cut, the positions in the call's."""

    @property
    def elements(self) -> int:
        return sum(values.size for values in (*self.inputs, *self.got.values()))

    @property
    def result(self) -> Array:
        (values,) = self.got.values()
        return values

    def only(self, *positions: int) -> Self:
        got, types = ({p: each[p] for p in positions} for each in (self.got, self.types))
        return replace(self, got=got, types=types)  # type: ignore[arg-type]

    def part(self, axis: int, cut: Cut, chosen: Array | slice) -> Self:
        before = self.result.shape[axis]
        kept = self.kept.get(axis, np.arange(before))[chosen]
        inputs = [_taken(v, a, chosen) for v, a in zip(self.inputs, cut, strict=True)]
        return replace(
            self,
            template=self.template.resized(axis, before, len(kept)),
            inputs=inputs,
            got={position: _taken(values, axis, chosen) for position, values in self.got.items()},
            kept={**self.kept, axis: kept},
        )

    def cuts(self, axis: int) -> Iterator[Cut]:
        """The likeliest first: those that align the axes as broadcasting does."""
        size, behind = self.result.shape[axis], self.result.ndim - axis

        def options(values: Array) -> list[int | None]:
            order = dict.fromkeys([values.ndim - behind, axis, *range(values.ndim)])
            return [*(a for a in order if 0 <= a < values.ndim and values.shape[a] == size), None]

        choices = list(map(options, self.inputs))
        known = _worked.get(self.key(axis))
        usable = known and all(a in each for a, each in zip(known, choices, strict=True))
        every = itertools.islice(itertools.product(*choices), _MOST_CUTS)
        sized = self.template.resized(axis, size, 1) is not self.template
        for cut in dict.fromkeys([*([known] if known and usable else []), *every]):
            if sized or any(each is not None for each in cut):
                yield cut

    def key(self, axis: int) -> tuple[Any, ...]:
        return self.template.func, *self.got, axis, *(values.ndim for values in self.inputs)

    @property
    def axes(self) -> list[int]:
        """Those of its result that are worth cutting, the longest first."""
        shape = self.result.shape
        return sorted((a for a, size in enumerate(shape) if size > 1), key=lambda a: -shape[a])


Precise = Callable[[Piece], list[Array]]
"""Gives the precise values of a piece's results."""


def _taken(values: Array, axis: int | None, chosen: Array | slice) -> Array:
    return values if axis is None else values[(*[slice(None)] * axis, chosen)]


def agree(first: Array, second: Array) -> bool:
    """Whether two precise values differ by no more than the order of a sum would make them."""
    if first.shape != second.shape or first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    top = np.abs(second).max(where=np.isfinite(second), initial=0)
    return np.allclose(first, second, rtol=1e-10, atol=top * 1e-11, equal_nan=True)


def _gives(precise: Precise, piece: Piece, want: Array) -> bool:
    try:
        return agree(precise(piece)[0], want)
    except Exception:
        # The shapes no longer fit each other, or an index is now out of range.
        return False


class Screened:
    """A piece with one result, and how far each element is from its precise value."""

    def __init__(self, piece: Piece, want: Array) -> None:
        self.piece, self.want, got = piece, want, piece.result
        if got.shape != want.shape or want.dtype.kind not in "fc":
            differs = got != want if got.shape == want.shape else np.ones(got.shape)
            self._relative = self._scaled = np.asarray(differs, np.float32)
        else:
            right = want.astype(np.promote_types(got.dtype, np.float32))
            error, size = np.asarray(np.abs(got - right)), np.asarray(np.abs(right))
            if not np.isfinite(error.sum()):
                odd, same = ~np.isfinite(error), (got == right) | (np.isnan(got) & np.isnan(right))
                error, size = np.where(odd, ~same * np.float32(1e20), error), np.where(odd, 0, size)
            (dtype,) = piece.types.values()
            size += dtype.smallest_normal if dtype.inexact else 1
            # The first shows wrong small values, and the second is not misled by cancellation.
            self._relative = np.minimum(error / size, 1)
            self._scaled = error / (size + size.mean())
        self.suspicions = (float(self._scaled.max(initial=0)), float(self._relative.sum()))

    def narrowed(self, precise: Precise) -> Piece:
        """Keep the rows that differ most, both ends and a few others, along each free axis."""
        piece, want, scaled, relative = self.piece, self.want, self._scaled, self._relative
        for axis in piece.axes if want.shape == piece.result.shape else ():
            size, others = want.shape[axis], tuple(set(range(want.ndim)) - {axis})
            count = max(size * SMALL // piece.elements, min(_FEWEST_KEPT, size // 2))
            known = *piece.key(axis), piece.template.options, *(v.shape for v in piece.inputs)
            if count >= size or known in _bound:
                continue
            worst = [scaled.max(others).argmax(), relative.sum(others).argmax(), size - 1, 0]
            spare = np.random.default_rng(size).choice(size, count, replace=False)
            wanted = list(dict.fromkeys([*worst, *spare]))[: max(count, len(set(worst[:2])))]
            chosen = np.sort(wanted)
            for cut in piece.cuts(axis):
                if _gives(precise, part := piece.part(axis, cut, chosen), want.take(chosen, axis)):
                    _worked[piece.key(axis)], piece = cut, part
                    want, scaled, relative = (
                        v.take(chosen, axis) for v in (want, scaled, relative)
                    )
                    break
            else:
                _bound.update([known] * (len(_bound) < _MOST_BOUND))
        self.want = want
        return piece


def slabs(piece: Piece, precise: Precise) -> list[Piece]:
    """Split a piece with one result, so that memory stays bounded."""
    for axis in piece.axes if piece.elements > 2 * _SLAB else ():
        if (cut := _free_cut(piece, axis, precise)) is None:
            continue
        shared = sum(v.size for v, a in zip(piece.inputs, cut, strict=True) if a is None)
        size = piece.result.shape[axis]
        step = math.ceil(size * max(_SLAB, shared) / (piece.elements - shared))
        return [piece.part(axis, cut, slice(n, n + step)) for n in range(0, size, step)]
    return [piece]


def _free_cut(piece: Piece, axis: int, precise: Precise) -> Cut | None:
    """A cut under which two rows give the same values with and without other rows."""
    size = piece.result.shape[axis]
    outer = np.unique(np.linspace(0, size - 1, 5).astype(int))
    inner = np.arange(1, len(outer), 2)
    for cut in piece.cuts(axis):
        try:
            (want,) = precise(sample := piece.part(axis, cut, outer))
        except Exception:
            continue
        # Zeros agree by chance, where an index decides which elements are not zero.
        telling = want.any() or all(dtype.inexact for dtype in piece.dtypes)
        fits = want.shape == sample.result.shape and telling
        if fits and _gives(precise, sample.part(axis, cut, inner), want.take(inner, axis)):
            _worked[piece.key(axis)] = cut
            return cut
    return None
