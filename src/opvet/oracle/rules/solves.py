"""Linear systems and determinants, for stacks of square matrices.

A stable kernel gives the exact answer for a matrix that is a few roundings away in norm, whether
it eliminates, reflects or iterates. The radii say how far that moves each result.
"""

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.accumulation import growth
from opvet.oracle.core.arithmetic import BASIC_COST, LIBRARY_COST
from opvet.oracle.core.ball import SWEEP, Ball, coarsest, inexact, lift, magnitude
from opvet.oracle.core.rounding import rounded, undecided_where
from opvet.oracle.rules.movement import move
from opvet.oracle.rules.sums import adjoint, matmul

# Beyond this relative change, a first-order bound does not hold.
_NEARLY_SINGULAR = 0.25


def _eliminate(matrices: Array) -> tuple[Array, Array]:
    """Give the inverses, and pivots that multiply to the determinants.

    np.linalg has no long double, which the answer for a float64 kernel needs.
    """
    if matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        raise np.linalg.LinAlgError(f"the shape {matrices.shape} is not that of square matrices")
    n, count = matrices.shape[-1], int(np.prod(matrices.shape[:-2]))
    stack, each = matrices.reshape(count, n, n), np.arange(count)
    rows = np.concatenate([stack, np.broadcast_to(np.eye(n), stack.shape)], -1)
    pivots = np.ones((count, n), rows.dtype)
    for k in range(n):
        best = k + np.argmax(np.abs(rows[:, k:, k]), -1)
        chosen = rows[each, best]
        pivots[:, k] = np.where(best == k, chosen[:, k], -chosen[:, k])
        chosen = chosen / chosen[:, k, None]
        rows[each, best] = rows[:, k].copy()
        rows -= rows[:, :, k, None] * chosen[:, None]
        rows[:, k] = chosen
    return rows[..., n:].reshape(matrices.shape), pivots.reshape(matrices.shape[:-1])


def _norm(values: Array, axes: int | tuple[int, int] = (-2, -1)) -> Array:
    return np.asarray(np.sqrt(np.sum(np.abs(values) ** 2, axes, keepdims=True)))


def _backward_error(a: Ball) -> Array:
    """How far, in norm, the matrix that a kernel solves exactly may be from this one."""
    arithmetic = a.arithmetic
    relative = LIBRARY_COST * arithmetic.unit * (2 if a.complex else 1)
    error = _norm(a.value) * (relative + arithmetic.loose * arithmetic.stored.unit)
    return error if a.carried is None else error + _norm(a.carried)


def _result(value: Array, radius: Array, *operands: Ball) -> Ball:
    # `rounded` is for elementwise steps, so its operand must have the result's shape.
    return rounded(value, [Ball(value, coarsest(operands))], magnitude(radius), BASIC_COST)


def solve(a: Ball, b: Ball) -> Ball:
    """The x for which a @ x is b."""
    a, b = inexact(a), inexact(b)
    SWEEP.get().traits.sums = True
    inverted, error = _eliminate(a.value)[0], _backward_error(a)
    value, change = inverted @ b.value, _norm(inverted) * error
    radius = _norm(inverted, -1) * (error * _norm(value, -2) + a.shape[-1] * a.arithmetic.tiny)
    if b.carried is not None:
        radius = radius + magnitude(inverted) @ b.carried
    radius = np.where(change < _NEARLY_SINGULAR, radius / (1 - change), np.inf)
    out = _result(value, radius, a, b)

    def for_b(gradient: Ball, _: Ball) -> Ball:
        return solve(adjoint(a), gradient)

    return out.depends((b, for_b), (a, lambda g, x: -matmul(for_b(g, x), adjoint(x)))).summed()


def inverse(a: Ball) -> Ball:
    return solve(a, lift(np.eye(a.shape[-1]), a.arithmetic))


def log_determinant(a: Ball) -> tuple[Ball, Ball]:
    """Give a sign and a logarithm. A complex matrix has the sign 1, and a complex logarithm."""
    a = inexact(a)
    SWEEP.get().traits.sums = True
    inverted, pivots = _eliminate(a.value)
    change = magnitude(_norm(inverted) * _backward_error(a))[..., 0, 0]
    logs = np.log(pivots if a.complex else np.abs(pivots))
    summing = magnitude(logs).sum(-1) * (LIBRARY_COST + growth(a.shape[-1])) * a.arithmetic.unit
    regular = change < _NEARLY_SINGULAR
    radius = np.where(regular, change / (1 - change) + summing, np.inf)
    signs = np.ones(radius.shape, a.arithmetic.real) if a.complex else np.sign(pivots).prod(-1)

    def vjp(gradient: Ball, _: Ball) -> Ball:
        return move(lambda values: values[..., None, None], gradient) * inverse(adjoint(a))

    out = _result(logs.sum(-1), radius, a).depends((a, vjp)).summed()
    return undecided_where(~regular, Ball(signs, a.arithmetic)), out
