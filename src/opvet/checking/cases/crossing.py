"""Cases in which several hard things meet, such as two long axes, or a long row and a mask."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opvet.checking.cases.sizes import LONGEST_LOOP, Sizer, Sizes
from opvet.inputs.plans import HARD_ROWS, LONG, MANY, forward
from opvet.inputs.specs import CallSpec, TensorSpec, ValuePlan

Attributes = Mapping[str, Any]

ORDERED_ROWS = "ascending, descending, clustered"
ALL_HARD_ROWS = f"{HARD_ROWS}, large negative, {ORDERED_ROWS}"
PAST_INT16 = 36_007
_TILES = (128, 64, 32, 16)
_ORDINARY = 17
_WIDTHS = (80, 96, 192, 768, 4096)
"""Of real models' heads and hidden states."""
_RADIUS_WORK = 150_000
"""Up to this much work, a radius costs little more than the sampled model."""
_NORMAL = ValuePlan("normal")


@dataclass
class Crossing:
    """Each method yields specs with their value plans, as large as the budget allows."""

    sizer: Sizer
    budget: float
    """The work of a usual case. Few cases get a multiple of it."""
    backward: bool
    combinations: Sequence[Attributes]
    """Of the attributes, the usual one first."""

    def __post_init__(self) -> None:
        self._turns = itertools.cycle(self.combinations)

    def _case(
        self, sizes: Sizes, plan: ValuePlan = _NORMAL, attributes: Attributes | None = None
    ) -> CallSpec:
        # A row of two is degenerate for many operators, so the others are larger if that is cheap.
        roomy = (self.sizer.sized(sizes, rest) for rest in ([7, 3], [3]))
        cheap = (spec for spec in roomy if self.sizer.affords(spec, self.budget / 4))
        spec = next(cheap, None) or self.sizer.sized(sizes, [2])
        large = self.sizer.work(spec.sizes) > _RADIUS_WORK
        attributes = next(self._turns) if attributes is None else attributes
        return replace(spec, plan=plan, attributes=attributes, large=large)

    def _fits(self, sizes: Sizes, times: float = 1, loop: int = LONGEST_LOOP) -> bool:
        return self.sizer.affords(self.sizer.sized(sizes, [2]), self.budget * times, loop)

    def _grown(self, sizes: Sizes, others: Sizes, times: float = 1) -> dict[str, int]:
        return self.sizer.grown(sizes, others, self.budget * times)

    def tiles(self, remainder: bool) -> Iterator[CallSpec]:
        """Every pair of dimensions is past a tile together, with unequal numbers of tiles."""
        sizer = self.sizer
        names = list(dict.fromkeys([*sizer.major, *sizer.names]))[:8]

        def size(name: str, tile: int, rank: int) -> int:
            if name in sizer.loops:
                tile = min(tile, 64)
                return tile + 3 + 2 * rank if remainder else 2 * tile
            return tile * (1 + rank % 2) + 5 + 6 * rank if remainder else 2 * tile

        pending = list(itertools.combinations(names, 2))
        while pending:
            pair = pending.pop(0)
            times = 2 if set(pair) <= set(sizer.major) else 0.5
            for tile in _TILES:
                sizes = {name: size(name, tile, rank) for rank, name in enumerate(pair)}
                if self._fits(sizes, times):
                    for name in names:
                        more = {name: size(name, tile, len(sizes))} | sizes
                        if any(name in each for each in pending) and self._fits(more, times):
                            sizes = more
                    pending = [each for each in pending if not sizes.keys() >= set(each)]
                    yield self._case(sizes)
                    break

    def long_axes(self) -> Iterator[CallSpec]:
        """A long axis with the others at ordinary sizes, where a kernel takes its main path."""
        sizer = self.sizer
        for rank, name in enumerate(sizer.major):
            if name in sizer.loops:
                if rank < 2 and self._fits({name: 261}, loop=261):
                    yield self._case({name: 261})
                continue
            yield from self._with_the_others(name, MANY, _NORMAL, 2)
            if rank < 2:
                yield from self._with_the_others(
                    name, PAST_INT16, forward("normal"), 4 * (1 + 2 * self.backward), rank == 0
                )

    def _with_the_others(
        self, name: str, size: int, plan: ValuePlan, times: float, again: bool = False
    ) -> Iterator[CallSpec]:
        sizer = self.sizer
        others = {
            each: _ORDINARY if each in sizer.major else 3 for each in (*sizer.major, *sizer.names)
        }
        if len(others) < 2 or not self._fits({name: size}, times):
            return
        # One that does not fit beside the others gets a case in which it comes first.
        others = dict(
            sorted(others.items(), key=lambda each: (-each[1], self._cost_of(name, size, *each)))
        )
        for _ in range(1 + again):
            sizes = self._grown({name: size}, others, times)
            yield self._case(sizes, plan)
            others = {k: v for k, v in others.items() if k not in sizes and k in sizer.major}
            if not others:
                return

    def _cost_of(self, name: str, size: int, other: str, other_size: int) -> float:
        return self.sizer.work(self.sizer.sized({other: other_size, name: size}, [2]).sizes)

    def widths(self) -> Iterator[CallSpec]:
        for name, width in itertools.product(self.sizer.major[:3], _WIDTHS):
            if self._fits({name: width}, 0.5):
                yield self._case({name: width})

    def hard_rows(self, size: int) -> Iterator[CallSpec]:
        """The hard patterns along each long axis, one pattern to a row."""
        for name in self.sizer.major[:2]:
            tensors = self.sizer.spec.tensors
            having = [
                i for i, t in enumerate(tensors) if is_free(t) and _axis_of(t, name) is not None
            ]
            for position in having[:1] if size == LONG else ():
                plan = ValuePlan(ALL_HARD_ROWS, "normal", targets=(position,))
                yield from self._along(name, size, plan, 14)
            for position in [i for i in having if tensors[i].maskable][:2]:
                plan = ValuePlan(
                    "partly masked", "normal", "normal" if size == LONG else None, (position,)
                )
                yield from self._along(name, size, plan, 4)

    def _along(self, name: str, size: int, plan: ValuePlan, rows: int) -> Iterator[CallSpec]:
        (position,), sizer = plan.targets, self.sizer
        tensor, times = sizer.spec.tensors[position], 2 if size == LONG else 6
        size = next(
            (each for each in (size, 1031, LONGEST_LOOP) if self._fits({name: each}, times)), 0
        )
        if size:
            other = next((a.name for a in reversed(tensor.axes) if a and name not in a.names), name)
            each = -(-rows // 2 ** max(len(tensor.shape) - 2, 0))
            spec = self._case(self._grown({name: size}, {other: each}, times), plan)
            yield spec.with_tensors({position: {"along": (_axis_of(tensor, name),)}})

    def attribute_choices(self) -> Iterator[CallSpec]:
        """Each choice on long rows."""
        sizer, seen = self.sizer, set[str]()
        for attributes in self.combinations if sizer.major and len(self.combinations) > 1 else ():
            if (new := set(map(repr, attributes.items())) - seen) and len(seen) < 24:
                seen |= new
                size = next((n for n in (LONG, 1031) if self._fits({sizer.major[0]: n}, 0.5)), 67)
                others = dict.fromkeys(sizer.major[1:], _ORDINARY)
                yield self._case(
                    self._grown({sizer.major[0]: size}, others, 0.5), _NORMAL, attributes
                )

    def beside(self, numbers: Mapping[str, Any]) -> Iterator[CallSpec]:
        """Each dimension beside each integer, such as a window, with the others beyond it."""
        following, major = self.sizer.spec.following, self.sizer.major
        pairs = [
            (attributes, value)
            for attributes in self.combinations[:8]
            for value in _integers(
                v for k, v in {**numbers, **attributes}.items() if k not in following
            )
        ]
        # Where there are many, they take the sides in turn.
        sides, each = itertools.cycle((-1, 0, 1)), 3 if len(pairs) * len(major) <= 8 else 1
        for (attributes, value), name, _ in itertools.product(pairs, major, range(each)):
            if self._fits(sizes := {name: value + next(sides)}):
                others = dict.fromkeys(major, value + value // 4 + 3)
                yield self._case(self._grown(sizes, others, 0.5), _NORMAL, attributes)

    def thresholds(self, constants: Sequence[float]) -> Iterator[CallSpec]:
        """At and just past each large constant in the code, where a kernel may change its path."""
        large = sorted({n for n in constants if type(n) is int and _TILES[0] < n <= 2**20})[-4:]
        for size, more, name in itertools.product(large, (0, 1), self.sizer.major[:2]):
            if self._fits({name: size + more}, 4):
                yield self._case({name: size + more})


def _integers(values: Iterable[Any]) -> list[int]:
    flat = (n for value in values for n in (value if isinstance(value, tuple) else [value]))
    return [n for n in dict.fromkeys(flat) if type(n) is int and 3 < n <= 4096][:3]


def is_free(tensor: TensorSpec) -> bool:
    """Whether it holds reals that any pattern may fill."""
    real = tensor.dtype is None or tensor.dtype.differentiable
    return real and not tensor.structure and tensor.fixed is None and bool(tensor.shape)


def _axis_of(tensor: TensorSpec, name: str) -> int | None:
    return next((i for i, axis in enumerate(tensor.axes) if axis and name in axis.names), None)
