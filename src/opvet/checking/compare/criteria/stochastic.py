"""Stochastic rounding against a reference that rounds to nearest, by neighbours and mean."""

import math

import numpy as np

from opvet.checking.compare.assessment import Assessment
from opvet.checking.compare.criteria.distribution import FALSE_ALARM
from opvet.checking.compare.criteria.trial import Trial
from opvet.checking.compare.findings import Finding, Kind
from opvet.dtypes import FLOAT32
from opvet.oracle.sampled import Part

_NOTE = "rounds stochastically, to the two neighbours and with no bias"
_FEWEST_CALLS, _MOST_CALLS, _ENOUGH_ELEMENTS = 4, 64, 500_000


@np.errstate(all="ignore")
def reconsider(trial: Trial, part: Part, failed: Assessment) -> Assessment:
    """No kernel draws unbiased neighbours by accident, so one that does is meant to."""
    expected, dtype, got = trial.expected, trial.dtypes[part], trial.got[part]
    kinds = {finding.kind for finding in failed.findings}
    if not (trial.again and dtype.half and kinds == {Kind.VALUE}) or expected.rules.strict:
        return failed
    bounds = expected.tight.bounds(part, dtype)
    want, known = bounds.value, np.abs(bounds.value) < dtype.largest
    if expected.has_radius:
        radius, known = bounds.radius, known & bounds.decided
    else:
        radius = 128 * FLOAT32.unit * (np.abs(want) + np.abs(want).mean(where=known))
    gap = dtype.spacing(want)
    draws = [got]
    for _ in range(min(max(_ENOUGH_ELEMENTS // got.size, _FEWEST_CALLS), _MOST_CALLS)):
        if not (np.abs(draws[-1] - want) < gap + radius).all(where=known):
            return failed
        varies = _NOTE in trial.notes or any((each != got).any(where=known) for each in draws)
        if (len(draws) > _FEWEST_CALLS and not varies) or not (again := trial.again()):
            return failed
        draws.append(again[part])
    sharp = known & (radius < gap / 8)
    errors, fraction = ((np.mean(draws[1:], 0) - want) / gap)[sharp], (want / gap % 1)[sharp]
    # Hoeffding's bound, for each of three sums and either sign.
    limit = math.sqrt(math.log(6 / FALSE_ALARM) / (2 * (len(draws) - 1) * max(errors.size, 1)))
    limit += float(np.mean((radius / gap)[sharp])) if errors.size else 0
    ways = {
        "upward": 1,
        "away from zero": np.sign(want[sharp]),
        "to the nearer neighbour": np.sign(fraction - 0.5),
    }
    for way, signs in ways.items() if errors.size else ():
        if abs(bias := float(np.mean(errors * signs))) > limit:
            summary = f"{trial.subjects[part]} is rounded at random, but with a bias of"
            summary += f" {bias:.2g} ulp {way}; chance explains {limit:.2g}"
            return Assessment([Finding(Kind.RANDOMNESS, part.backward, summary, "", part.position)])
    trial.notes[_NOTE] = None
    return Assessment([], int(known.sum()), 4 * dtype.unit)
