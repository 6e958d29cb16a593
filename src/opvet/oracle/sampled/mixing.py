"""Which axes of an answer the reference mixes, as a convolution does time and not its batch."""

from collections.abc import Callable, Sequence

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.sampled.run import Part

_MOST_PROBED = 4


def mixed_axes(
    run: Callable[[Sequence[Array]], dict[Part, Array]], operands: Sequence[Array], first: int
) -> dict[Part, tuple[int, ...]]:
    """Find them by changing one slice of an operand, and then the next one.

    An axis is kept apart if, for some operand, the two changes reach different places along it.
    The `first` operands are probed, and the first few others.
    """
    rng = np.random.default_rng(0)

    def stirred(values: Array, by: float) -> Array:
        # Zeros and NaN would hide a dependence. Signs stay, as they may keep a value in its domain.
        factor = rng.uniform(by / 2, by, values.shape)
        hides = (values == 0) | ~np.isfinite(values)
        return np.asarray(np.where(hides, factor, values * (1 - factor)))

    real = [i for i, values in enumerate(operands) if values.dtype.kind in "fc"]
    base = [stirred(values, 0.01) if i in real else values for i, values in enumerate(operands)]
    usual = run(base)
    mixed = {
        part: {axis for axis, size in enumerate(values.shape) if size > 1}
        for part, values in usual.items()
    }

    def reach(position: int, axis: int, index: int) -> dict[Part, Array]:
        changed, where = base[position].copy(), (slice(None),) * axis + (index,)
        changed[where] = stirred(changed[where], 0.1)
        other = run([*base[:position], changed, *base[position + 1 :]])
        return {
            part: np.abs(other[part] - values) > 0
            for part, values in usual.items()
            if part in other and other[part].shape == values.shape
        }

    for position in real[: first + _MOST_PROBED]:
        for axis, size in enumerate(base[position].shape):
            if size < 2 or not any(mixed.values()):
                continue
            middle = (size - 1) // 2
            reaches = reach(position, axis, middle), reach(position, axis, middle + 1)
            for part in reaches[0].keys() & reaches[1].keys():
                one, two = (each[part] for each in reaches)
                mixed[part] = {along for along in mixed[part] if not _apart(one, two, along)}
    return {part: tuple(sorted(axes)) for part, axes in mixed.items()}


def _apart(first: Array, second: Array, along: int) -> bool:
    others = tuple(axis for axis in range(first.ndim) if axis != along)
    first, second = np.asarray(first.any(others)), np.asarray(second.any(others))
    return bool(first.any() and second.any() and not (first & second).any())
