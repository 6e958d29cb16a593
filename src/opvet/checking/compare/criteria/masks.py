"""The catalogue's dropout, whose result shows its mask.

The mask must look as if each element was kept independently, with the stated chance. The reference
then takes that mask, so values and gradients are judged as sharply as any others.
"""

import math

import numpy as np

from opvet.checking.compare.criteria.trial import Trial
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Finding, Kind
from opvet.dtypes import Array, DType
from opvet.oracle.sampled import Part

# Chance alone trips each of these tests less than once in 10^9 masks.
_SIGMAS = 6.5
_CORRELATION_SIGMAS = 8
_RUN_ODDS = 1e-10


def judge(trial: Trial) -> None:
    rules, problem, again = trial.expected.rules, trial.expected.problem, trial.again
    assert rules.chance
    assert again

    def mask(seeded: bool) -> Array | None:
        drawn = again(seeded)
        return None if drawn is None else np.asarray(drawn[Part(False, 0)] != 0)

    keep, chance = np.asarray(trial.results[0] != 0), rules.chance(**problem.spec.attributes)
    trial.expected = Expected(rules, problem, keep=keep)
    trial.findings += mask_findings(keep, chance, rules.dtype)
    trial.findings += _repeat_findings(keep, mask(False), chance)
    if trial.measure:
        trial.findings += _seed_findings(mask(True), mask(True))


def mask_findings(keep: Array, chance: float, dtype: DType) -> list[Finding]:
    flat, n = keep.reshape(-1), keep.size
    variance = chance * (1 - chance)
    if n * variance < 30:
        # p = 1 is judged by its values. With p = 0 nothing may be dropped.
        wrong = chance == 1 and not flat.all()
        return _finding("elements were dropped at p=0", "(got != 0).all()") if wrong else []
    # Uniform numbers drawn in a half type are only so fine.
    allowed = _SIGMAS * math.sqrt(variance / n) + dtype.unit
    if abs((rate := flat.mean()) - chance) > allowed:
        summary = f"kept {rate:.4f} of {n} elements, want {chance:.4f} ± {allowed:.4f}"
        return _finding(summary, f"abs((got != 0).mean() - {chance!r}) <= {allowed!r}")
    starts = np.flatnonzero(np.diff(flat, prepend=~flat[0], append=~flat[-1]))
    lengths = np.diff(starts)
    odds = n * np.where(flat[starts[:-1]], chance, 1 - chance) ** lengths
    if odds[run := np.argmin(odds)] < _RUN_ODDS:
        start, stop = starts[run : run + 2]
        summary = f"elements {start} to {stop - 1} were all {'kept' if flat[start] else 'dropped'}"
        return _finding(summary, f"len(set(got.ravel()[{start}:{stop}] != 0)) == 2")
    if n * variance**2 > 100:
        spectrum = np.fft.rfft(flat - rate)
        correlation = np.fft.irfft(spectrum * spectrum.conj(), n)[1 : n // 2] / (n * variance)
        lag, limit = int(np.argmax(np.abs(correlation))) + 1, _CORRELATION_SIGMAS / math.sqrt(n)
        if abs(correlation[lag - 1]) > limit:
            summary = f"the mask repeats: correlation {correlation[lag - 1]:.2f} at distance {lag}"
            masks = f"got.ravel() != 0, np.roll(got.ravel() != 0, {lag})"
            return _finding(summary, f"abs(np.corrcoef({masks})[0, 1]) <= {limit!r}")
    return []


def _repeat_findings(keep: Array, again: Array | None, chance: float) -> list[Finding]:
    if keep.size * chance * (1 - chance) < 30 or again is None or not np.array_equal(keep, again):
        return []
    test = "((got != 0) != (array(forward(inputs)[0]) != 0)).any()"
    return _finding("two calls drew the same mask", test)


def _seed_findings(first: Array | None, second: Array | None) -> list[Finding]:
    if first is None or second is None or np.array_equal(first, second):
        return []
    seeded = "(reseed(), array(forward(inputs)[0]) != 0)[1]"
    test = f"np.array_equal({seeded}, {seeded})"
    return _finding("two calls after the same seed drew different masks", test)


def _finding(summary: str, test: str) -> list[Finding]:
    return [Finding(Kind.RANDOMNESS, False, summary, test)]
