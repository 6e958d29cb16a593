"""Where in a tensor the wrong elements lie. A tile, an edge or a row tells the cause."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opvet.cells import AxisErrors, ErrorMap
from opvet.dtypes import Array

_ROWS, _COLUMNS = 32, 64
_MOST_RUNS = 3


@dataclass(frozen=True)
class WrongElements:
    """Few findings are reported, so the map is drawn only on request."""

    mask: Array
    tensor: str
    in_norm: bool = False
    corner: Sequence[int] = ()
    """Where the mask begins, if it is of a piece of the tensor."""

    @property
    def _plane(self) -> list[int]:
        return [axis for axis, size in enumerate(self.mask.shape) if size > 1][-2:]

    @property
    def detail(self) -> int:
        """About how many boxes its map would have."""
        sizes = [self.mask.shape[axis] for axis in reversed(self._plane)]
        return math.prod(map(min, sizes, (_COLUMNS, _ROWS)))

    def drawn(self, call: str = "") -> ErrorMap:
        mask, plane = self.mask, self._plane
        axes = []
        for axis, size in enumerate(mask.shape):
            start = self.corner[axis] if self.corner else 0
            step = _step(size, _ROWS if [axis] == plane[:-1] else _COLUMNS)
            counts = _counts(mask, [axis])
            where = _describe(np.flatnonzero(counts) + start, size)
            axes.append(AxisErrors(start, size, step, _shades(counts, [step], mask.size)[0], where))
        steps = [axes[axis].step for axis in plane]
        rows = _shades(_counts(mask, plane), steps, mask.size) if plane else []
        wrong = int(np.count_nonzero(mask))
        return ErrorMap(self.tensor, wrong, axes, plane, rows, call, self.in_norm)


def _step(size: int, most: int) -> int:
    """A power of two, so that boxes end where a kernel's tiles do."""
    return 1 << ((size - 1) // most).bit_length()


def _counts(mask: Array, kept: list[int]) -> Array:
    return np.asarray(mask.sum(tuple(set(range(mask.ndim)).difference(kept))))


def _shades(counts: Array, steps: list[int], elements: int) -> list[str]:
    totals = np.full(counts.shape, elements // counts.size)
    for axis, step in enumerate(steps):
        starts = np.arange(0, counts.shape[axis], step)
        counts, totals = (np.add.reduceat(each, starts, axis) for each in (counts, totals))
    digits = np.where(counts, 1 + 8 * counts // totals, 0)
    return ["".join(map(str, row)) for row in np.atleast_2d(digits).tolist()]


def _describe(indices: Array, size: int) -> str:
    """Write positions as Python's slices, if few will do."""
    if len(indices) == size:
        return "all"
    gaps = np.diff(indices)
    breaks = np.flatnonzero(gaps > 1)
    if len(breaks) < _MOST_RUNS:
        runs = np.split(indices, breaks + 1)
        return ", ".join(f"{run[0]}:{run[-1] + 1}" if run[1:].size else f"{run[0]}" for run in runs)
    span = f"{indices[0]}:{indices[-1] + 1}"
    return f"{span}:{gaps[0]}" if (gaps == gaps[0]).all() else f"{len(indices)} within {span}"
