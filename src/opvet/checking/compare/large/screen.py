"""The quick comparison that every element gets. It fails nothing, and only says where to look."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opvet.checking.cases.boxes import Box, blocks, common, relative, shape_of, view
from opvet.dtypes import Array

Index = tuple[int, ...]

RUN, _SHORTEST_ROW = 32, 8
"""So many neighbours are pooled. One that is lost among them is an error of 18%."""
_BLOCK = 1 << 17
"""Elements at a time, which stay in the processor's cache."""
_GROSS = 0.25
_ELEMENT_FACTOR = 4
"""On a run's limit, for one of its elements."""
_LEAST_SQUARE, _MOST_SQUARE = 1e-24, 1e30
"""Beyond these, float32 may have lost the squares of values or of their errors."""


@dataclass
class Limits:
    """The errors that need no second look. They start at the sampled model's floor, and follow
    what the error models have since allowed in this tensor."""

    relative: float
    """In norm, over a run of neighbours."""
    lean: float
    """Along the right values, over a slice."""
    least: float
    """The error of an element that underflows."""
    faint: float = 0
    """The rounding of the type that kernels add up in, as a part of a run's size."""
    residue: float = 0
    """What is left of terms that cancel, as a part of a typical run's size."""
    absolute: float = 0
    """The same, but only in runs that are mostly right. A ReLU leaves some nearly empty."""
    dwarfed: float = 0
    """The error of an element that is wrong for its own size, as a part of its run's size or a
    typical one's. It stays zero unless the reference reaches small values through large ones."""


class Screen:
    """One box of a kernel's tensor against the plain values of the reference."""

    def __init__(self, got: Callable[[Box], Array], want: Array, box: Box, limits: Limits) -> None:
        self._limits, self._blocks = limits, []
        for block in blocks(want.shape, _BLOCK) if want.size else ():
            pairs = zip(block, box, strict=True)
            place = tuple(slice(o.start + b.start, o.start + b.stop) for b, o in pairs)
            self._blocks.append(_Block(got, view(want, block), place, limits))
        self._pending = list(self._blocks)

    @property
    def undecided(self) -> int:
        """How many elements are NaN in both."""
        return sum(block.undecided for block in self._blocks)

    @property
    def is_zero(self) -> bool:
        """Whether all the right values are."""
        return not any(block.squares.any() for block in self._blocks)

    @cached_property
    def _typical(self) -> float:
        squares = np.concatenate([block.squares.ravel()[::7] for block in self._blocks])
        return float(np.median(squares[squares > 0])) if squares.any() else 0.0

    @np.errstate(all="ignore")
    def suspect(self) -> Index | None:
        """An element of a run that is over its limit, if any is left."""
        limits = self._limits
        while self._pending:
            if (index := self._pending[0].suspect(lambda: self._typical)) is not None:
                return index
            del self._pending[0]
        leans = [float(block.along.sum()) for block in self._blocks]
        size = sum(float(block.squares.sum()) for block in self._blocks)
        count = sum(block.want.size for block in self._blocks)
        if abs(lean := sum(leans)) <= limits.lean * size + limits.least * (size * count) ** 0.5:
            return None
        return self._blocks[np.argmax(np.sign(lean) * np.array(leans))].leaning(np.sign(lean))

    def dwarfed(self) -> tuple[Index, float] | None:
        """The worst element whose error hides among larger values, if it is over the limit, and
        that error as a part of their size. To be asked when no suspect is left."""
        found = [(*block.in_run, block) for block in self._blocks]
        for block in self._blocks:
            if block.in_slice.error and self._typical:
                error, place = block.in_slice
                found.append((error / self._typical**0.5, place, block))
        error, place, block = max(found, key=lambda each: each[0])
        return (block.index_of(place), error) if error > self._limits.dwarfed else None

    @np.errstate(all="ignore")
    def clear(self, box: Box, resolution: float | None) -> None:
        """The error models have passed these elements, so errors like theirs pass elsewhere too."""
        limits = self._limits
        for block in self._blocks:
            if 0 not in shape_of(inside := common(block.box, box)):
                errors, squares = block.leave_out(inside)
                if resolution is None or resolution >= 1 or not errors.size:
                    continue
                usual = min(6 * float(np.median(errors / squares)) ** 0.5, _GROSS)
                if errors.size >= _SHORTEST_ROW:
                    limits.relative = max(limits.relative, min(usual, 16 * resolution))
                if (over := errors > limits.relative**2 * squares).any() and self._typical:
                    worst = 2 * (float(errors[over].max()) / self._typical) ** 0.5
                    limits.absolute = max(limits.absolute, min(worst, limits.relative))
                limits.lean = max(limits.lean, min(resolution, _GROSS))


class _Worst(NamedTuple):
    error: float
    place: int
    """In the flattened block."""


