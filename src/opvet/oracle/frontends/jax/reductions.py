"""JAX's reductions, scans and sorts."""

import math
from collections.abc import Callable

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.ball import PRIMITIVES, Ball
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.jax.indexing import neutral
from opvet.oracle.frontends.jax.movement import flipped, padded, part
from opvet.oracle.frontends.jax.table import Step, rule
from opvet.oracle.frontends.numpy.math import all_true, any_true
from opvet.oracle.frontends.numpy.traced import Traced
from opvet.oracle.rules import selection, sums
from opvet.oracle.rules.movement import move, reshape
from opvet.oracle.windows import windows

_REDUCTIONS: dict[str, Callable[[Ball, tuple[int, ...]], Ball]] = {
    "sum": sums.total,
    "prod": sums.product,
    "max": lambda x, axes: selection.extreme(x, axes, 1),
    "min": lambda x, axes: selection.extreme(x, axes, -1),
    "and": all_true,
    "or": any_true,
}
_SCANS: dict[str, Callable[[Ball, int], Ball]] = {
    "cumsum": sums.running_total,
    "cumprod": sums.running_product,
    "cumlogsumexp": sums.running_log_sum_exp,
    "cummax": lambda x, axis: sums.scan_with(PRIMITIVES["maximum"], x, axis),
    "cummin": lambda x, axis: sums.scan_with(PRIMITIVES["minimum"], x, axis),
}


@rule(" ".join(f"reduce_{name}" for name in _REDUCTIONS))
def _reduce(step: Step, x: Ball) -> Ball | None:
    kind, axes = step.name.removeprefix("reduce_"), tuple(step.params["axes"])
    if kind in ("and", "or") and x.value.dtype != bool:
        return None
    if kind in ("max", "min") and not all(x.shape[axis] for axis in axes):
        return Ball(np.full(step.shape, neutral(kind, x), x.value.dtype), x.arithmetic)
    return _REDUCTIONS[kind](x, axes)


@rule("argmax argmin")
def _position(step: Step, x: Ball) -> Ball:
    sign = 1 if step.name == "argmax" else -1
    return selection.position_of_extreme(x, step.params["axes"][0], sign)


@rule(" ".join(_SCANS))
def _scan(step: Step, x: Ball) -> Ball:
    scan, axis = _SCANS[step.name], step.params["axis"]
    return flipped(scan(flipped(x, axis), axis), axis) if step.params["reverse"] else scan(x, axis)


@rule("reduce_window_sum reduce_window_max reduce_window_min")
def _reduce_window(step: Step, x: Ball) -> Ball:
    params, window = step.params, step.params["window_dimensions"]
    if not math.prod(step.shape):
        return move(lambda values: values.ravel()[:0], x)
    pairs = zip(params["padding"], params["base_dilation"], strict=True)
    fill = Ball(x.value.dtype.type(neutral(step.name, x)), x.arithmetic)
    x = padded(x, fill, [(*ends, gap - 1) for ends, gap in pairs])
    rows = windows(Traced(x), window, params["window_strides"], params["window_dilation"]).ball
    rows = reshape(rows, [math.prod(step.shape), math.prod(window)])
    return _REDUCTIONS[step.name.rpartition("_")[2]](rows, (1,))


@rule("sort")
def _sort(step: Step, *operands: Ball) -> list[Ball]:
    """Stable sorts by each key, from the last to the first."""
    axis, keys, rows = step.params["dimension"], step.params["num_keys"], list(operands)
    if (keys, len(rows)) == (1, 2) and (found := _argsort(step, *rows)):
        return found
    for key in reversed(range(keys)):
        values, order, tied = selection.sort(rows[key], axis)
        settled = order.carried is None and (step.params["is_stable"] or keys > 1)

        def in_order(values: Array, order: Array = order.value) -> Array:
            return np.take_along_axis(values, order, axis)

        rows = [
            values if i == key else undecided_where(tied & (not settled), move(in_order, row))
            for i, row in enumerate(rows)
        ]
    return rows


def _argsort(step: Step, x: Ball, others: Ball) -> list[Ball] | None:
    """JAX sorts the positions along with the keys, and reverses both for a descending order."""
    axis = step.params["dimension"]
    places = np.indices(x.shape, sparse=True)[axis]
    for descending in (False, True) if others.discrete and others.carried is None else ():
        axes = (axis,) * descending
        if (others.value == np.flip(places, axes)).all():
            values, order, tied = selection.sort(flipped(x, axes), axis, descending)
            order = order if step.params["is_stable"] else undecided_where(tied, order)
            return [flipped(values, axes), flipped(order, axes)]
    return None


@rule("top_k")
def _top_k(step: Step, x: Ball) -> list[Ball]:
    axis = step.params["axis"] % x.ndim
    values, order, tied = selection.sort(x, axis, descending=True)
    return [
        part(each, axis, 0, step.params["k"]) for each in (values, undecided_where(tied, order))
    ]
