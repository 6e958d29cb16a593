"""What a cell's cases have judged, and how sharply."""

import statistics
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from opvet.checking.cases.case import Case, Problem, Role
from opvet.checking.compare.assessment import Assessment
from opvet.checking.compare.findings import Finding, Kind
from opvet.dtypes import Array
from opvet.oracle.truncation import direction_of_truncation

_FEWEST_ELEMENTS = 32
"""A problem with fewer is so well conditioned that it says little of the others."""


@dataclass
class Miss:
    """A result that met the loose budget and missed the tight one."""

    case: Case
    example: Finding
    errors: Array
    """In ulp, away from zero."""


@dataclass
class Sharpness:
    """How well the ordinary cases could judge one result or gradient."""

    resolutions: dict[int, float] = field(default_factory=dict)
    """By the seed of each problem that was measured."""
    tried: set[int] = field(default_factory=set)
    """The seeds of the problems that a criterion measured, perhaps to no resolution."""
    blind: dict[int, bool] = field(default_factory=dict)
    """By the seed of each problem that is not tiny, whether zeros might have passed."""
    blind_if_tiny: dict[int, bool] = field(default_factory=dict)
    blind_on_the_example: bool = False
    failed: bool = False
    """Whether its values were wrong in a case with plain layouts and calls."""

    def add(self, problem: Problem, assessment: Assessment) -> None:
        if problem.role is Role.HARD or assessment.findings:
            return
        tiny = problem.elements < _FEWEST_ELEMENTS
        (self.blind_if_tiny if tiny else self.blind)[problem.seed] = assessment.blind
        self.blind_on_the_example |= assessment.blind and problem.role is Role.GIVEN
        if assessment.resolution is not None and not assessment.blind:
            self.resolutions[problem.seed] = assessment.resolution

    @property
    def measured(self) -> set[int]:
        return self.tried.union(self.resolutions)

    @property
    def resolution(self) -> float | None:
        return statistics.median_high(self.resolutions.values()) if self.resolutions else None

    @property
    def blindness(self) -> str | None:
        """Where zeros would have passed, if that is too often for a pass to mean anything."""
        if self.blind_on_the_example:
            return "on the example"
        cases = (self.blind or self.blind_if_tiny).values()
        most = sum(cases) * 2 > len(cases)
        return f"on {sum(cases)} of {len(cases)} ordinary inputs" if most else None


@dataclass
class Tally:
    """What has been judged in one direction, forward or backward."""

    cases: int = 0
    judged: int = 0
    undecided: int = 0
    ulp: float | None = None
    loose: bool = False
    """Whether any result needed the loose budget."""
    in_norm: bool = False
    """Whether any was accurate only in norm."""
    reference_error: Exception | None = None
    """What the reference raised in this pass alone."""
    misses: dict[int, list[Miss]] = field(default_factory=lambda: defaultdict(list))
    """The results that needed the loose budget, by tensor."""
    sharpness: dict[str, Sharpness] = field(default_factory=lambda: defaultdict(Sharpness))
    """By tensor, as messages name it."""

    def truncations(self) -> list[tuple[Case, Finding, int]]:
        """For each tensor that is truncated, its smallest case and how many cases showed it."""
        found = []
        for misses in self.misses.values():
            distinct = {miss.case.problem.seed: miss.errors for miss in misses}
            if side := direction_of_truncation(np.concatenate(list(distinct.values()))):
                best = min(misses, key=lambda miss: miss.case.problem.elements)
                way = "toward" if side < 0 else "away from"
                summary = f"results are rounded {way} zero; {best.example.summary}"
                finding = replace(best.example, kind=Kind.ROUNDING, summary=summary)
                found.append((best.case, finding, len(misses)))
        return found