class _Block:
    """Holds three sums for each run: of the squared errors, the squared values, their products."""

    def __init__(self, got: Callable[[Box], Array], want: Array, box: Box, limits: Limits) -> None:
        self._got, self.want, self.box, self._limits = got, want, box, limits
        # A run keeps to its row, unless rows are too short to tell much.
        long = (a for a in range(want.ndim) if math.prod(want.shape[a:]) >= _SHORTEST_ROW)
        self._rows = (*want.shape[: max(long, default=0)], -1)
        self._left_out: list[Box] = []
        self._add_up()

    def leave_out(self, box: Box) -> tuple[Array, Array]:
        """Give the squared errors that this drops, and the squared values, of the runs it meets."""
        inside, (errors, _) = np.zeros(self.want.shape), self._carefully()
        view(inside, relative(box, self.box))[...] = 1
        dropped = self._sums(errors * inside, errors * inside)
        met = (self._sums(inside, inside) > 0) & np.isfinite(dropped) & (self.squares > 0)
        self._left_out.append(relative(box, self.box))
        self._add_up()
        return dropped[met], self.squares[met]

    @np.errstate(all="ignore")
    def _add_up(self) -> None:
        self.undecided = 0
        if self.want.dtype.kind == "f" and not self._left_out:
            self._take_sums(errors := self._got(self.box) - self.want, self.want)
            in_range = self.squares.min() > _LEAST_SQUARE and self.squares.max() < _MOST_SQUARE
            if in_range and self.errors.max() < np.inf:
                self._find_dwarfed(errors, self.want)
                return
        errors, want = self._carefully()
        self._take_sums(errors, want)
        self._find_dwarfed(errors, want)

    def _find_dwarfed(self, errors: Array, want: Array) -> None:
        """Of the elements that are wrong for their own size, keep the worst in runs that are
        right, by its part of the run's size, and the worst in the other runs, by its error."""
        limits, errors = self._limits, np.abs(errors)
        self.in_run = self.in_slice = _Worst(0, 0)
        if limits.dwarfed >= limits.relative:
            return
        allowed = np.abs(want) * (_ELEMENT_FACTOR * limits.relative) + limits.least
        if not (places := np.flatnonzero(errors > allowed)).size:
            return
        runs, errors = self.squares.reshape(-1, self.squares.shape[-1]), errors.ravel()[places]
        row, column = np.divmod(places, want.size // len(runs))
        parts = errors / np.sqrt(runs[row, column // self._run_length], dtype=float)
        right = parts <= limits.relative
        self.in_run, self.in_slice = (
            _Worst(float(each.max()), int(places[np.argmax(each)]))
            for each in (np.where(right, parts, 0), np.where(right, 0, errors))
        )

    def _take_sums(self, errors: Array, want: Array) -> None:
        self.errors, self.squares = self._sums(errors, errors), self._sums(want, want)
        self.along = self._sums(errors, want)

    def _carefully(self) -> tuple[Array, Array]:
        """The errors and the values in float64. Where only one side is finite, the error is not."""
        got, want = self._got(self.box), self.want
        if want.dtype.kind not in "fc":
            errors, want = np.where(got == want, 0, np.inf), np.ones(want.shape)
        else:
            want = want.astype(complex if want.dtype.kind == "c" else float)
            if not np.isfinite(errors := np.asarray(got - want)).all():
                both = np.isnan(got) & np.isnan(want)
                self.undecided = int(np.count_nonzero(both))
                errors = np.where(np.isfinite(errors), errors, np.inf)
                errors[both | (got == want)] = 0
                want = np.where(np.isfinite(want), want, 0)
        for box in self._left_out:
            errors[box] = 0
        return errors, want

    def _sums(self, first: Array, second: Array) -> Array:
        first, second = first.reshape(self._rows), second.reshape(self._rows)
        *rows, length = first.shape
        run = min(length, RUN)

        def over(part: slice) -> Array:
            a, b = (each[..., part].reshape(*rows, -1, run) for each in (first, second))
            if a.dtype.kind == "c":
                return np.asarray(np.vecdot(b, a).real)
            return np.asarray(np.einsum("...i,...i->...", a, b))

        whole = over(slice(length - length % run))
        # A row's last run overlaps the one before it.
        return np.concatenate([whole, over(slice(-run, None))], -1) if length % run else whole

    def suspect(self, typical: Callable[[], float]) -> Index | None:
        """`typical` gives the squared size of such a run."""
        limits = self._limits

        def over(squares: Array) -> Array:
            excess = self.errors - np.float64(limits.relative**2) * squares
            return np.asarray(~(excess <= RUN * limits.least**2) & (self.errors != 0))

        if not over(self.squares).any():
            return None
        # A run's values may be small by chance, so it may err as those of its quietest line do.
        axes = (axis for axis, size in enumerate(self.squares.shape) if size > 1)
        lines = [np.median(self.squares, axis, keepdims=True) for axis in axes]
        sizes = np.fmax(self.squares, functools.reduce(np.minimum, lines) if lines else 0)
        if not (wrong := over(sizes) & ~(self.errors <= limits.residue**2 * typical())).any():
            return None
        errors, want = self._carefully()
        if absolute := limits.absolute**2 * typical():
            far = (np.abs(errors) > _GROSS * np.abs(want)) * 1.0
            wrong &= (self.errors > absolute) | (self._sums(far, far) > self._run_length / 2)
        ratios = np.nan_to_num(self.errors / sizes, nan=np.inf)
        return self._peak(np.where(wrong, ratios, -1), np.abs(errors)) if wrong.any() else None

    def leaning(self, sign: float) -> Index:
        errors, want = self._carefully()
        return self._peak(self.along * sign, (errors * want.conj()).real * sign)

    @property
    def _run_length(self) -> int:
        return min(self.want.size // math.prod(self._rows[:-1]), RUN)

    def _peak(self, by_run: Array, by_element: Array) -> Index:
        """The highest element of the highest run, by its place in the whole tensor."""
        *row, run = np.unravel_index(np.argmax(by_run), by_run.shape)
        rows = by_element.reshape(self._rows)
        start = min(run * self._run_length, rows.shape[-1] - self._run_length)
        at = start + np.argmax(rows[tuple(row)][start : start + self._run_length])
        return self.index_of(int(np.ravel_multi_index((*row, at), rows.shape)))

    def index_of(self, place: int) -> Index:
        """Where in the whole tensor an element of the flattened block lies."""
        index = np.unravel_index(place, self.want.shape)
        return tuple(int(i) + each.start for i, each in zip(index, self.box, strict=True))
