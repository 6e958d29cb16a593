"""Which axes a reference mixes, as a convolution does time and not its batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.sampled.pools import mean_square
from opvet.oracle.sampled.run import Part

Axes = tuple[int, ...]
Runner = Callable[[Sequence[Array]], dict[Part, Array]]
"""Runs the reference precisely on its operands: the upstream gradients, and then the inputs."""

_MOST_PROBED = 6


@dataclass
class Mixing:
    """For each tensor, the axes along which the reference combines elements."""

    parts: dict[Part, Axes]
    operands: dict[int, Axes]
    """Of the operands that were probed."""


def find_mixing(run: Runner, operands: Sequence[Array]) -> Mixing:
    """Change one slice of an operand, and then the next one.

    If the two changes reach different places along an axis of the answer, the reference keeps
    that axis apart, and so it does the operand's.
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

    def reach(position: int, axis: int, index: int) -> dict[Part, Array]:
        changed, where = base[position].copy(), (slice(None),) * axis + (index,)
        changed[where] = stirred(changed[where], 0.1)
        other = run([*base[:position], changed, *base[position + 1 :]])
        return {
            part: (other[part] != values) & np.isfinite(values)
            for part, values in usual.items()
            if part in other and other[part].shape == values.shape
        }

    mixing = Mixing({part: _long_axes(values) for part, values in usual.items()}, {})
    for position in real[:_MOST_PROBED]:
        mixing.operands[position] = ()
        for axis in _long_axes(base[position]):
            middle = (base[position].shape[axis] - 1) // 2
            first, second = reach(position, axis, middle), reach(position, axis, middle + 1)
            apart = {p: _axes_apart(first[p], second[p]) for p in first.keys() & second.keys()}
            for part, axes in apart.items():
                mixing.parts[part] = tuple(a for a in mixing.parts[part] if a not in axes)
            if not any(axes for part, axes in apart.items() if not part.backward):
                mixing.operands[position] += (axis,)
    return mixing


def _long_axes(values: Array) -> Axes:
    return tuple(axis for axis, size in enumerate(values.shape) if size > 1)


def _axes_apart(first: Array, second: Array) -> list[int]:
    def apart(along: int) -> bool:
        others = tuple(axis for axis in range(first.ndim) if axis != along)
        one, two = np.asarray(first.any(others)), np.asarray(second.any(others))
        return bool(one.any() and two.any() and not (one & two).any())

    return list(filter(apart, range(first.ndim)))


def levelled(values: Array, axes: Axes | None) -> Array:
    """Raise the small values to the size of their neighbours along these axes, or along all."""
    if values.dtype.kind != "f" or not values.size:
        return values
    sizes = np.where(np.isfinite(values), np.abs(values), 0).astype(float)
    level = np.sqrt(mean_square(sizes * sizes, _long_axes(values) if axes is None else axes))
    return np.asarray(np.copysign(np.maximum(sizes, level), values))
