"""JAX's primitives that only arrange or create elements, at places that are fixed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opvet.oracle.core.ball import Ball
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.jax.precision import CELL
from opvet.oracle.frontends.jax.table import Step, rule
from opvet.oracle.rules.movement import broadcast, move, positions, reshape, transpose

# The graph gives every result its shape, so a change of shape alone needs no code.
rule(
    "copy squeeze name device_put sharding_constraint reshard optimization_barrier stage", free=True
)(lambda _, *operands: operands)
rule("transpose", free=True)(lambda step, x: transpose(x, step.params["permutation"]))
rule("rev", free=True)(lambda step, x: flipped(x, step.params["dimensions"]))
rule("tile", free=True)(lambda step, x: move(lambda v: np.tile(v, step.params["reps"]), x))
rule("pad", free=True)(lambda step, x, fill: padded(x, fill, step.params["padding_config"]))
rule("unstack", free=True)(lambda step, x: unstacked(x, step.params["axis"]))
rule("stack", free=True)(lambda step, *parts: stacked(parts, step.params["axis"]))


def flipped(x: Ball, axes: Any) -> Ball:
    return move(lambda values: np.flip(values, axes), x)


def part(x: Ball, axis: int, start: int | None, stop: int | None) -> Ball:
    return move(lambda values: values[(slice(None),) * axis + (slice(start, stop),)], x)


def stacked(parts: Sequence[Ball], axis: int = 0) -> Ball:
    """By halves, since each operand's gradient is found by a pass over the whole result."""
    if len(parts) <= 4:
        return move(lambda *values: np.stack(values, axis), *parts)
    halves = stacked(parts[: len(parts) // 2], axis), stacked(parts[len(parts) // 2 :], axis)
    return move(lambda *values: np.concatenate(values, axis), *halves)


def unstacked(x: Ball, axis: int = 0) -> list[Ball]:
    """By halves, since each result's gradient is as large as the operand."""
    if (count := x.shape[axis]) <= 4:
        return [move(lambda values, i=i: values.take(i, axis), x) for i in range(count)]
    halves = part(x, axis, None, count // 2), part(x, axis, count // 2, None)
    return [row for half in halves for row in unstacked(half, axis)]


def padded(x: Ball, fill: Ball, widths: Sequence[tuple[int, int, int]]) -> Ball:
    """For each axis, how much goes before, after and between. A negative width cuts."""
    if not any(map(any, widths)):
        return x
    shape, inside, kept = [], [], []
    for size, (before, after, between) in zip(x.shape, widths, strict=True):
        start, span = max(before, 0), max((size - 1) * (between + 1) + 1, 0)
        shape.append(start + span + max(after, 0))
        inside.append(slice(start, start + span, between + 1))
        kept.append(slice(max(-before, 0), shape[-1] + min(after, 0)))
    numbers = np.full(shape, x.value.size)
    numbers[tuple(inside)] = positions(x.shape)
    return move(lambda values, edge: np.append(values, edge)[numbers[tuple(kept)]], x, fill)


@rule("reshape", free=True)
def _reshape(step: Step, x: Ball) -> Ball:
    return x if (order := step.params["dimensions"]) is None else transpose(x, order)


@rule("broadcast_in_dim", free=True)
def _broadcast(step: Step, x: Ball) -> Ball:
    sizes = dict(zip(step.params["broadcast_dimensions"], x.shape, strict=True))
    x = transpose(x, np.argsort(list(sizes)).tolist()) if list(sizes) != sorted(sizes) else x
    shape = [sizes.get(axis, 1) for axis in range(len(step.shape))]
    return broadcast(reshape(x, shape), step.shape)


@rule("slice", free=True)
def _slice(step: Step, x: Ball) -> Ball:
    strides = step.params["strides"] or [1] * x.ndim
    index = tuple(map(slice, step.params["start_indices"], step.params["limit_indices"], strides))
    return move(lambda values: values[index], x)


@rule("concatenate", free=True)
def _concatenate(step: Step, *parts: Ball) -> Ball:
    return move(lambda *values: np.concatenate(values, step.params["dimension"]), *parts)


@rule("split", free=True)
def _split(step: Step, x: Ball) -> list[Ball]:
    ends = np.cumsum(step.params["sizes"]).tolist()
    return [part(x, step.params["axis"], *span) for span in zip([0, *ends], ends, strict=False)]


@rule("iota", free=True)
def _iota(step: Step) -> Ball:
    numbers = np.indices(step.shape, sparse=True)[step.params["dimension"]]
    return Ball(np.broadcast_to(numbers, step.shape), CELL.get())


@rule("empty empty2", free=True)
def _empty(step: Step) -> Ball:
    return undecided_where(True, Ball(np.zeros(step.shape, CELL.get().real), CELL.get()))
