"""What follows from a kernel's own choice among equal values. Where many are equal, no imitation
is likely to have made just that choice."""

from dataclasses import replace

import numpy as np

from opvet.checking.compare.assessment import Assessment, Assessor
from opvet.checking.compare.criteria.trial import Trial
from opvet.dtypes import Array
from opvet.oracle.core.freedom import POSITIONS
from opvet.oracle.core.noise import Noise
from opvet.oracle.sampled import Part


@np.errstate(all="ignore")
def reconsider(trial: Trial, assessor: Assessor, failed: Assessment) -> Assessment:
    """In the rows whose positions are not the reference's, a second sort may have given the values
    another order, and the gradients are those of another answer."""
    part, got, expected = assessor.part, assessor.got, trial.expected
    sorts = sum(step.kind == POSITIONS for step in expected.precise.forward.free_steps)
    possible = got.ndim and assessor.dtype.kind == "f" and sorts > (0 if part.backward else 1)
    if not (possible and (rows := _other_rows(trial))):
        return failed
    want, unjudged = assessor.dtype.round(expected.precise.tensors[part]), 0
    if part.backward:
        reached = np.broadcast_to(_reached(trial, part, rows), got.shape)
        got, unjudged = np.where(reached, want, got), int(reached.sum())
    elif got.shape in rows:
        ranks = want.argsort().argsort()
        got = np.where(rows[got.shape], np.take_along_axis(np.sort(got), ranks, -1), got)
    if np.array_equal(got, assessor.got, equal_nan=True):
        return failed
    again = replace(assessor, got=got).assess(measure=False)
    return failed if again.findings else replace(again, judged=max(again.judged - unjudged, 0))


def _other_rows(trial: Trial) -> dict[tuple[int, ...], Array]:
    """By the shape of each result of positions, the rows in which they differ."""
    found = {}
    for position, got in trial.results.items():
        want = trial.expected.precise.tensors[Part(False, position)]
        if got.dtype.kind in "iu" and got.ndim and got.shape == want.shape and (got != want).any():
            found[got.shape] = (got != want).any(-1, keepdims=True)
    return found


def _reached(trial: Trial, part: Part, rows: dict[tuple[int, ...], Array]) -> Array:
    """The rows of a gradient that the values beside those positions have a part in."""
    expected = trial.expected
    upstream = [
        np.where(rows[each.shape], np.nan, each)
        if each is not None and each.shape in rows
        else each
        for each in expected.upstream
    ]
    noise = Noise(expected.rules.arithmetic(loose=False))
    run = expected.reference.imitate(expected.problem.inputs, upstream, noise)
    spoiled = np.isnan(run.tensors[part]) & ~np.isnan(expected.precise.tensors[part])
    return np.asarray(spoiled.any(-1, keepdims=True))
