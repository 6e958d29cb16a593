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


def _fills_one_ulp(errors: Array) -> bool:
    """Whether errors lie within one ulp on one side, as those of truncation do.

    A constant that was rounded to the half type also biases every result. But that bias grows
    with the significand, so at most about 91% of such errors fit.
    """
    # float32 itself rounds a value that is very nearly representable, such as tanh(9).
    errors = errors[np.abs(errors) > 0.02]
    side = np.sign(errors.sum())
    inside = np.count_nonzero((side * errors > 0) & (side * errors < 1)) / max(errors.size, 1)
    enough = inside >= 0.98 if errors.size >= 300 else inside == 1 and errors.size >= 100
    # The few errors that a division by 3 can have may all lie on one side by chance.
    quarters = np.histogram(side * errors, 4, (0, 1))[0]
    return bool(enough and quarters.min() > errors.size / 10)


def leaning(misses: Sequence[Miss]) -> tuple[Case, Finding, int] | None:
    """Find results that err to one side."""
    distinct = [miss.errors for miss in {miss.case.problem.seed: miss for miss in misses}.values()]
    leans = np.array([np.clip(errors, -2, 2).mean() for errors in distinct])
    lean, count = leans.mean(), len(leans)
    way = "toward" if lean < 0 else "away from"
    if _fills_one_ulp(np.concatenate(distinct)):
        kind, cause = Kind.ROUNDING, f"results are rounded {way} zero"
    # Chance passes this test once in 10^5 or less.
    elif count >= 8 and abs(lean) > max(1.5, (6 + 48 / count) * leans.std(ddof=1) / count**0.5):
        kind, cause = Kind.VALUE, f"results err {way} zero throughout"
    else:
        return None
    best = min(misses, key=lambda miss: miss.case.problem.elements)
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
