"""JAX's primitives that read or write at computed positions."""

import math
from collections.abc import Sequence

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.ball import SWEEP, Ball, in_doubt, some
from opvet.oracle.core.noise import OUT_OF_BOUNDS
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.jax.table import Step, rule
from opvet.oracle.rules import selection, sums
from opvet.oracle.rules.movement import (
    assign,
    choose,
    detach,
    gather,
    move,
    positions,
    reshape,
    scatter_add,
)


def _window(x: Ball, starts: Sequence[Ball], sizes: Sequence[int]) -> tuple[slice, ...]:
    """JAX moves a window that overhangs until it fits."""
    spans = zip(starts, sizes, x.shape, strict=True)
    firsts = [min(max(int(start.value), 0), whole - size) for start, size, whole in spans]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


@rule("dynamic_slice", free=True)
def _dynamic_slice(step: Step, x: Ball, *starts: Ball) -> Ball:
    window = _window(x, starts, step.shape)
    return undecided_where(in_doubt(starts), move(lambda values: values[window], x))


@rule("dynamic_update_slice", free=True)
def _dynamic_update_slice(_: Step, x: Ball, update: Ball, *starts: Ball) -> Ball:
    return undecided_where(in_doubt(starts), assign(x, _window(x, starts, update.shape), update))


def _places(step: Step, x: Ball, indices: Ball, shape: Sequence[int]) -> tuple[Array, Array]:
    """For the windows of a gather or scatter, which together have this shape: each element's flat
    position in `x` once its window is moved to fit, and whether the window did fit."""
    window_axes, collapsed, indexed, batched, their_batches = step.params["dimension_numbers"]
    batch_axes = [axis for axis in range(len(shape)) if axis not in window_axes]
    kept = [axis for axis in range(x.ndim) if axis not in (*collapsed, *batched)]
    along = dict(zip(kept, window_axes, strict=True))
    along |= {own: batch_axes[theirs] for own, theirs in zip(batched, their_batches, strict=True)}
    grid = np.indices(shape, sparse=True)
    places, fits = np.zeros(shape, np.int64), np.ones((), bool)
    for axis in range(x.ndim):
        coordinate = grid[along[axis]] if axis in along else 0
        if axis in indexed:
            start = indices.value[..., indexed.index(axis)].astype(np.int64)
            start = np.expand_dims(start, window_axes)
            last = x.shape[axis] - (shape[along[axis]] if axis in along else 1)
            fits = fits & (start >= 0) & (start <= last)
            coordinate = coordinate + np.clip(start, 0, last)
        places += coordinate * math.prod(x.shape[axis + 1 :])
    if not fits.all():
        SWEEP.get().traits.operators.add(OUT_OF_BOUNDS)
    return places, np.broadcast_to(fits, shape)


@rule("gather", free=True)
def _gather(step: Step, x: Ball, indices: Ball) -> Ball:
    places, fits = _places(step, x, indices, step.shape)
    out = gather(x, places)
    if step.params["mode"].name == "FILL_OR_DROP" and not fits.all():
        out = choose(fits, out, Ball(x.value.dtype.type(step.params["fill_value"]), x.arithmetic))
    elif step.params["mode"].name == "PROMISE_IN_BOUNDS" and not fits.all():
        # The forward pass clamps such an index, and the backward pass drops it.
        out = choose(fits, out, detach(out))
    if in_doubt([indices]):
        doubt = np.any(np.asarray(indices.carried) != 0, -1)
        out = undecided_where(np.expand_dims(doubt, step.params["dimension_numbers"][0]), out)
    return out


@rule("scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max")
def _scatter(step: Step, x: Ball, indices: Ball, updates: Ball) -> Ball | None:
    if step.name == "scatter" and getattr(step.params["update_jaxpr"], "eqns", None):
        return None  # It is `.at[].apply`.
    places, fits = _places(step, x, indices, updates.shape)
    used = np.flatnonzero(fits | (step.params["mode"].name == "CLIP"))
    flat, places, updates = reshape(x, [x.value.size]), places.ravel()[used], gather(updates, used)
    if not used.size:
        out = flat
    elif step.name == "scatter":
        out = _overwritten(flat, places, updates)
    elif step.name in ("scatter-add", "scatter-sub"):
        terms = move(np.append, flat, updates if step.name == "scatter-add" else -updates)
        out = scatter_add(terms, np.append(positions(flat.shape), places), flat.shape)
    else:
        out = _reduced(step.name, flat, places, updates)
    return undecided_where(in_doubt([indices]), out)


def _overwritten(x: Ball, places: Array, updates: Ball) -> Ball:
    """Of several writes to one place, JAX lets any win."""
    SWEEP.get().traits.operators.add("index_put")
    if not some(repeated := np.bincount(places)[places] > 1):
        return assign(x, places, updates)
    racing = detach(updates).depends((updates, lambda g, _: undecided_where(repeated, g)))
    out = assign(x, places, racing)
    differ = np.bincount(places, out.value[places] != updates.value, x.value.size) > 0
    return undecided_where(differ, out)


def _reduced(name: str, x: Ball, places: Array, updates: Ball) -> Ball:
    """Lay out a row for each place that is written: its old value, its updates, and padding."""
    written, row, counts = np.unique(places, return_inverse=True, return_counts=True)
    order = np.argsort(row, kind="stable")
    column = 1 + np.arange(order.size) - np.repeat(np.cumsum(counts) - counts, counts)
    table = np.full((written.size, 1 + counts.max()), -1)
    table[:, 0], table[row[order], column] = written, x.value.size + order
    padding = Ball(x.value.dtype.type(neutral(name, x)), x.arithmetic)
    rows = move(lambda *parts: np.concatenate(parts, None)[table], x, updates, padding)
    if name == "scatter-mul":
        out = sums.product(rows, (1,))
    else:
        out = selection.extreme(rows, (1,), 1 if name == "scatter-max" else -1)
    return assign(x, written, reshape(out, written.shape))


def neutral(name: str, x: Ball) -> float:
    """The value that changes nothing in the reduction that ends this primitive's name."""
    if name.endswith(("sum", "mul")):
        return name.endswith("mul")
    if x.value.dtype.kind in "iu":
        limits = np.iinfo(x.value.dtype)
        return limits.min if name.endswith("max") else limits.max
    if x.discrete:
        return name.endswith("min")
    return -np.inf if name.endswith("max") else np.inf
