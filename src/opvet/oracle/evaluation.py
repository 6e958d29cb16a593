"""Running a reference forward and backward."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from opvet.dtypes import FLOAT64, Array, DType
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.ball import SWEEP, UNLIMITED, Ball, Sweep, radius_or_zero, some, widen
from opvet.oracle.core.noise import Noise, Traits
from opvet.oracle.core.open_bits import spanned
from opvet.oracle.core.properties import FLUSH
from opvet.oracle.core.rounding import undecided_where
from opvet.oracle.rules.basic import real
from opvet.oracle.rules.sums import sum_to_shape

Program = Callable[[Sequence[Ball]], Sequence[Ball]]
"""A reference, ready to run: from its inputs to its outputs."""


@dataclass
class Estimate:
    """What the oracle knows of one tensor."""

    value: Array
    radius: Array | None
    declared: DType | None = None
    """The type that the reference gave it, if it gave one."""
    open_bits: Array | None = None
    """Of integers in doubt, the only bits that may differ."""


@dataclass
class Gradients:
    """The estimates of one backward pass."""

    estimates: list[Estimate | None]
    """One for each input; None for those that need no gradient."""
    evenly_split: list[Estimate | None] | None = None
    """If inputs were tied, the gradients under one valid split, for sums over equal inputs."""
    at_a_kink: bool = False
    """Whether some value lay just on a kink or a tie, where frameworks have conventions."""


def as_outputs(result: Any) -> list[Any]:
    """List what a function returned: nothing, one tensor, or any nesting of several."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [output for item in result for output in as_outputs(item)]
    return [] if result is None else [result]


def results_and_written(returned: Any, written: list[Any]) -> list[Any]:
    """List what a function returned, and then the inputs that it may write, each only once."""
    return [out for out in as_outputs(returned) if not any(out is t for t in written)] + written


@contextmanager
def sweeping(sweep: Sweep) -> Iterator[Sweep]:
    token = SWEEP.set(sweep)
    try:
        with np.errstate(all="ignore"):
            yield sweep
    finally:
        SWEEP.reset(token)


