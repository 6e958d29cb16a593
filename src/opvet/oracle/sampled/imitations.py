"""The runs of one reference on one problem, drawn as a verdict needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.noise import NUDGE, Noise, Traits
from opvet.oracle.sampled.mixing import Axes, Mixing, find_mixing, levelled
from opvet.oracle.sampled.run import Imitator, Part, Run, Upstream

MOST_RUNS = 32
JUMP_GAIN = 4
"""A decision is in doubt if this many times the noise can flip it."""


@dataclass
class Deviation:
    """How far one run lay from the precise one. NaN marks an element that it lost."""

    tensors: dict[Part, Array]
    overflowed: bool = False
    underflowed: bool = False
    decisions: tuple[int | None, ...] = ()
    integers: dict[Part, list[Array]] = field(default_factory=dict)
    """The integer results themselves, from each run behind this. A lost one is left out."""


class Imitations:
    """A precise run, and as many runs with imitated rounding as have been asked for."""

    def __init__(
        self,
        imitator: Imitator,
        inputs: Sequence[Array],
        upstream: Upstream | None,
        arithmetic: Arithmetic,
        precise: Run,
        most_runs: int = MOST_RUNS,
    ) -> None:
        self._imitator, self.inputs, self.upstream = imitator, inputs, upstream
        self.arithmetic, self.precise, self.most_runs = arithmetic, precise, most_runs
        self.finite_inputs = all(np.isfinite(values).all() for values in inputs)
        self._smooth: list[Deviation] = []
        self._jumps: list[tuple[Deviation, bool]] = []
        self._nudged: list[Deviation] = []
        self._levelled: dict[bool, dict[Part, Array]] = {}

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
    def _deviation(self, noise: Noise, inputs: Sequence[Array] | None = None) -> Deviation:
        try:
            run = self._imitator(inputs or self.inputs, self.upstream, noise)
        except Exception:
            # The noise took a step out of its domain, as it may a kernel's.
            run = Run({}, (), (), Traits(decisions=None))

        def error(got: Array | None, want: Array) -> Array:
            if got is None or got.shape != want.shape:
                return np.full(want.shape, np.nan)
            return np.where(got == want, 0.0, got - want if want.dtype.kind in "fc" else np.nan)

        tensors = {p: error(run.tensors.get(p), want) for p, want in self.precise.tensors.items()}
        decisions = run.forward.decisions, run.backward.decisions
        integers = {
            part: [got]
            for part, got in run.tensors.items()
            if got.dtype.kind in "iu" and part in tensors and got.shape == tensors[part].shape
        }
        return Deviation(tensors, noise.overflowed, noise.underflowed, decisions, integers)

    def smooth(self, count: int) -> list[Deviation]:
        """Runs that err as much as a kernel does."""
        while (seed := len(self._smooth)) < count:
            self._smooth.append(self._deviation(Noise(self.arithmetic, seed, 1)))
        return self._smooth[:count]

    @np.errstate(all="ignore")
    def jumps(self, count: int, steep: bool = False) -> list[Deviation]:
        """What flipping the decisions in doubt does, in those of `count` tries that flip any.

        Each try adds up two runs with strong and opposite noise. What is linear in the noise
        cancels, and the jumps remain. With `steep`, every try counts: on extreme values, a smooth
        function such as sigmoid is as good as a step.
        """
        while (seed := len(self._jumps)) < count:
            up, down = (
                self._deviation(Noise(self.arithmetic, 1000 + seed, gain))
                for gain in (JUMP_GAIN, -JUMP_GAIN)
            )
            tensors = {part: up.tensors[part] + down.tensors[part] for part in up.tensors}
            flipped = up.decisions != down.decisions or None in up.decisions
            both = up.integers.keys() & down.integers
            integers = {part: up.integers[part] + down.integers[part] for part in both}
            self._jumps.append((Deviation(tensors, up.overflowed, integers=integers), flipped))
        return [each for each, flipped in self._jumps[:count] if flipped or steep]

    @np.errstate(all="ignore")
    def at_ties(self, part: Part, count: int) -> Array:
        """Marks the elements that depend on how an exact tie or kink of the inputs is taken."""
        while (seed := len(self._nudged)) < count:
            nudge = Noise(self.arithmetic, seed // 2, (-1) ** seed)
            inputs = list(map(nudge.nudged, self.inputs))
            self._nudged.append(self._deviation(Noise(self.arithmetic), inputs))
        want = np.abs(self.precise.tensors[part]).astype(float)
        smooth = NUDGE**0.5 * want.max(where=np.isfinite(want), initial=0)
        moved = [~(np.abs(run.tensors[part]) <= smooth) for run in self._nudged[:count]]
        return np.asarray(np.logical_or.reduce([np.zeros(want.shape, bool), *moved]))

    @cached_property
    def rounded_constants(self) -> Deviation:
        """What holding the reference's constants in the half type does. That is not random."""
        return self._deviation(Noise(self.arithmetic, rounds_constants=True))

    @cached_property
    def truncated(self) -> Deviation:
        """What the declared tensor cores cut off on average. That is not random either."""
        return self._deviation(Noise(self.arithmetic, truncates=True))

    @property
    def _operands(self) -> list[Array]:
        return [*(values for values in self.upstream or () if values is not None), *self.inputs]

    def _precisely(self, operands: Sequence[Array]) -> dict[Part, Array]:
        pending = iter(operands)
        upstream = [None if values is None else next(pending) for values in self.upstream or ()]
        try:
            return self._imitator(list(pending), upstream or None, Noise(self.arithmetic)).tensors
        except Exception:
            return {}

    @cached_property
    @np.errstate(all="ignore")
    def _mixing(self) -> Mixing:
        return find_mixing(self._precisely, self._operands)

    def mixed(self, part: Part) -> Axes:
        """The axes that the reference mixes. Finding them takes many runs."""
        return self._mixing.parts.get(part, ())

    @np.errstate(all="ignore")
    def levelled(self, everywhere: bool) -> dict[Part, Array]:
        """The answer if no operand were small along the axes that are mixed, or along any."""
        if everywhere not in self._levelled:
            self._levelled[everywhere] = self._precisely(
                [
                    levelled(values, None if everywhere else self._mixing.operands.get(i, ()))
                    for i, values in enumerate(self._operands)
                ]
            )
        return self._levelled[everywhere]

    def combines(self, part: Part) -> bool:
        """Whether the reference sums or recurs, so that a kernel may take another way."""
        return self.traits(part).sums or bool(self.mixed(part))

    def may_be_non_finite(self, part: Part) -> Array:
        """Marks the elements that an infinity in an input may reach in another algorithm."""
        lost = ~np.isfinite(self.precise.tensors[part])
        if self.finite_inputs:
            return np.zeros_like(lost)
        # In a result, -inf is a mask. Other infinities give NaN if a kernel masks by a product.
        for each, values in self.precise.tensors.items():
            if (np.isinf(values) if each.backward else values == np.inf).any():
                return np.ones_like(lost)
        return np.broadcast_to(lost.any(self.mixed(part), keepdims=True), lost.shape)
