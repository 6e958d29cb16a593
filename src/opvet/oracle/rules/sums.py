"""Sums, scans and matrix products."""

import math
from collections.abc import Callable

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.accumulation import accumulate, contract, growth
from opvet.oracle.core.arithmetic import LIBRARY_COST
from opvet.oracle.core.ball import Ball, call, inexact, lift
from opvet.oracle.core.open_bits import after_sum
from opvet.oracle.core.rounding import chain, rounded, widened
from opvet.oracle.rules.basic import conjugate, subtract
from opvet.oracle.rules.movement import broadcast, detach, move, reshape, transpose, zero_where
from opvet.oracle.rules.selection import extreme


def total(x: Ball, axes: tuple[int, ...]) -> Ball:
    """Sum over the axes, which are kept."""
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 1 and not x.discrete:
        return x
    out = accumulate(lambda values: np.add.reduce(values, axes, keepdims=True), x, count)
    if x.open_bits is not None:
        out.open_bits = after_sum(out.value, x, axes)
    return out.depends((x, lambda gradient, _: broadcast(gradient, x.shape))).summed()


def sum_to_shape(x: Ball, shape: tuple[int, ...]) -> Ball:
    """Undo broadcasting."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != x.shape[axis])
    return reshape(total(x, axes), shape)


def running_total(x: Ball, axis: int, reverse: bool = False) -> Ball:
    def scan(values: Array) -> Array:
        if reverse:
            return np.flip(np.cumsum(np.flip(values, axis), axis), axis)
        return np.cumsum(values, axis)

    counts = scan(np.ones([n if a == axis % x.ndim else 1 for a, n in enumerate(x.shape)], int))
    out = accumulate(scan, x, counts, lambda sums: sums.max(axis, keepdims=True), scan=True)
    return out.depends((x, lambda gradient, _: running_total(gradient, axis, not reverse)))


def scan_with(combine: Callable[[Ball, Ball], Ball], x: Ball, axis: int) -> Ball:
    """Scan with any associative rule, in log2(n) steps."""

    def part(source: Ball, start: int | None, stop: int | None) -> Ball:
        return move(lambda v: v[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)], source)

    step = 1
    while step < x.shape[axis]:
        later = combine(part(x, None, -step), part(x, step, None))
        x = move(lambda *parts: np.concatenate(parts, axis), part(x, None, step), later)
        step *= 2
    return x


def running_product(x: Ball, axis: int) -> Ball:
    if x.discrete and x.carried is None:
        return Ball(np.cumprod(x.value, axis), x.arithmetic)
    return scan_with(lambda a, b: a * b, x, axis)


def product(x: Ball, axes: tuple[int, ...]) -> Ball:
    """Multiply over the axes, which are kept."""
    if x.discrete and x.carried is None:
        return Ball(np.prod(x.value, axes, keepdims=True), x.arithmetic)
    for axis in axes:
        if x.shape[axis] == 0:
            return lift(np.prod(x.value, axes, keepdims=True), x.arithmetic)
        scanned = running_product(x, axis)
        x = move(lambda values, axis=axis: np.take(values, [-1], axis), scanned)
    return x


def log_sum_exp(x: Ball, axes: tuple[int, ...]) -> Ball:
    """log(sum(exp(x))) over the axes, which are kept."""
    rows = detach(x)
    if rows.value.size:
        top = extreme(rows, axes, 1)
        shift = zero_where(~np.isfinite(top.value), top)
        out = call("log", total(call("exp", subtract(rows, shift, regroups=False)), axes)) + shift
    else:
        out = call("log", total(rows, axes))

    def vjp(gradient: Ball, out: Ball) -> Ball:
        # Frameworks take the derivative from the saved result, and so inherit its rounding.
        shares = gradient * call("exp", subtract(x, out, regroups=False))
        highest = x.value == x.value.max(axes, keepdims=True, initial=-np.inf)
        return through_the_maximum(shares, highest, axes)

    return out.depends((x, chain(vjp)))


def through_the_maximum(gradient: Ball, highest: Array, axes: tuple[int, ...]) -> Ball:
    """Allow for autograd going through a shift by the maximum, which cancels out of the result.

    What reaches the maximum is the sum of its row's gradient, less itself: only that sum's error.
    """
    error = total(gradient, axes).carried
    return gradient if error is None else widened(gradient, np.where(highest, error, 0))


def running_log_sum_exp(x: Ball, axis: int) -> Ball:
    x = inexact(x)

    def scan(values: Array) -> Array:
        return np.asarray(np.logaddexp.accumulate(values, axis))

    value = scan(x.value)
    # A plain loop rounds every running result, and hands that error on.
    counts = np.cumsum(x.value != -np.inf, axis)
    size = np.where(np.isfinite(value), np.abs(value) + 1, 0).astype(float)
    radius = size * (growth(counts) + LIBRARY_COST * (counts > 1)) * x.arithmetic.unit
    if x.carried is not None:
        highest = scan(x.value + x.carried)
        radius = radius + np.where(highest == value, 0, highest - value).astype(float)

    def vjp(gradient: Ball, out: Ball) -> Ball:
        def weighed(sizes: Array) -> Ball:
            # Frameworks add these up as logarithms too, from the saved result.
            terms = subtract(call("log", Ball(sizes, x.arithmetic)), out, regroups=False)
            later = _reversed(running_log_sum_exp(_reversed(terms, axis), axis), axis)
            return call("exp", later + x)

        finite = np.isfinite(gradient.value)
        sound = np.where(finite, gradient.value, 0)
        result = weighed(np.maximum(sound, 0)) - weighed(np.maximum(-sound, 0))
        if not finite.all():
            result = result + running_total(zero_where(finite, gradient), axis, reverse=True)
        if gradient.carried is None:
            return result
        return widened(result, weighed(gradient.carried.astype(value.dtype)).value.astype(float))

    return rounded(value, (x,), radius, LIBRARY_COST).depends((x, vjp))


def _reversed(x: Ball, axis: int) -> Ball:
    return move(lambda values: np.flip(values, axis), x)


def matmul(x: Ball, y: Ball) -> Ball:
    if x.ndim == 0 or y.ndim == 0:
        raise ValueError("matmul needs operands with at least one dimension")
    if y.ndim == 1:
        out = matmul(x, reshape(y, (*y.shape, 1)))
        return reshape(out, out.shape[:-1])
    if x.ndim == 1:
        out = matmul(reshape(x, (1, *x.shape)), y)
        return reshape(out, (*out.shape[:-2], out.shape[-1]))
    out = contract(x, y).depends(
        (x, lambda gradient, _: matmul(gradient, adjoint(y))),
        (y, lambda gradient, _: matmul(adjoint(x), gradient)),
    )
    return out.summed()


def adjoint(x: Ball) -> Ball:
    return conjugate(transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)))
