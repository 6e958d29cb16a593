"""JAX's primitives that call functions: loops, branches and custom derivatives."""

import numpy as np

from opvet.oracle.core.ball import SWEEP, Ball, NoRadius, some
from opvet.oracle.frontends.jax.derivatives import with_gradient_of
from opvet.oracle.frontends.jax.movement import stacked, unstacked
from opvet.oracle.frontends.jax.precision import CELL
from opvet.oracle.frontends.jax.table import Step, rule
from opvet.oracle.rules.movement import choose

# Noise may keep an iteration from converging.
_MOST_TURNS = 20_000


def decided(ball: Ball) -> np.ndarray:
    """The values that the reference branches on."""
    in_doubt = ball.carried is not None and some(ball.carried)
    if in_doubt and not SWEEP.get().backward:
        raise NoRadius("the reference branches on a value that rounding may change")
    return ball.value


@rule("scan")
def _scan(step: Step, *operands: Ball) -> list[Ball]:
    held, carried, length = (step.params[name] for name in ("num_consts", "num_carry", "length"))
    state, inputs = (
        operands[held : held + carried],
        list(map(unstacked, operands[held + carried :])),
    )
    turns = range(length)[:: -1 if step.params["reverse"] else 1]
    outputs = {}
    for turn in turns:
        results = step.bodies[0]([*operands[:held], *state, *(rows[turn] for rows in inputs)])
        state, outputs[turn] = results[:carried], results[carried:]
    if not length:
        return [*state, *(Ball(np.zeros(v.shape, int), CELL.get()) for v in step.results[carried:])]
    return [*state, *map(stacked, zip(*map(outputs.get, range(length)), strict=True))]


@rule("while")
def _while(step: Step, *operands: Ball) -> list[Ball]:
    first = step.params["cond_nconsts"]
    second = first + step.params["body_nconsts"]
    (test, body), state = step.bodies, list(operands[second:])
    for _ in range(_MOST_TURNS):
        if not (going := decided(*test([*operands[:first], *state]))).any():
            return state
        # Under vmap, each member of the batch stops by itself.
        state = [
            new if going.all() else choose(np.expand_dims(going, _beyond(going, new)), new, old)
            for new, old in zip(body([*operands[first:second], *state]), state, strict=True)
        ]
    raise ArithmeticError(f"a while_loop has not ended after {_MOST_TURNS} turns")


def _beyond(mask: np.ndarray, x: Ball) -> tuple[int, ...]:
    return tuple(range(mask.ndim, x.ndim))


@rule("cond")
def _cond(step: Step, which: Ball, *operands: Ball) -> list[Ball]:
    return list(step.bodies[min(max(int(decided(which)), 0), len(step.bodies) - 1)](operands))


@rule("custom_jvp_call custom_vjp_call")
def _custom_derivative(step: Step, *operands: Ball) -> list[Ball]:
    return with_gradient_of(step, operands, step.bodies[0](operands))


@rule("custom_linear_solve")
def _linear_solve(step: Step, *operands: Ball) -> list[Ball]:
    counts = step.params["const_lengths"]
    own = operands[counts.matvec + counts.vecmat :][: counts.solve]
    return with_gradient_of(step, operands, step.bodies[0]([*own, *operands[sum(counts) :]]))
