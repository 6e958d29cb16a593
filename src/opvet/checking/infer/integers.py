"""What an example's integers mean: segments, lengths, positions, markers, or plain data."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.checking.cases.case import Problem
from opvet.checking.infer.probe import Probe, joined, same
from opvet.dtypes import Array
from opvet.inputs.axes import Axis
from opvet.inputs.structures import Extent, size_of
from opvet.oracle.core.noise import OUT_OF_BOUNDS

_SEGMENT_NAMES = re.compile(r"count|size|len|off|cu_|end|split|per_|num|ptr", re.I)
_CHOICE_NAMES = re.compile(r"expert|top_?k|selected|rout|^ids$", re.I)
_BY_CHANCE = 0.05
_ACCUMULATING = re.compile(r"\w*(_add|reduce|bincount)")
_MOST_EXTENTS = 16


def is_data(values: Array) -> bool:
    """Narrow integers are quantised values, and never positions."""
    return values.dtype.itemsize <= 2 or not values.size


def segments_in(name: str, values: Array, lengths: set[int]) -> tuple[str, int] | None:
    """The style and the total, if these cut an axis with one of the `lengths` into sequences."""
    if values.ndim != 1 or is_data(values) or values.min() < 0:
        return None
    rising, last = bool(np.all(np.diff(values) >= 0)), int(values[-1])
    if rising and len(values) > 1 and values[0] == 0 and last in lengths:
        return "offsets", last
    # Labels add up to the length of an axis often enough by chance.
    if len(values) > 1 and _SEGMENT_NAMES.search(name):
        if (total := int(values.sum())) in lengths:
            return "counts", total
        if rising and last in lengths and "len" not in name.replace("seqlen", ""):
            return "ends", last
    return None


def plain_range(values: Array) -> dict[str, Any]:
    """Integers keep to the example's range. A lone negative one is a marker, like -100."""
    if not values.size:
        return {}
    negatives, high = np.unique(values[values < 0]), int(values.max())
    if len(negatives) == 1 and high >= 0 and not is_data(values):
        return {"low": 0, "high": high, "also": (int(negatives[0]),)}
    return {"low": int(values.min()), "high": high}


class IntegerInput:
    """One integer input, tried in a small problem whose dimensions all differ."""

    def __init__(self, probe: Probe, problem: Problem, position: int, example: Array) -> None:
        self._probe, self._problem, self._position = probe, problem, position
        self._example, self._sizes = example, problem.spec.sizes
        self._run = functools.cache(lambda value: probe.changed(problem, {position: value}))

    def _at(self, value: int) -> Array | None:
        return joined(self._run(value))

    def _strays(self, value: int) -> bool:
        """Whether the reference clamps or drops such an index, where others would raise."""
        run = self._run(value)
        return run is not None and OUT_OF_BOUNDS in run.forward.operators

    def meaning(self, example_sizes: Mapping[str, int]) -> tuple[str, Extent] | None:
        """`index` or `lengths`, and the extent at which the reference raises or stops changing."""
        largest = self._example.max()
        extents = [e for e in self._extents() if size_of(e, example_sizes) >= largest]
        extents.sort(key=lambda extent: size_of(extent, example_sizes))
        for extent in extents[:_MOST_EXTENTS]:
            size, inside = size_of(extent, self._sizes), size_of(extent, example_sizes) > largest
            if size < 2 or (last := self._at(size - 1)) is None:
                continue
            if (edge := self._at(size)) is None or (self._strays(size) > self._strays(size - 1)):
                if inside:
                    return "index", extent
            elif same(last, edge):
                if inside and not same(self._at(size - 2), last):
                    return "index", extent
            elif (beyond := self._at(size + 1)) is None or same(edge, beyond):
                # A loop over experts drops the tokens of one that does not exist.
                drops = np.count_nonzero(edge) < np.count_nonzero(last)
                if self._example.ndim <= 1 and not drops:
                    return "lengths", extent
                if inside:
                    return "index", extent
        return None

    def _extents(self) -> list[Extent]:
        """Each axis, and then each product of two dimensions, as of pages and their size."""
        tensors = self._problem.spec.tensors
        axes = [
            replace(axis, broadcasts=False) if axis else size
            for tensor in tensors
            for axis, size in zip(tensor.axes, tensor.shape, strict=True)
        ]
        single = list(dict.fromkeys(axes))
        products = [_product(*pair) for pair in itertools.combinations(single, 2)]
        return list(dict.fromkeys([*single, *filter(None, products)]))

    def distinct(self, name: str, extent: Extent, example_size: int) -> bool | str:
        """Whether repeats are invalid: the example avoids them beyond chance, or they race."""
        run, values = self._probe.run(self._problem), self._example
        if not (run and values.ndim):
            return False
        operators, tensors = run.forward.operators, self._problem.spec.tensors
        accumulates = any(map(_ACCUMULATING.fullmatch, operators))
        shapes = {each.shape for each in run.tensors.values()}
        updates = any(_lies_in(extent, t.axes, t.shape) and t.shape in shapes for t in tensors)
        races = updates or bool({"index_put", "index_copy"} & operators)
        overall = _chance_of_no_repeat(values.reshape(1, -1), example_size)
        if overall is not None and not accumulates and (overall < _BY_CHANCE or races):
            return True
        by_rows = _chance_of_no_repeat(values.reshape(-1, values.shape[-1]), example_size)
        if by_rows is None or values.ndim < 2 or values.shape[-1] < 2:
            return False
        # A token goes to an expert once, though a few tokens may not show that.
        return "rows" if by_rows < _BY_CHANCE or _CHOICE_NAMES.search(name) else False

    def markers(self, extent: Extent, candidates: Sequence[int]) -> Iterator[int]:
        """The negative numbers that the reference treats as no position at all."""
        size = size_of(extent, self._sizes)
        for marker in candidates:
            if (results := self._at(marker)) is None:
                continue
            # Neither counted from the end, nor clamped, nor dropped like any other stray number.
            wrapped = marker >= -size and same(results, self._at(marker + size))
            stray = same(results, self._at(size))
            if not (wrapped or stray or same(results, self._at(0))):
                yield marker


def _chance_of_no_repeat(rows: Array, size: int) -> float | None:
    """That random positions would have none in any row. None if these have one."""
    kept = [row[row >= 0] for row in rows]
    if any(len(np.unique(row)) < len(row) for row in kept):
        return None
    return math.prod(1 - i / size for row in kept for i in range(len(row)))


def _product(first: Extent, second: Extent) -> Extent | None:
    if isinstance(first, int):
        first, second = second, first
    if isinstance(first, int):
        return first * second if isinstance(second, int) else None
    if isinstance(second, int):
        return (
            replace(first, factor=first.factor * second) if first.is_multiple and second else None
        )
    both = first.is_multiple and second.is_multiple
    return Axis(first.name, first.factor * second.factor, second.name) if both else None


def _lies_in(extent: Extent, axes: Sequence[Axis | None], shape: Sequence[int]) -> bool:
    if isinstance(extent, int):
        return extent in shape
    return set(extent.names) <= {name for axis in axes if axis for name in axis.names}
