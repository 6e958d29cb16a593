"""Dropout in training mode. No two kernels drop the same elements, but they drop as many."""

from collections.abc import Callable

import numpy as np

from opvet.dtypes import Array

_MOST_PAIRS = 18
"""If both sides draw alike, so many figures of each lie wholly apart less than once in 10^9."""
_LEAST_GAP = 0.03
_FIGURES = ("varies between calls by {:.3g}", "has a mean of size {:.3g}")


def mismatch(solution: Callable[[], Array], model: Callable[[], Array]) -> str | None:
    """Each function gives some elements of a new call's results. A large result mostly settles
    this in one pair of calls."""
    figures: list[list[list[float]]] = []
    for _ in range(_MOST_PAIRS):
        pairs = ((call(), call()) for call in (solution, model))
        figures.append([[_size(a - b) / 2**0.5, _size(a + b) / 2] for a, b in pairs])
        got, want = np.moveaxis(np.array(figures), 0, -1)
        apart = (got.min(1) > want.max(1) * (1 + _LEAST_GAP)) | (
            got.max(1) < want.min(1) * (1 - _LEAST_GAP)
        )
        if not (apart | (np.isfinite(want) & ~np.isfinite(got)).all(1)).any():
            return None
    if not got[0].any():
        return "Model's dropout changes its result in training mode, and ModelNew's never does"
    which = int(np.argmax(apart))
    figure = _FIGURES[which].format(got[which].mean())
    return (
        f"in training mode the result {figure}, want {want[which].mean():.3g};"
        " is dropout's rate or scale wrong?"
    )


def _size(values: Array) -> float:
    return float(np.linalg.norm(values) / np.sqrt(max(values.size, 1)))
