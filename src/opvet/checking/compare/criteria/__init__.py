"""Judging answers that are not unique by what defines them.

A criterion is a function of a `Trial`. It settles the tensors that it knows better than the error
models do, or brings them to the form that the reference chose, and leaves the rest to those models.
"""

from collections.abc import Callable

import numpy as np

from opvet.checking.compare.criteria import blocks, distribution, factors, masks, meaning, positions
from opvet.checking.compare.criteria.trial import Redraw, Trial
from opvet.checking.compare.expected import Expected

__all__ = ["Redraw", "Trial", "criteria_for"]

Criterion = Callable[[Trial], None]


def criteria_for(expected: Expected) -> list[Criterion]:
    rules = expected.rules
    if expected.problem.order == 2 and _has_an_open_gradient(expected):
        return [Trial.leave_out_everything]
    if rules.chance:
        return [masks.judge]
    if expected.is_random:
        return [distribution.judge]
    if callable(rules.judge_by):
        return [meaning.judge]
    free: list[Criterion] = [positions.judge, factors.judge] if expected.has_free_steps else []
    return [*free, blocks.judge] if blocks.pairs_in(expected) else free


def _has_an_open_gradient(expected: Expected) -> bool:
    """A kernel's own mask, signs or conventions give its gradient, and so that one's gradient."""
    if expected.rules.chance or expected.rules.judge_by or expected.has_free_steps:
        return True
    (run,) = expected.imitations().smooth(1)
    return any(np.isnan(each).any() for part, each in run.tensors.items() if not part.backward)
