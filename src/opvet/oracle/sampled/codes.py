"""The sampled model for integers, booleans and float8 codes: exact, unless rounding moves them."""

from collections.abc import Sequence

import numpy as np

from opvet.dtypes import Array, DType
from opvet.oracle.core.bounds import Bounds, Demands
from opvet.oracle.core.freedom import POSITIONS
from opvet.oracle.evaluation import Estimate
from opvet.oracle.sampled.imitations import Imitations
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
        # The next float8 number is near, but the next integer may stand for anything.
        radius = np.where(
            moved == 0, 0, 2 * moved + dtype.spacing(want) if dtype.inexact else np.inf
        )
        if counts:
            ties = imitations.at_ties(part, min(2 * pairs, 8))
            radius = np.where(
                ties, radius + dtype.spacing(want) if dtype.inexact else np.inf, radius
            )
        if counts and _is_a_choice(imitations, want):
            radius = np.where(np.isinf(radius).any(-1, keepdims=True), np.inf, radius)
        bounds = Bounds(Estimate(want, radius), dtype, demands)
        if (wrong := bounds.violations(got)) is None:
            return bounds
        counts.append(int(np.count_nonzero(wrong)))
        if is_settled(counts):
            return bounds
