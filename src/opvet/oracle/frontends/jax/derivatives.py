"""Gradients as JAX defines them, for steps whose own formula does not give them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from opvet.oracle.core.ball import Ball, Vjp
from opvet.oracle.frontends.jax.graph import Graph
from opvet.oracle.frontends.jax.precision import CELL
from opvet.oracle.frontends.jax.table import Step
from opvet.oracle.rules.basic import conjugate, real
from opvet.oracle.rules.movement import detach, gather, move, positions


class NoDerivative(Exception):
    """JAX cannot differentiate a step of the reference."""


def with_gradient_of(step: Step, operands: Sequence[Ball], results: Sequence[Ball]) -> list[Ball]:
    """Give the results a backward pass that runs the jaxpr of JAX's vector-Jacobian product."""
    wanted = tuple(i for i, operand in enumerate(operands) if operand.tracked)
    reals = [i for i, value in enumerate(step.results) if value.dtype.inexact]
    if not (wanted and reals):
        return list(results)
    parts, cell = [results[i] for i in reals], CELL.get()

    def apart(whole: Ball) -> list[Ball]:
        if len(parts) == 1:
            return [whole]
        starts = np.cumsum([0, *(each.value.size for each in parts)])
        pieces = (
            gather(whole, n + positions(p.shape)) for n, p in zip(starts, parts, strict=False)
        )
        return [new if old.complex else real(new) for new, old in zip(pieces, parts, strict=True)]

    @functools.lru_cache(1)
    def pull_back(gradient: Ball) -> list[Ball]:
        if wanted not in step.pullbacks:
            step.pullbacks[wanted] = _pullback(step, wanted, reals)
        # JAX's complex gradients are the conjugates of the oracle's.
        found = step.pullbacks[wanted]([*operands, *map(conjugate, apart(gradient))], cell)
        return list(map(conjugate, found))

    def vjp(number: int) -> Vjp:
        return lambda gradient, _: pull_back(gradient)[number]

    # A backward function takes the gradients of all results at once, and need not be linear.
    joined = parts[0] if len(parts) == 1 else move(lambda *v: np.concatenate(v, None), *parts)
    whole = detach(joined).depends(*((operands[i], vjp(n)) for n, i in enumerate(wanted)))
    return list((dict(enumerate(results)) | dict(zip(reals, apart(whole), strict=True))).values())


def _pullback(step: Step, wanted: Sequence[int], reals: Sequence[int]) -> Graph:
    def pull_back(operands: Sequence[Any], upstream: Sequence[Any]) -> Any:
        def forward(*chosen: Any) -> list[Any]:
            given = dict(enumerate(operands)) | dict(zip(wanted, chosen, strict=True))
            results = step.bind(*given.values())
            return [results[i] for i in reals]

        return jax.vjp(forward, *(operands[i] for i in wanted))[1](upstream)

    operands, upstream = [v.aval for v in step.operands], [step.results[i].aval for i in reals]
    try:
        with step.equation.ctx.manager:
            return Graph(jax.make_jaxpr(pull_back)(operands, upstream))
    except Exception as error:
        raise NoDerivative from error
