"""What tensor cores, split-K and atomics add to a sum's error: as a radius, and as noise."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from opvet.dtypes import FLOAT16, FLOAT32, Array
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.noise import Noise
from opvet.oracle.core.properties import (
    HALF_ATOMICS,
    HALF_PARTIAL_SUMS,
    TF32,
    TensorCore,
    tensor_core,
)

LONGEST_HALF_SUM = 64
"""Short runs of terms may be added in the half type itself. A longer one would stall."""
# Split-K gives each part a tile or more of K.
_SHORTEST_PART, _MOST_PARTS = 64, 16
# The running total is looked at this often.
_SHORTEST_STRETCH, _MOST_STRETCHES = 64, 32
# The power of two below a total that grows evenly averages at most this much of its last value.
_MEAN_LEVEL = 3 / 8
# Uniform noise of this many unit roundoffs has the variance of rounding to nearest.
_ONE_ROUNDING = 0.75


@functools.cache
def core_for(arithmetic: Arithmetic, float8: bool) -> TensorCore | None:
    """The tensor core that may compute a product. Those for float64 round as IEEE 754 does."""
    if arithmetic.working is not FLOAT32:
        return None
    return tensor_core(arithmetic.properties, arithmetic.stored.half, float8)


def parts_of(count: int, arithmetic: Arithmetic) -> int:
    """Into how many partial sums in the half type a product may be split, or 0 if it may not."""
    parts = min(count // _SHORTEST_PART, _MOST_PARTS)
    allowed = HALF_PARTIAL_SUMS in arithmetic.properties and arithmetic.stored.half
    return parts if allowed and parts > 1 else 0


def has_half_atomics(arithmetic: Arithmetic) -> bool:
    return HALF_ATOMICS in arithmetic.properties and arithmetic.stored.half


def _stretches(left: Array, right: Array, most: int) -> Iterator[tuple[int, Array, Array]]:
    """Cut a matrix product along K. Give each stretch's length, sum and sum of sizes."""
    count = left.shape[-1]
    step = -(-count // max(min(count // _SHORTEST_STRETCH, most), 1))
    for start in range(0, count, step):
        first, second = left[..., start : start + step], right[..., start : start + step, :]
        yield first.shape[-1], first @ second, np.abs(first) @ np.abs(second)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0).astype(float)


def _fits_tf32(values: Array) -> bool:
    fractions = np.frexp(values)[0] * 2**11
    return bool((fractions == np.rint(fractions)).all())


def product_radius(left: Array, right: Array, arithmetic: Arithmetic, float8: bool) -> Array | None:
    """What the declared hardware adds to the radius of left @ right."""
    core, parts = core_for(arithmetic, float8), parts_of(left.shape[-1], arithmetic)
    if not (core or parts) or not left.shape[-1] or "c" in (left.dtype.kind, right.dtype.kind):
        return None
    left, right = _finite(left), _finite(right)
    # Without TF32, only operands that lose nothing to it can go through a tensor core.
    narrow = arithmetic.stored.half or float8 or TF32 in arithmetic.properties
    radius = _split_radius(left, right, parts, arithmetic) if parts else None
    if not (core and (narrow or (_fits_tf32(left) and _fits_tf32(right)))):
        return radius
    cut = _truncation_radius(left, right, core)
    if arithmetic.stored is FLOAT16:
        cut = cut + _subnormal_radius(left, right, core)
    return cut if radius is None else cut + radius


def _truncation_radius(left: Array, right: Array, core: TensorCore) -> Array:
    """Each term loses up to one last bit of the running total, from whichever end K is walked."""
    whole = left @ right
    before, mass, lost = np.zeros(whole.shape), np.zeros(whole.shape), np.zeros((2, *whole.shape))
    for length, added, sizes in _stretches(left, right, _MOST_STRETCHES):
        after, swing = before + added, (sizes - np.abs(added)) / 2
        for way, start in enumerate((0 * whole, whole)):
            ends = np.maximum(np.abs(before - start), np.abs(after - start))
            level = np.maximum(ends, np.abs(added)) + swing
            # Float8 operands come with scales, which hide where the powers of two lie.
            lost[way] += length * (level if core.short else FLOAT32.spacing(level) * 2**23)
        before, mass = after, mass + sizes
    # Within a block, the products are also cut to the largest one's last bit.
    within = mass * (min(core.block, left.shape[-1]) + 2) * FLOAT32.unit
    return np.asarray(np.minimum(lost.max(0) * (core.term_loss + core.total_loss) + within, mass))


