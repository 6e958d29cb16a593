"""Primitives that have no rule. JAX runs them, and they are imitated as sums."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.ball import SWEEP, Ball, NoRadius, in_doubt, widen
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.jax.derivatives import with_gradient_of
from opvet.oracle.frontends.jax.graph import on_the_host
from opvet.oracle.frontends.jax.precision import CELL, arithmetic_of
from opvet.oracle.frontends.jax.table import Step, Value, rule

_FUNCTIONS = "igamma igammac igamma_grad_a polygamma zeta regularized_incomplete_beta"
_SUMS = (
    "fft cholesky cholesky_update lu qr geqrf geqp3 householder_product ormqr svd eig eigh schur "
    "hessenberg tridiagonal tridiagonal_solve triangular_solve symmetric_product"
)
_MOVES = "select_and_gather_add select_and_scatter_add approx_top_k"
_ANY_TYPE = f"{_FUNCTIONS} {_SUMS} {_MOVES}".split()
"""These run in float64. Others, such as callbacks and kernels, are bound to their own types."""


def x64_if(needed: bool) -> AbstractContextManager[Any]:
    """Otherwise the user's own setting holds."""
    return jax.enable_x64(True) if needed else nullcontext()


def on_the_cpu(values: Array, dtype: Any) -> Any:
    return jax.device_put(np.asarray(values).astype(dtype), jax.local_devices(backend="cpu")[0])


def _operand(values: Array, value: Value, wide: bool) -> Any:
    if value.is_key:
        return jax.random.wrap_key_data(on_the_cpu(values, np.uint32), dtype=value.aval.dtype)
    if wide and value.dtype.inexact:
        return on_the_cpu(values, complex if value.dtype.kind == "c" else float)
    return on_the_cpu(values, value.aval.dtype)


@rule("*")
def _in_jax(step: Step, *operands: Ball) -> list[Ball]:
    sweep, reals = SWEEP.get(), [each for each in operands if not each.discrete]
    if reals and not (sweep.noise or sweep.backward):
        raise NoRadius(f"the oracle has no rule for {step.name}")
    sums = bool(reals) and step.name not in _FUNCTIONS.split()
    sweep.traits.sums |= sums
    sweep.traits.jumps |= bool(reals) and not all(value.dtype.inexact for value in step.results)
    terms = sums * max((max(each.shape[-2:], default=1) for each in reals), default=0)
    terms = math.prod(step.params["fft_lengths"]) if step.name == "fft" else terms

    def shaken(values: Array) -> Array:
        if not sweep.noise or values.dtype.kind in "biu":
            return values
        return sweep.noise.scaled(values, sweep.noise.sum_error(terms, CELL.get().working))

    def ball(result: Any, value: Value) -> Ball:
        values, arithmetic = on_the_host(result), arithmetic_of(value.dtype)
        values = widen(values, arithmetic) if value.dtype.inexact else values
        if sweep.noise and reals and value.dtype.differentiable:
            values = sweep.noise.rounded(shaken(values), arithmetic.held)
        unknown = not sweep.noise and (bool(reals) or in_doubt(operands))
        return undecided_where(unknown, Ball(values, arithmetic))

    wide = step.name in _ANY_TYPE
    with x64_if(wide):
        pairs = zip(operands, step.operands, strict=True)
        results = step.bind(*(_operand(shaken(x.value), value, wide) for x, value in pairs))
    return with_gradient_of(step, operands, list(map(ball, results, step.results)))
