"""Faults that fit inside the loose budget element by element, and show only in the mass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opvet.checking.cases import Case
from opvet.checking.expectation import Budget, Expectation
from opvet.checking.findings import Finding, Kind
from opvet.dtypes import Array
from opvet.oracle import Bounds, Estimate

_FEWEST_FAR_OFF = 32


@dataclass
class Miss:
    """A result that met the loose budget and missed the tight one."""

    case: Case
    example: Finding
    errors: Array
    """In ulp, away from zero."""

    @property
    def lean(self) -> float:
        return float(np.clip(self.errors, -1.5, 1.5).mean())

    @property
    def truncated(self) -> bool:
        """Rounding to nearest, even after a biased step, never fills just one ulp below."""
        errors = self.errors
        return errors.size >= 300 and errors.min() > -1 and errors.max() <= 0 and self.lean < -0.4


def leaning(misses: Sequence[Miss]) -> tuple[Case, Finding, int] | None:
    """Find results that err to one side, as truncated ones do."""
    leans = np.array(list({miss.case.problem.seed: miss.lean for miss in misses}.values()))
    lean, count = leans.mean(), len(leans)
    # Rounding to nearest leans neither way. Chance passes this test once in 10^5 or less.
    steady = count >= 8 and abs(lean) > max(0.25, (6 + 48 / count) * leans.std(ddof=1) / count**0.5)
    if not (steady or (lean < -0.25 and any(miss.truncated for miss in misses))):
        return None
    best = min(misses, key=lambda miss: miss.case.problem.elements)
    way = "toward" if lean < 0 else "away from"
    kind, cause = Kind.VALUE, f"results err {way} zero throughout"
    if abs(lean) < 1:
        kind, cause = Kind.ROUNDING, f"results lean {way} zero by {abs(lean):.2f} ulp on average"
    summary = f"{cause}; {best.example.summary}"
    return best.case, replace(best.example, kind=kind, summary=summary), len(misses)


@np.errstate(all="ignore")
def far_off(
    got: Array, tight: Bounds, expectation: Expectation, bounds_in: Callable[[Budget], Bounds]
) -> Bounds | None:
    """Give closer bounds if most elements are further off than rounding plausibly takes them.

    The loose budget lets every term of a sum err the same way. Over a long sum, as in attention,
    that would pass a result which is half as large again.
    """
    judged = np.broadcast_to(bounds_in(expectation.loose).decided, got.shape) & np.isfinite(
        tight.value
    )
    judged = judged & (tight.value != 0)
    errors, floor = tight.error(got), tight.radius + 8 * tight.spacing
    most = max(int(np.count_nonzero(judged)) // 2, _FEWEST_FAR_OFF)
    if np.count_nonzero(judged & (errors > floor)) <= most:
        return None
    gaps = [np.abs(bounds_in(budget).value - tight.value) for budget in expectation.imitations]
    radius = np.where(judged, floor + 12 * np.sqrt(np.mean(np.square(gaps), 0)), np.inf)
    if np.count_nonzero(errors > radius) <= most:
        return None
    return Bounds(Estimate(tight.value, radius), tight.dtype, tight.demands)
