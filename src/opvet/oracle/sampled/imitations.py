"""The runs of one reference on one problem, drawn as a verdict needs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.arithmetic import Arithmetic
from opvet.oracle.noise import Noise, Traits
from opvet.oracle.sampled.mixing import mixed_axes
from opvet.oracle.sampled.run import Imitator, Part, Run, Upstream

_JUMP_GAIN = 4
"""A decision is in doubt if this many times the noise can flip it."""


@dataclass
class Deviation:
    """How far one run lay from the precise one. NaN marks an element that it lost."""

    tensors: dict[Part, Array]
    overflowed: bool = False
    underflowed: bool = False
    decisions: tuple[int | None, ...] = ()


class Imitations:
    """A precise run, and as many runs with imitated rounding as have been asked for."""

    def __init__(
        self,
        imitator: Imitator,
        inputs: Sequence[Array],
        upstream: Upstream | None,
        arithmetic: Arithmetic,
        precise: Run,
    ) -> None:
        self._imitator, self.inputs, self.upstream = imitator, inputs, upstream
        self.arithmetic, self.precise = arithmetic, precise
        self.finite_inputs = all(np.isfinite(values).all() for values in inputs)
        self._smooth: list[Deviation] = []
        self._jumps: list[Deviation | None] = []

    def traits(self, part: Part) -> Traits:
        forward, backward = self.precise.forward, self.precise.backward
        if not part.backward:
            return forward
        return Traits(
            sums=forward.sums or backward.sums,
            jumps=forward.jumps or backward.jumps,
            constants=forward.constants or backward.constants,
        )

    @np.errstate(all="ignore")
    def _deviation(self, noise: Noise, nudged: bool = False) -> Deviation:
        inputs = list(map(noise.nudged, self.inputs)) if nudged else self.inputs
        try:
            run = self._imitator(inputs, self.upstream, noise)
        except Exception:
            # The noise took a step out of its domain, as it may a kernel's.
            run = Run({}, (), (), Traits(decisions=None))

        def error(got: Array | None, want: Array) -> Array:
            if got is None or got.shape != want.shape:
                return np.full(want.shape, np.nan)
            return np.where(got == want, 0.0, got - want if want.dtype.kind in "fc" else np.nan)

        tensors = {p: error(run.tensors.get(p), want) for p, want in self.precise.tensors.items()}
        decisions = run.forward.decisions, run.backward.decisions
        return Deviation(tensors, noise.overflowed, noise.underflowed, decisions)

    def smooth(self, count: int) -> list[Deviation]:
        """Runs that err as much as a kernel does."""
        while (seed := len(self._smooth)) < count:
            self._smooth.append(self._deviation(Noise(self.arithmetic, seed, 1)))
        return self._smooth[:count]

    @np.errstate(all="ignore")
    def jumps(self, count: int) -> list[Deviation]:
        """What flipping the decisions in doubt does, in those of `count` tries that flip any.

        Each try adds up two runs with strong and opposite noise. What is linear in the noise
        cancels, and the jumps remain. Later tries also break the ties of the inputs themselves.
        """
        while (seed := len(self._jumps)) < count:
            up, down = (
                self._deviation(Noise(self.arithmetic, 1000 + seed, gain), nudged=seed > 0)
                for gain in (_JUMP_GAIN, -_JUMP_GAIN)
            )
            tensors = {part: up.tensors[part] + down.tensors[part] for part in up.tensors}
            flipped = up.decisions != down.decisions or None in up.decisions
            self._jumps.append(Deviation(tensors, up.overflowed) if flipped else None)
        return [each for each in self._jumps[:count] if each]

    @cached_property
    def rounded_constants(self) -> Deviation:
        """What holding the reference's constants in the half type does. That is not random."""
        return self._deviation(Noise(self.arithmetic, rounds_constants=True))

    @cached_property
    @np.errstate(all="ignore")
    def mixed(self) -> dict[Part, tuple[int, ...]]:
        """The axes that the reference mixes. Finding them takes many runs."""
        upstream = self.upstream or ()
        given = [values for values in upstream if values is not None]

        def run(operands: Sequence[Array]) -> dict[Part, Array]:
            pending = iter(operands)
            gradients = [None if values is None else next(pending) for values in upstream]
            try:
                noise = Noise(self.arithmetic)
                return self._imitator(list(pending), gradients or None, noise).tensors
            except Exception:
                return {}

        return mixed_axes(run, [*given, *self.inputs], len(given))

    def combines(self, part: Part) -> bool:
        """Whether the reference sums or recurs, so that a kernel may take another way."""
        return self.traits(part).sums or bool(self.mixed.get(part))

    def spoiled(self, part: Part) -> Array:
        """Marks the elements that an infinity in an input may reach in another algorithm."""
        lost = ~np.isfinite(self.precise.tensors[part])
        if self.finite_inputs or not lost.any():
            return np.zeros_like(lost)
        return np.broadcast_to(lost.any(self.mixed.get(part, ()), keepdims=True), lost.shape)
