"""Moving data, which adds no error, and adding up the gradients of what was copied."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.accumulation import accumulate
from opvet.oracle.core.ball import Ball, Radius, Vjp, coarsest, inexact, radius_or_zero, some
from opvet.oracle.core.open_bits import open_bits

_MOST_PENDING_MOVES = 40


def _moved(mover: Callable[..., Any], sources: Sequence[Ball]) -> Ball:
    def moved_radius(radii: list[Radius]) -> Radius:
        if all(radius is None for radius in radii):
            return None
        return np.asarray(mover(*map(radius_or_zero, radii, sources)))

    out = Ball(
        mover(*(source.value for source in sources)),
        coarsest(sources),
        finish=lambda _: moved_radius([source.radius for source in sources]),
        carry=lambda _: moved_radius([source.carried for source in sources]),
    )
    out.declared, out.float8_factors = sources[0].declared, sources[0].float8_factors
    if len(sources) == 1 and sources[0].origins is not None:
        out.origins = np.asarray(mover(sources[0].origins))
    if len(sources) == 1:
        out.limits, out.whole = sources[0].limits, sources[0].whole
    if out.value.dtype.kind in "iu" and any(each.open_bits is not None for each in sources):
        out.open_bits = np.asarray(mover(*map(open_bits, sources)))
    # Padding with -inf, as pooling does, cannot tie with a finite input.
    out.verbatim = all(
        source.verbatim or not (source.tracked or some(np.isfinite(source.value)))
        for source in sources
    )
    out.depth = 1 + max(source.depth for source in sources)
    if out.depth > _MOST_PENDING_MOVES:
        # A loop of writes would otherwise end in a recursion as deep as the loop is long.
        _ = out.radius, out.carried
        out.depth = 0
    return out


def move(mover: Callable[..., Any], *sources: Ball) -> Ball:
    """Apply a function that only selects, copies and arranges its arguments' elements.

    Applied to the elements' serial numbers, the same function tells where each one went, so no
    such function needs a gradient rule of its own.
    """
    if not all(source.discrete for source in sources):
        sources = tuple(map(inexact, sources))
    shapes = [source.shape for source in sources]
    starts = np.cumsum([0, *map(math.prod, shapes)]).tolist() if len(shapes) > 1 else [0]
    origins: list[Array] = []

    def vjp(start: int, shape: tuple[int, ...]) -> Vjp:
        def scatter_back(gradient: Ball, _: Ball) -> Ball:
            if not origins:
                numbers = (s + positions(each) for s, each in zip(starts, shapes, strict=False))
                origins.append(np.asarray(mover(*numbers)))
            return scatter_add(gradient, origins[0] - start, shape)

        return scatter_back

    vjps = map(vjp, starts, shapes)
    return _moved(mover, sources).depends(*zip(sources, vjps, strict=True))


def positions(shape: tuple[int, ...]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def gather(source: Ball, index: Array) -> Ball:
    """Pick elements by their position in the flattened source."""
    return move(lambda values: values.reshape(-1)[index], source)


def scatter_add(terms: Ball, index: Array, shape: tuple[int, ...]) -> Ball:
    """Add each term at its flat position in an array of zeros. Positions outside are dropped."""
    size = math.prod(shape)
    bins = np.where((index >= 0) & (index < size), index, size).reshape(-1)
    counts = np.bincount(bins, minlength=size + 1)[:size]
    once = not some(counts > 1)

    def total(values: Array) -> Array:
        out = np.zeros(size + 1, np.int64 if values.dtype == bool else values.dtype)
        if once:
            out[bins] = values.reshape(-1)
        else:
            np.add.at(out, bins, values.reshape(-1).astype(out.dtype, copy=False))
        return out[:size].reshape(shape)

    def read(values: Array) -> Array:
        return np.append(values.reshape(-1), 0)[bins].reshape(index.shape)

    out = _moved(total, [terms]) if once else accumulate(total, terms, counts.reshape(shape), read)
    out.verbatim = False
    return out.depends((terms, lambda gradient, _: _moved(read, [gradient])))


def reshape(source: Ball, shape: Sequence[int]) -> Ball:
    before = source.shape
    if tuple(shape) == before:
        return source
    out = _moved(lambda values: values.reshape(shape), [source])
    return out.depends((source, lambda gradient, _: reshape(gradient, before)))


def transpose(source: Ball, axes: Sequence[int]) -> Ball:
    out = _moved(lambda values: values.transpose(axes), [source])
    inverse = np.argsort([axis % source.ndim for axis in axes]).tolist()
    return out.depends((source, lambda gradient, _: transpose(gradient, inverse)))


def broadcast(source: Ball, shape: Sequence[int]) -> Ball:
    if tuple(shape) == source.shape:
        return source
    # The backward sweep sums every gradient down to the shape of its operand.
    out = _moved(lambda values: np.broadcast_to(values, shape), [source])
    return out.depends((source, lambda gradient, _: gradient))


def detach(source: Ball) -> Ball:
    out = _moved(lambda values: values, [source])
    out.verbatim = False
    return out


def assign(target: Ball, index: Any, update: Ball) -> Ball:
    """Give a copy of the target after `target[index] = update`."""

    def write(values: Array, new: Array) -> Array:
        out = values.astype(np.result_type(values, new))
        out[index] = new
        return out

    return move(write, target, update)


def choose(mask: Array, chosen: Ball, other: Ball) -> Ball:
    """Select by a mask that is certain."""
    if not (chosen.discrete and other.discrete):
        chosen, other = inexact(chosen), inexact(other)
    out = _moved(lambda first, second: np.where(mask, first, second), [chosen, other])
    return out.depends(
        (chosen, lambda gradient, _: zero_where(~mask, gradient)),
        (other, lambda gradient, _: zero_where(mask, gradient)),
    )


def zero_where(mask: Array, source: Ball) -> Ball:
    return choose(mask, Ball(source.value.dtype.type(0), source.arithmetic), source)
