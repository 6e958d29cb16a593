"""The sampled model for integers, booleans and float8 codes: exact, unless rounding moves them."""

from collections.abc import Sequence

import numpy as np

from opvet.dtypes import Array, DType
from opvet.oracle.core.bounds import Bounds, Demands
from opvet.oracle.core.freedom import POSITIONS
from opvet.oracle.evaluation import Estimate
from opvet.oracle.sampled.imitations import Deviation, Imitations
from opvet.oracle.sampled.run import Part

_MOST_PAIRS = _MOST_CHOSEN = 16


def is_settled(counts: Sequence[int]) -> bool:
    """Given how many elements were wrong after each pair of runs, whether more could excuse them.

    One pair flips most of the codes that a kernel may, so many that stay wrong need few pairs.
    """
    stalled = counts.count(counts[-1]) - 1
    return len(counts) >= _MOST_PAIRS or (stalled >= 3 and stalled * counts[-1] >= 3 * _MOST_PAIRS)


def _is_a_choice(imitations: Imitations, want: Array) -> bool:
    """Whether these may be a top-k's positions in another order, where one tie can move them all
    and few runs would show it."""
    sorts = sum(step.kind == POSITIONS for step in imitations.precise.forward.free_steps)
    return (
        sorts > 1 and want.dtype.kind in "iu" and want.ndim > 0 and want.shape[-1] <= _MOST_CHOSEN
    )


def are_few(marked: Array, among: int) -> bool:
    """Whether so many surprises may be chance, where each is unlikely but not ruled out."""
    return bool(np.count_nonzero(marked) <= 2 + among // 50)


def _seen(want: Array, runs: Sequence[Deviation], part: Part) -> tuple[Estimate, Array]:
    """How far the runs took each integer, and which of its bits they changed, so that codes which
    share a word are judged one by one. Also marks the integers that took many values."""
    values = np.stack([want, *(each for run in runs for each in run.integers[part])])
    radius = 2 * np.abs(values.astype(np.longdouble) - want).max(0).astype(float)
    changes = np.count_nonzero(np.diff(np.sort(values, 0), axis=0), 0)
    return Estimate(want, radius, open_bits=np.bitwise_or.reduce(values ^ want)), changes > 2


def _opened(estimate: Estimate, marked: Array) -> Estimate:
    bits, radius = estimate.open_bits, estimate.radius
    assert radius is not None
    return Estimate(
        estimate.value,
        np.where(marked, np.inf, radius),
        open_bits=None if bits is None else np.where(marked, ~np.zeros_like(bits), bits),
    )


@np.errstate(all="ignore")
def code_bounds(
    imitations: Imitations, part: Part, got: Array, dtype: DType, demands: Demands
) -> Bounds:
    """Bounds from as few runs as will excuse these codes, or settle that nothing does."""
    want, counts = imitations.precise.tensors[part], list[int]()
    while True:
        pairs = len(counts) + 1
        runs = [*imitations.smooth(pairs), *imitations.jumps(pairs, steep=True)]
        moved = np.max([np.abs(run.tensors[part]) for run in runs], 0)
        ties = imitations.at_ties(part, min(2 * pairs, 8) if counts else 0)
        restless = np.zeros(want.shape, bool)
        if dtype.inexact:
            step = dtype.spacing(want)
            estimate = Estimate(want, np.where(moved == 0, 0, 2 * moved + step) + ties * step)
        elif all(part in run.integers for run in runs):
            estimate, restless = _seen(want, runs, part)
            estimate = _opened(estimate, ties)
        else:
            estimate = _opened(Estimate(want, np.zeros(want.shape)), ties | (moved != 0))
        if counts and _is_a_choice(imitations, want):
            estimate = _opened(estimate, (ties | (moved != 0)).any(-1, keepdims=True))
        bounds = Bounds(estimate, dtype, demands)
        if (wrong := bounds.violations(got)) is None:
            return bounds
        # A position with many candidates may take one that no run took.
        if are_few(wrong & restless, int(restless.sum())):
            bounds = Bounds(_opened(estimate, wrong & restless), dtype, demands)
            wrong = wrong & ~restless
        counts.append(int(np.count_nonzero(wrong)))
        if not counts[-1] or is_settled(counts):
            return bounds
