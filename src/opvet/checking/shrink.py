"""Making a failing case small, so that it is a good bug report."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from opvet.checking.cases import Case
from opvet.checking.findings import Finding
from opvet.dtypes import Array

Retry = Callable[[Case], Finding | None]
"""Runs a case, and gives the finding that is being chased if it shows."""

_MOST_TRIES = 24
_MOST_ELEMENTS = 30_000
"""A kernel may be slow on large inputs, so the tries also share a budget of elements."""
# Wider than any vector unit, for faults that a single element does not show.
_COPIES = 64


def shrink(case: Case, finding: Finding, retry: Retry) -> tuple[Case, Finding]:
    search = _Search(case, finding, retry)
    search.run()
    return search.case, search.finding


class _Search:
    def __init__(self, case: Case, finding: Finding, retry: Retry) -> None:
        self.case, self.finding, self._retry = case, finding, retry
        self._tries, self._elements = _MOST_TRIES, _MOST_ELEMENTS + case.problem.elements

    def run(self) -> None:
        for position in list(self.case.layouts) if len(self.case.layouts) > 1 else ():
            others = {p: name for p, name in self.case.layouts.items() if p != position}
            if others:
                self._try(replace(self.case, layouts=others))
        if self.case.scenario or self._around_the_worst():
            return
        for name in sorted(self._sizes, key=self._sizes.__getitem__):
            self._shorten(name)

    @property
    def _sizes(self) -> dict[str, int]:
        return self.case.problem.form.sizes

    def _try(self, candidate: Case) -> bool:
        if self._tries <= 0 or self._elements < candidate.problem.elements:
            return False
        self._tries -= 1
        self._elements -= candidate.problem.elements
        if finding := self._retry(candidate):
            self.case, self.finding = candidate, finding
        return finding is not None

    def _around_the_worst(self) -> bool:
        """Guess that the worst element depends only on inputs at the same place, or in its row."""
        form, index = self.case.problem.form, self.finding.worst.get("index", ())
        slot = form.slots[self.finding.tensor if self.finding.backward else 0]
        if not index or len(index) != len(slot.shape):
            return False
        pairs = zip(slot.axes, index, slot.shape, strict=True)
        here = {a.name: np.array([i]) for a, i, n in pairs if a and a.factor == 1 and i < n}
        if not here or self._select(here):
            return bool(here) and max(self._sizes.values()) == 1
        last = list(here)[-1]
        if self._sizes[last] > _COPIES / 4 and not self.case.layouts and not form.attributes:
            return self._select(here | {last: here[last].repeat(_COPIES)})
        return False

    def _shorten(self, name: str) -> None:
        """Keep one position or a half while that fails, then find the shortest failing prefix."""
        size = self._sizes[name]
        if size <= 1 or self._select({name: np.arange(1)}):
            return
        passing = 1
        while (size := self._sizes[name]) - passing > 1 and self._tries > 0:
            middle = (passing + size) // 2 if passing > 1 else min(size // 2 or 1, 2 + size // 8)
            middle = max(middle, passing + 1)
            if self._select({name: np.arange(middle)}):
                continue
            if size < 64 and self._select({name: np.arange(size - middle, size)}):
                passing = 0
                continue
            passing = middle

    def _select(self, kept: Mapping[str, Array]) -> bool:
        """Try the case with only these positions of the named dimensions."""
        problem = self.case.problem
        before = problem.form.sizes
        form = problem.form.resized({name: len(positions) for name, positions in kept.items()})
        inputs = []
        for slot, values in zip(form.slots, problem.inputs, strict=True):
            for number, axis in enumerate(slot.axes):
                if axis and axis.name in kept:
                    parts = np.arange(axis.factor)[:, None] * before[axis.name] + kept[axis.name]
                    values = values.take(parts.ravel(), number)
            if slot.index and slot.index in kept:
                wrapped = np.fmod(values, len(kept[slot.index])).astype(values.dtype)
                values = np.where(np.isin(values, slot.extras), values, wrapped)
            inputs.append(values)
        return self._try(replace(self.case, problem=replace(problem, form=form, inputs=inputs)))
