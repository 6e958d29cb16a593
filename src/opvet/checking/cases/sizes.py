"""Choosing sizes that the reference takes, and that the oracle can afford."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from opvet.checking.infer.probe import Probe
from opvet.dtypes import Array
from opvet.inputs.specs import CallSpec

Sizes = Mapping[str, int]

LONGEST_LOOP = 131
_ANY_SIZE = range(1, 2**62)
_ROOMY = 16
_BASE, _STRETCH = 3, 4
_MOST_STEPS = 4000
_MOST_MAJOR = 4


class Sizer:
    """Resizes one spec. Sizes that are asked for are those of the axes, so "32*g" counts 32 for g.

    It measures how the work of each of the reference's steps grows with each dimension.
    """

    def __init__(self, spec: CallSpec, probe: Probe, example: Sizes | None = None) -> None:
        self.spec, self._probe, self._example = spec, probe, example
        axes = [axis for tensor in spec.tensors for axis in reversed(tensor.axes) if axis]
        present = [name for axis in axes for name in axis.names]
        self.names = list(spec.sizes if spec.maker else dict.fromkeys(present))
        self._units = {
            name: min((axis.factor for axis in axes if axis.name == name), default=1)
            for name in self.names
        }
        self._multiples = {name: self._find_multiple(name) for name in self.names if spec.maker}
        self._limits = {name: self._find_limits(name) for name in self.names}
        self._powers: dict[str, Array | float] = {}
        self.loops: dict[str, float] = {}
        """The dimensions that the reference steps through in Python, with the steps' growth."""
        self._measure()

    def _find_multiple(self, name: str) -> int:
        """A user's function may make only such sizes. Described axes have their factors."""
        own = self.spec.sizes[name]
        steps = (step for step in range(1, own + 1) if own % step == 0)
        return next(
            (n for n in steps if self._probe.accepts(self.spec.resized({name: own + n}))), 1
        )

    def _find_limits(self, name: str) -> range:
        """The sizes that the reference takes: at least its window, or at most its table."""
        usual = self._example or dict.fromkeys(self.names, _ROOMY)
        # Sizes near the example's are costly to try, and seldom needed.
        others = {key: min(size, _BASE) for key, size in usual.items()}

        def takes(size: int) -> bool:
            return self._probe.accepts(self._valid({**others, name: size}))

        own = usual[name]
        if not takes(own):
            others = dict(usual)
            if not takes(own):
                return _ANY_SIZE
        least = 1 if takes(1) else 1 + bisect.bisect_left(range(1, own), True, key=takes)
        bounded = bool(self._example) and not takes(max(2 * own, 37))
        return range(max(least, self._floor(name)), own + 1 if bounded else _ANY_SIZE.stop)

    def _floor(self, name: str) -> int:
        """Integers of unknown meaning most likely point into the dimension that just holds them."""
        example = self._example or {}
        for tensor in self.spec.tensors:
            wide = tensor.dtype and tensor.dtype.kind in "iu" and tensor.dtype.itemsize > 2
            if wide and tensor.high and (tensor.low or 0) >= 0:
                fits = {
                    key: size * self._units[key]
                    for key, size in example.items()
                    if key in self._units
                }
                fits = {k: size for k, size in fits.items() if 1 < size / tensor.high <= 8}
                if name in fits and fits[name] == min(fits.values()):
                    return example[name]
        return 1

    def _measure(self) -> None:
        def cost(sizes: Sizes) -> tuple[int, Array] | None:
            run = self._probe.run(self._valid(sizes), backward=True)
            if not run:
                return None
            return run.forward.steps, np.array([*run.forward.made, *run.backward.made], float).clip(
                1
            )

        self._base = {name: self._limited(name, _BASE) for name in self.names}
        self._base = base = self._valid(self._base).sizes
        # A reference that takes only some sizes is assumed to cost what attention does.
        self._made: Array
        self._steps, self._made = cost(base) or (0, np.full(8, math.prod(base.values()), float))
        for name in self.names:
            size = min(base[name] * _STRETCH, self._limits[name][-1])
            if size == base[name] or not (self._steps and (larger := cost(base | {name: size}))):
                self._powers[name] = 1.5
                continue
            (steps, made), scale = larger, math.log(size / base[name])
            if made.shape == self._made.shape:
                self._powers[name] = np.ceil(np.log(made / self._made) / scale - 0.25).clip(0, 3)
            else:
                self._powers[name] = max(math.log(made.sum() / self._made.sum()) / scale, 1)
            if steps - self._steps >= 2 * (size - base[name]):
                self.loops[name] = 1

    def work(self, sizes: Sizes) -> float:
        """How many elements the reference's steps make, forward and backward."""
        made = self._made
        for name, power in self._powers.items():
            made = made * (sizes[name] / self._base[name]) ** power
        return float(made.sum())

    @cached_property
    def _least_work(self) -> float:
        return self.work(self.sized({}, [1]).sizes)

    def affords(self, spec: CallSpec, budget: float, loop: int = LONGEST_LOOP) -> bool:
        sizes = spec.sizes
        turns = sorted(sizes[name] * self._units[name] for name in self.loops)
        steps = self._steps * math.prod(sizes[name] / self._base[name] for name in self.loops)
        nested = len(turns) > 1 and turns[-2] > 8 and steps > _MOST_STEPS
        too_long = any(sizes[n] > max(loop // self._units[n], self._base[n]) for n in self.loops)
        return not (nested or too_long) and self.work(sizes) <= budget + 2 * self._least_work

    def _limited(self, name: str, size: int) -> int:
        limits = self._limits[name]
        return size and min(size if size in limits else size + limits.start - 1, limits[-1])

    def _valid(self, sizes: Sizes) -> CallSpec:
        steps = {name: self._multiples.get(name, 1) for name in sizes}
        whole = {name: -(-size // steps[name]) * steps[name] for name, size in sizes.items()}
        return self.spec.resized(whole).grown_to_fit()

    def sized(self, sizes: Sizes, rest: Sequence[int]) -> CallSpec:
        """The dimensions that are not named take the sizes in `rest`, the innermost first."""
        wanted = dict(zip(self.names, itertools.cycle(rest))) | dict(sizes)
        whole = {name: -(-size // self._units[name]) for name, size in wanted.items()}
        # Two ordinary sizes must not round to the same single block.
        whole |= {
            n: 2 + (wanted[n] > 9)
            for n in whole.keys() - sizes.keys()
            if 2 < wanted[n] <= self._units[n]
        }
        return self._valid({name: self._limited(name, size) for name, size in whole.items()})

    def stretched(self, name: str, size: int, rest: Sequence[int], budget: float) -> CallSpec:
        """Make one dimension this long, or as near to that as the budget allows."""

        def too_costly(length: int) -> bool:
            return not self.affords(self.sized({name: length}, rest), budget)

        if too_costly(size):
            size = max(bisect.bisect_left(range(1, size), True, key=too_costly) - 1, 0) | 1
        return self.sized({name: size}, rest)

    def grown(self, sizes: Sizes, others: Sizes, budget: float) -> dict[str, int]:
        """Add each of the other sizes in turn, or half of it, where that is still affordable."""
        sizes = dict(sizes)
        for name, size in others.items():
            for smaller in () if name in sizes else (size, size // 2 + 1):
                if smaller > 2 and self.affords(self.sized(sizes | {name: smaller}, [2]), budget):
                    sizes[name] = smaller
                    break
        return sizes

    @cached_property
    def major(self) -> list[str]:
        """The dimensions that kernels tile, as against batches and heads. The longest first."""
        example = self._example or self.spec.sizes
        sizes = {name: example[name] * self._units[name] for name in self.names}
        if not self._example:
            return self.names[:_MOST_MAJOR]
        order = sorted(self.names, key=lambda name: -sizes[name])
        return [
            name for rank, name in enumerate(order[:_MOST_MAJOR]) if rank < 2 or sizes[name] >= 8
        ]
