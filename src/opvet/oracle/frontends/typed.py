"""Results in the types that a framework gave them, for the front ends of typed languages."""

import numpy as np

from opvet.dtypes import DType, Int4
from opvet.oracle.core.ball import Ball, Radius
from opvet.oracle.rules.basic import cast


def stored_as(ball: Ball, dtype: DType, computed: bool = True) -> Ball:
    """Give a rule's result the type that the framework gave its own."""
    if not dtype.inexact:
        fits = ball.value.dtype == dtype.holder and not isinstance(dtype, Int4)
        return ball if fits else cast(ball, dtype)
    narrower = computed and dtype.precision < ball.arithmetic.stored.precision
    if ball.discrete or narrower or ball.complex != (dtype.kind == "c"):
        return cast(ball, dtype)
    return _within_range(ball, dtype) if ball.arithmetic.loose and dtype.half else ball


def _within_range(ball: Ball, dtype: DType) -> Ball:
    """The reference itself keeps this value in a half type, so a kernel may overflow there too."""
    if not (ball.size > dtype.largest / 2).any():
        return ball

    def carry(_: Ball) -> Radius:
        radius = 0 if ball.carried is None else ball.carried
        return np.where(ball.size + radius > dtype.largest, np.inf, radius)

    out = Ball(ball.value, ball.arithmetic, finish=lambda _: ball.radius, carry=carry)
    out.verbatim = ball.verbatim
    return out.depends((ball, lambda gradient, _: gradient))


def returned_as(ball: Ball, dtype: DType) -> Ball:
    out = Ball(ball.value, ball.arithmetic, finish=lambda _: ball.radius)
    out.declared, out.origins = dtype, ball.origins
    out.limits, out.open_bits = ball.limits, ball.open_bits
    return out.depends((ball, lambda gradient, _: gradient))
