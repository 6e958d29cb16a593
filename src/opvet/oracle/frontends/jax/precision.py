"""The type that each step computes in, and the constants that JAX rounded to a half type."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from opvet.dtypes import FLOAT32, FLOATS, DType
from opvet.oracle.core.arithmetic import Arithmetic, arithmetic_for
from opvet.oracle.core.ball import SWEEP, Ball
from opvet.oracle.frontends.typed import stored_as
from opvet.oracle.rules.basic import cast

_FLOATS = {dtype.name: dtype for dtype in FLOATS}

CELL: ContextVar[Arithmetic] = ContextVar("cell")
"""That of the graph that is running."""


def arithmetic_of(dtype: DType) -> Arithmetic:
    """For values of this type. Runs with noise err less where the reference has widened them."""
    cell = CELL.get()
    if not (SWEEP.get().noise and dtype.differentiable):
        return cell
    if dtype.half:
        return cell.narrowed(dtype)
    return arithmetic_for(cell.stored, cell.properties, False, False) if cell.loose else cell


def _relabelled(ball: Ball, arithmetic: Arithmetic, dtype: DType) -> Ball:
    """Only for runs with noise, whose balls have no radii."""
    out = Ball(ball.value, arithmetic)
    out.verbatim, out.declared, out.origins = ball.verbatim, dtype, ball.origins
    out.whole = ball.whole
    return out.depends((ball, lambda gradient, _: gradient))


def held_as(ball: Ball, dtype: DType) -> Ball:
    ball, arithmetic = stored_as(ball, dtype), arithmetic_of(dtype)
    if SWEEP.get().noise and dtype.differentiable and ball.arithmetic is not arithmetic:
        return _relabelled(ball, arithmetic, dtype)
    return ball


def converted(ball: Ball, source: DType, dtype: DType) -> Ball:
    if SWEEP.get().noise and source.differentiable and ball.declared is not source:
        ball = _relabelled(ball, ball.arithmetic, source)
    return cast(ball, dtype)


def as_factor(ball: Ball, result: DType) -> Ball:
    """Whatever the reference has widened an operand to, matrix units take the cell's half type."""
    if not result.inexact:
        return stored_as(ball, result)
    cell = CELL.get()
    if SWEEP.get().noise and cell.loose and not (ball.arithmetic.loose or ball.complex):
        return _relabelled(converted(ball, FLOAT32, cell.stored), cell, cell.stored)
    return ball


def _literals(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        literals: Iterator[Any] = (each for each in equation.invars if isinstance(each, Literal))
        yield from (each for each in literals if str(each.aval.dtype) in _FLOATS)
        for inner in jaxprs_in_params(equation.params):
            yield from _literals(inner)


def unrounded(jaxpr: Any, in_float32: Callable[[], Any]) -> dict[int, float]:
    """By the id of each literal of a half type, the number that the reference's text has.

    JAX rounds 0.999 to 1 in bfloat16 as it traces, which a kernel need not do. A trace in float32
    has the same numbers in the same order, short of those that depend on the type.
    """
    literals = list(_literals(jaxpr))
    types = (_FLOATS[str(each.aval.dtype)] for each in literals)
    if not (half := next((dtype for dtype in types if dtype.half), None)):
        return {}
    try:
        precise = [float(each.val) for each in _literals(in_float32())]
    except Exception:
        return {}  # The reference insists on the half type.
    own = [float(each.val) for each in literals]
    first, second = half.round(own), half.round(precise)
    blocks: Sequence[tuple[int, int, int]] = [(0, 0, len(own))]
    if not np.array_equal(first, second, equal_nan=True):
        matcher = difflib.SequenceMatcher(None, first.tolist(), second.tolist(), autojunk=False)
        blocks = matcher.get_matching_blocks()
    return {
        id(literals[here + i]): precise[there + i]
        for here, there, count in blocks
        for i in range(count)
        if str(literals[here + i].aval.dtype) == half.name and np.isfinite(own[here + i])
    }
