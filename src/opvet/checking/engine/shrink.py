"""Making a failing case small, so that it is a good bug report."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from opvet.checking.cases.case import Case, Role, drawn_again
from opvet.checking.cases.layouts import OFFSET, STRIDED
from opvet.checking.compare.findings import Finding
from opvet.dtypes import Array
from opvet.inputs.specs import CallSpec

Retry = Callable[[Case], Finding | None]
"""Runs a case, and gives the finding that is being chased if it shows."""
Fit = Callable[[CallSpec], CallSpec | None]
"""Gives the nearest spec that the kernel claims to handle."""

_MOST_TRIES = 24
_MOST_ELEMENTS = 30_000
"""A kernel may be slow on large inputs, so the tries also share a budget of elements."""
# Wider than any vector unit, for faults that a single element does not show.
_COPIES = 64
_VECTOR = 16


def shrink(
    case: Case, finding: Finding, retry: Retry, fit: Fit, tries: int | None = None
) -> tuple[Case, Finding]:
    search = _Search(case, finding, retry, fit, tries or _MOST_TRIES)
    search.run()
    return search.case, search.finding


class _Search:
    def __init__(self, case: Case, finding: Finding, retry: Retry, fit: Fit, tries: int) -> None:
        self.case, self.finding, self._retry, self._fit = case, finding, retry, fit
        self._tries, self._elements = tries, _MOST_ELEMENTS + case.problem.elements

    def run(self) -> None:
        self._simplify_layouts()
        # Strides that were given fit only their own shape.
        if not self.case.scenario and all(
            isinstance(each, str) for each in self.case.layouts.values()
        ):
            settled = self._around_the_worst()
            for name in sorted(self._sizes.keys() - settled, key=lambda n: (self._sizes[n], n)):
                self._shorten(name)

    def _simplify_layouts(self) -> None:
        for position in list(self.case.layouts):
            others = {p: name for p, name in self.case.layouts.items() if p != position}
            if others and self._try(replace(self.case, layouts=others)):
                continue
            # The other layouts turn into these when a tensor becomes small.
            for simpler in (OFFSET, "stepped") if self.case.layout(position) in STRIDED else ():
                if self._try(replace(self.case, layouts=others | {position: simpler})):
                    break

    @property
    def _sizes(self) -> dict[str, int]:
        return self.case.problem.spec.sizes

    def _try(self, candidate: Case) -> bool:
        if self._tries <= 0 or self._elements < candidate.problem.elements:
            return False
        self._tries -= 1
        self._elements -= candidate.problem.elements
        if finding := self._retry(candidate):
            self.case, self.finding = candidate, finding
        return finding is not None

    def _around_the_worst(self) -> set[str]:
        """Guess that the worst element depends only on the inputs at the same place, or in its
        row. Give the dimensions that then need no more shortening."""
        spec, index = self.case.problem.spec, self.finding.worst.get("index", ())
        tensor = spec.tensors[self.finding.tensor if self.finding.backward and index else 0]
        if len(index) != len(tensor.shape) or spec.is_structured:
            return set()
        pairs = zip(tensor.axes, index, tensor.shape, strict=True)
        here = {a.name: np.array([i]) for a, i, n in pairs if a and a.factor == 1 and i < n}
        if not here or self._select(here):
            return set()
        *rows, last = here
        if rows:
            self._select({name: here[name] for name in rows})
        elementwise = all(each.axes[-1:] in ((), tensor.axes[-1:]) for each in spec.tensors)
        if (
            elementwise
            and self._sizes[last] > _VECTOR
            and not (self.case.layouts or spec.attributes)
        ):
            return {last} if self._select({last: here[last].repeat(_COPIES)}) else set()
        return set()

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

    def _draw_again(self, spec: CallSpec) -> bool:
        problem = self.case.problem
        if not problem.plan or problem.role is Role.GIVEN:
            return False
        try:
            drawn = drawn_again(problem, spec, problem.plan, problem.role)
        except Exception:
            # The user's function does not make every size.
            return False
        return self._try(replace(self.case, problem=drawn))

    def _select(self, kept: Mapping[str, Array]) -> bool:
        """Try the case with only these positions of the named dimensions."""
        problem = self.case.problem
        before = problem.spec.sizes
        spec = self._fit(problem.spec.resized({name: len(each) for name, each in kept.items()}))
        if spec is None or (
            spec.sizes == before and all(len(v) != before[k] for k, v in kept.items())
        ):
            return False
        if spec.is_structured:
            return self._draw_again(spec)
        kept = {name: np.resize(positions, spec.sizes[name]) for name, positions in kept.items()}
        inputs = []
        for tensor, values in zip(spec.tensors, problem.inputs, strict=True):
            for number, axis in enumerate(tensor.axes):
                if axis and axis.name in kept:
                    parts = np.arange(axis.factor)[:, None] * before[axis.name] + kept[axis.name]
                    values = values.take(parts.ravel(), number)
            if tensor.index and tensor.index in kept:
                wrapped = np.fmod(values, len(kept[tensor.index])).astype(values.dtype)
                values = np.where(np.isin(values, tensor.extras), values, wrapped)
            inputs.append(values)
        return self._try(replace(self.case, problem=replace(problem, spec=spec, inputs=inputs)))