def _subnormal_radius(left: Array, right: Array, core: TensorCore) -> Any:
    """A subnormal factor is aligned as the smallest normal one, so its block is cut higher."""
    sizes = np.abs(left), np.abs(right)
    raised = [np.where(each > 0, np.maximum(each, FLOAT16.smallest_normal), 0) for each in sizes]
    if all(map(np.array_equal, raised, sizes)):
        return 0
    return (raised[0] @ raised[1] - sizes[0] @ sizes[1]) * ((core.block + 1) * FLOAT32.unit)


def _split_radius(left: Array, right: Array, parts: int, arithmetic: Arithmetic) -> Array:
    """Each part is rounded, and so is each running total if the parts are added in place."""
    stored, whole = arithmetic.stored, left @ right
    total, sizes, level = (np.zeros(whole.shape) for _ in range(3))
    for _, added, _ in _stretches(left, right, parts):
        total, sizes = total + added, sizes + np.abs(added)
        level = np.maximum(level, np.maximum(np.abs(total), np.abs(whole - total)))
    # A kernel's parts may end elsewhere than these, where the total is further out.
    level = level + np.sqrt(np.square(left) @ np.square(right))
    radius = (sizes + level * parts**0.5) * stored.unit + parts * stored.smallest * (level > 0)
    return np.where(level > stored.largest, np.inf, radius)


def short_total_radius(mass: Array, count: Any, core: TensorCore) -> Array:
    """For a sum of float8 products that the reference does not write as a matrix product."""
    return np.asarray(mass * np.minimum(count * (core.term_loss + core.total_loss), 1))


def atomics_radius(mass: Array, count: Any, arithmetic: Arithmetic) -> Array:
    """Each addition rounds the running total, and the errors of many grow as a root."""
    stored, short = arithmetic.stored, (count > 1) & (count <= LONGEST_HALF_SUM)
    radius = mass * (np.minimum(count - 1, 2 * np.sqrt(count)) * stored.unit)
    return np.where(short, np.where(mass > stored.largest, np.inf, radius), 0)


def imitate_product(
    noise: Noise,
    total: Array,
    summed: Callable[[int], Array],
    count: int,
    core: TensorCore | None,
    parts: int,
) -> Array:
    """Give a product the hardware's errors. `summed` adds up a power of its terms' sizes."""
    size = np.abs(_finite(total))
    if core and noise.truncates:
        # Terms lose toward zero, so the losses cancel as far as the terms' signs do.
        balance = size / np.maximum(_finite(summed(1)), np.maximum(size, 1e-300))
        share = count * _MEAN_LEVEL * (core.term_loss * balance + core.total_loss) / 2
        return np.asarray(total * (1 - np.minimum(share, 0.5)))
    if not (noise.gain and (core or parts)):
        return total
    scatter = np.sqrt(_finite(summed(2)))
    if parts:
        level = np.hypot(size, scatter) * (parts / 4) ** 0.5
        total = noise.moved(total, level * (_ONE_ROUNDING * noise.arithmetic.stored.unit))
    if not core:
        return total
    # The rest depends on the way that the total takes, which is as good as random. It strays by
    # about `scatter`, and that counts once for each term that has no partner of the other sign.
    unpaired = np.minimum(np.square(size / np.maximum(scatter, 1e-300)), count)
    losses = np.hypot(size * _MEAN_LEVEL, scatter / 2) * (count**0.5 * core.term_loss)
    losses += scatter * (count * core.total_loss + unpaired * core.term_loss) / 4
    return noise.moved(total, losses)


def imitate_atomics(noise: Noise, total: Array, squares: Array, count: Any) -> Array:
    level = np.hypot(_finite(total), np.sqrt(_finite(squares)))
    additions = np.where(count <= LONGEST_HALF_SUM, np.maximum(count - 1, 0), 0)
    unit = _ONE_ROUNDING * noise.arithmetic.stored.unit
    return noise.moved(total, level * np.sqrt(additions / 3) * unit)