class Evaluation:
    """One reference on one set of inputs, in one arithmetic.

    Making it runs the forward pass and fills `outputs`. It keeps the graph of balls, which
    `gradients` walks backward without changing it, so any number of upstream gradients may follow.
    """

    def __init__(
        self,
        program: Program,
        inputs: Sequence[Array],
        arithmetic: Arithmetic,
        differentiable: Sequence[bool] | None = None,
        noise: Noise | None = None,
        float8: Collection[int] = (),
    ) -> None:
        """`float8` has the positions of the inputs that hold values of such a type."""
        self._program, self._arithmetic = program, arithmetic
        self._wanted = differentiable or [False] * len(inputs)
        with sweeping(Sweep(noise=noise)) as self._sweep:
            self._inputs = list(map(self._leaf, inputs, self._wanted))
            for position in float8:
                self._inputs[position].float8_factors = 1
            self._outputs = program(self._inputs)
            self.outputs = list(map(_estimate, self._outputs))
        self.traits = self._sweep.traits
        self.origins = {i: o.origins for i, o in enumerate(self._outputs) if o.origins is not None}
        self.differentiable = [
            o.tracked and (o.declared or FLOAT64).differentiable for o in self._outputs
        ]
        """For each output, whether it has a gradient."""

    def _leaf(self, values: Array, differentiable: bool = False) -> Ball:
        arithmetic = self._arithmetic
        if values.dtype.kind in "biu":
            return Ball(values, arithmetic)
        ball = Ball(widen(values, arithmetic), arithmetic)
        if FLUSH in arithmetic.properties:
            subnormal = np.where(ball.size < arithmetic.working.smallest_normal, ball.size, 0)
            ball = Ball(ball.value, arithmetic, subnormal if some(subnormal) else None)
        ball.tracked = ball.verbatim = differentiable
        return ball

    def gradients(self, upstream: Sequence[Array | None]) -> Gradients:
        """The vector-Jacobian product, given one upstream gradient for each output."""
        with sweeping(Sweep(backward=True)) as sweep:
            estimates = self._backward(upstream)
        if self._sweep.met_doubtful_index:
            unknown = [e and Estimate(e.value, np.full(e.value.shape, np.inf)) for e in estimates]
            return Gradients(unknown, at_a_kink=True)
        if self._sweep.met_boundary:
            sides = [self._beside(direction, upstream) for direction in (1, -1)]
            with np.errstate(all="ignore"):
                hulls = [e and _hull(e, *s) for e, *s in zip(estimates, *sides, strict=True)]
            return Gradients(hulls, at_a_kink=True)
        if not sweep.met_tie:
            return Gradients(estimates)
        with sweeping(Sweep(backward=True, split_ties=True)):
            return Gradients(estimates, self._backward(upstream), at_a_kink=True)

    def imitated_gradients(
        self, upstream: Sequence[Array | None]
    ) -> tuple[list[Estimate | None], Traits]:
        """The gradients of a run with noise, which needs no care at kinks and ties."""
        assert self._sweep.noise
        self._sweep.noise.backward = True
        with sweeping(Sweep(backward=True, noise=self._sweep.noise, split_ties=True)) as sweep:
            return self._backward(upstream), sweep.traits

    def _backward(self, upstream: Sequence[Array | None]) -> list[Estimate | None]:
        gradients: dict[Ball, Ball] = {}

        def give(ball: Ball, gradient: Ball) -> None:
            gradient = sum_to_shape(gradient if ball.complex else real(gradient), ball.shape)
            gradients[ball] = gradients[ball] + gradient if ball in gradients else gradient

        largest = 0.0
        for output, values in zip(self._outputs, upstream, strict=True):
            if values is not None and output.tracked:
                seed = self._leaf(values)
                largest = max(largest, seed.size.max(initial=0))
                give(output, undecided_where(self._has_no_derivative(output), seed))
        # A saved result may have underflowed, and the upstream gradient scales what it lost.
        lost = 2 * largest * max(self._arithmetic.stored.smallest, self._arithmetic.tiny)
        for ball in _in_reverse(self._outputs):
            if ball.parents and (gradient := gradients.pop(ball, None)) is not None:
                for parent, vjp in ball.parents:
                    give(parent, vjp(gradient, ball))

        def estimate(ball: Ball) -> Estimate:
            if (gradient := gradients.get(ball)) is None:
                return Estimate(np.zeros_like(ball.value), None)
            return Estimate(gradient.value, radius_or_zero(gradient.radius, gradient) + lost)

        return [estimate(ball) if ball.tracked else None for ball in self._inputs]

    def _has_no_derivative(self, output: Ball) -> Any:
        """Where an output is NaN or overflows. -inf is a mask, around which gradients matter."""
        largest = (output.declared or self._arithmetic.stored).largest
        return ~(np.abs(output.value) <= largest) & (output.value != -np.inf)

    def _beside(self, direction: int, upstream: Sequence[Array | None]) -> list[Estimate | None]:
        """The gradients just above or below the inputs, far closer than a rounding error.

        They differ at a kink, and agree where the reference only switches between formulas.
        """
        step = 4 * self._arithmetic.own_unit

        def nudged(ball: Ball) -> Array:
            if not ball.tracked or ball.complex:
                return ball.value
            return np.asarray(ball.value + direction * np.maximum(ball.size * step, 2.0**-100))

        inputs = list(map(nudged, self._inputs))
        beside = Evaluation(self._program, inputs, self._arithmetic, self._wanted)
        if [o.value.shape for o in beside.outputs] != [o.value.shape for o in self.outputs]:
            return [None] * len(inputs)
        with sweeping(Sweep(backward=True)):
            return beside._backward(upstream)


def _estimate(ball: Ball) -> Estimate:
    mask = ball.open_bits
    if mask is None and ball.discrete and ball.limits != UNLIMITED and ball.radius is not None:
        mask = spanned(ball.value, ball.radius, ball.limits)
    return Estimate(ball.value, ball.radius, ball.declared, mask)


def _hull(at: Estimate, *sides: Estimate | None) -> Estimate:
    """Allow anything between the gradients on the two sides of a point."""
    if at.value.dtype.kind == "c":
        return at
    if not all(sides):
        return Estimate(at.value, np.full(at.value.shape, np.inf))

    def end(estimate: Any, direction: int) -> Any:
        return estimate.value + direction * (0 if estimate.radius is None else estimate.radius)

    low = np.minimum(*(end(side, -1) for side in sides))
    high = np.maximum(*(end(side, 1) for side in sides))
    # A test for equality can give the point a formula of its own.
    low = np.where(at.value < low, end(at, -1), low)
    high = np.where(at.value > high, end(at, 1), high)
    middle = np.where(low == high, low, low / 2 + high / 2)
    return Estimate(middle, np.asarray(high / 2 - low / 2))


def _in_reverse(outputs: Sequence[Ball]) -> list[Ball]:
    """List the balls that the outputs depend on, each before its operands."""
    seen, pending = set(outputs), list(outputs)
    while pending:
        for parent, _ in pending.pop().parents:
            if parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return sorted(seen, key=lambda ball: -ball.serial)
