"""What a reference may say about an operator beyond its formula. Plain arrays pass through."""

from typing import Any

import numpy as np

from opvet.oracle.core.arithmetic import BASIC_COST
from opvet.oracle.core.ball import SWEEP, Ball, call, inexact
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.frontends.numpy.traced import Traced
from opvet.oracle.rules.basic import subtract
from opvet.oracle.rules.movement import detach
from opvet.oracle.rules.sums import through_the_maximum


def settled(mask: Any) -> Any:
    """Give a mask that decides a shape. No result is right or wrong while it is in doubt."""
    if isinstance(mask, Traced) and mask.ball.carried is not None and mask.ball.carried.any():
        raise ValueError("the result's shape depends on how subnormals are treated")
    return np.asarray(mask)


def stop_gradient(x: Any) -> Any:
    """Treat a value as a constant in the backward pass."""
    return Traced(detach(x.ball)) if isinstance(x, Traced) else x


def shifted(x: Any, shift: Any) -> Any:
    """Subtract a shift that cancels out of the result, and that a kernel must subtract first."""
    if not isinstance(x, Traced):
        return x - shift
    return Traced(subtract(inexact(x.ball), detach(inexact(x.lift(shift))), regroups=False))


def below_maximum(x: Any, axis: int) -> Any:
    """Shift by the maximum, which keeps exp finite and cancels in a softmax."""
    out = shifted(x, np.max(x, axis, keepdims=True, initial=-np.inf))
    if not isinstance(out, Traced) or not out.ball.tracked:
        return out
    axes = (axis % out.ball.ndim,)

    def vjp(gradient: Ball, below: Ball) -> Ball:
        return through_the_maximum(gradient, below.value == 0, axes)

    return Traced(detach(out.ball).depends((out.ball, vjp)))


def derivative_cancels(out: Any, x: Any, size: Any) -> Any:
    """Allow a kernel to reach d(out)/dx by adding and subtracting a number this big."""
    if not isinstance(out, Traced):
        return out

    def vjp(gradient: Ball, _: Ball) -> Ball:
        error = gradient.size * (size * 2 * BASIC_COST * gradient.arithmetic.coarseness)
        return Ball(np.zeros_like(gradient.value), gradient.arithmetic, error)

    return Traced(detach(out.ball).depends((out.ball, lambda g, _: g), (x.ball, vjp)))


def from_the_saved_result(out: Any, scores: Any, weights: Any) -> Any:
    """Fused attention takes each row's mean gradient from its result, as that was rounded to the
    half type. A radius covers this already, so only runs with noise show it."""
    noise = SWEEP.get().noise if isinstance(out, Traced) else None
    if not (noise and noise.gain and out.ball.arithmetic.loose):
        return out

    def vjp(gradient: Ball, result: Ball) -> Ball:
        terms = np.linalg.norm(gradient.size * result.size, axis=-1, keepdims=True)
        error = noise.moved(np.zeros_like(terms), terms * result.arithmetic.stored.unit)
        return Ball(weights.ball.value * error, gradient.arithmetic)

    return Traced(detach(out.ball).depends((out.ball, lambda g, _: g), (scores.ball, vjp)))


def optional(term: Any) -> Any:
    """Mark a term that a kernel may leave out, with its gradient."""
    if not isinstance(term, Traced):
        return term
    arithmetic = term.ball.arithmetic
    return Traced(term.ball * Ball(np.ones((), arithmetic.real), arithmetic, np.ones(())))


def absent(like: Any) -> Any:
    """A zero that a kernel may skip, such as padding: its product with infinity is open."""
    if not isinstance(like, Traced) or like.ball.discrete:
        return 0
    arithmetic = like.ball.arithmetic
    doubt = np.asarray(np.finfo(float).smallest_normal)
    return Traced(Ball(np.zeros((), arithmetic.real), arithmetic, doubt))


def unspecified(mask: Any, x: Any) -> Any:
    """Leave these elements open, and their gradients: frameworks differ, and none is wrong."""
    if not isinstance(x, Traced):
        return x
    where = x.lift(mask).value
    out = undecided_where(where, detach(x.ball))
    return Traced(out.depends((x.ball, lambda gradient, _: undecided_where(where, gradient))))


def special(name: str, x: Any) -> Any:
    """Apply a function of scipy.special, whose slow import only plain arrays need."""
    if isinstance(x, Traced):
        return Traced(call(name, x.ball))
    import scipy.special

    if name == "expit" and np.iscomplexobj(x):
        return 1 / (1 + np.exp(-x))
    if name == "rsqrt":
        return 1 / np.sqrt(x)
    return getattr(scipy.special, name)(x)
