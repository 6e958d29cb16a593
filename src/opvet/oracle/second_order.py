"""Second derivatives, as the gradient of the gradient of one loss.

The loss is a weighted sum of y + y²/2 over the results y. Its upstream gradient thus depends on the
inputs, so a backward pass is differentiated both in what it saved and in what it is given.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.dtypes import FLOAT32, Array, DType
from opvet.oracle.core.noise import Noise
from opvet.oracle.sampled.run import Imitator, Part, Run, Upstream

_STEP = 2.0**-24
_KINK = 1e-5
"""Where the slopes on the two sides differ by more than this, a kink lies between them."""


def loss(result: Any) -> Any:
    return result + result * result / 2


def slope(result: Any) -> Any:
    """For a complex result, PyTorch and Paddle take its conjugate as the upstream gradient."""
    return result + 1


def weights(position: int, shape: tuple[int, ...]) -> Array:
    """Eighths, which every type holds, and none is zero."""
    eighths = np.random.default_rng(position).choice([-7, -5, -4, -3, 3, 4, 6, 8], shape)
    return np.asarray(eighths / 8)


@np.errstate(all="ignore")
def by_differences(
    imitator: Imitator,
    inputs: Sequence[Array],
    wanted: Sequence[int],
    dtypes: Sequence[DType],
    directions: Upstream | None,
    noise: Noise,
) -> Run:
    """Central differences of the rules' own gradients. `imitator` gives the terms of the loss.

    The step leaves an error of some 10⁻⁹, so a float64 kernel is held only to float32's precision.
    """
    outputs = imitator(inputs, None, Noise(noise.arithmetic)).tensors.values()
    upstream = [weights(position, each.shape) for position, each in enumerate(outputs)]
    # Both ends must make the same errors, and smooth ones, which a gain of just 1 does not.
    noise.gain *= 1 - 2.0**-10
    sizes = (np.abs(inputs[position]).mean() for position in wanted)
    step = _STEP * min(1, *(float(each) or 1 for each in sizes))

    def gradients(distance: float) -> Run:
        moved = dict(enumerate(inputs))
        for position, direction in zip(wanted, directions or (), strict=False):
            if direction is not None:
                wide = (
                    each.astype(noise.arithmetic.real) for each in (inputs[position], direction)
                )
                moved[position] = next(wide) + distance * next(wide)
        return imitator(list(moved.values()), upstream, _replayed(noise))

    at, parts = gradients(0), [Part(True, position) for position in wanted]
    firsts = (np.where(np.isfinite(each := at.tensors[part]), each, np.nan) for part in parts)
    found = {Part(False, number): each for number, each in enumerate(firsts)}
    run = Run(found, dtypes, [True] * len(parts), at.forward, at.backward)
    run.forward.sums |= at.backward.sums
    run.forward.jumps |= at.backward.jumps
    if directions is None:
        return run
    before, after = gradients(-step), gradients(step)
    for part in parts:
        low, middle, high = (each.tensors[part] for each in (before, at, after))
        rate, bend = (high - low) / (2 * step), np.abs(high + low - 2 * middle) / step
        size = np.abs(rate) + np.median(np.abs(rate)) + np.abs(middle)
        rate = np.where(bend <= _KINK * size, rate, np.nan)
        # The same errors at both ends hide the cancellations within one step's second derivative.
        found[part] = noise.moved(rate, size * 4 * max(noise.arithmetic.coarseness, FLOAT32.unit))
    return run


def _replayed(noise: Noise) -> Noise:
    return copy.deepcopy(noise, {id(noise.arithmetic): noise.arithmetic})
