"""The cases for a user's own reference, and the further ones for a user's catalogue kernel."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from opvet.checking.cases.crossing import (
    ALL_HARD_ROWS,
    ORDERED_ROWS,
    PAST_INT16,
    Attributes,
    Crossing,
    is_free,
)
from opvet.checking.cases.sizes import Sizer
from opvet.checking.declare.references import numpy_reference
from opvet.checking.infer.probe import Probe
from opvet.dtypes import DType
from opvet.inputs.plans import LONG, MANY, MIXED, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import CallSpec, CaseSet, ValuePlan
from opvet.ops import Operator

_TYPICAL = (37, 9, 5, 3, 4, 2, 6)
_FEW = _TYPICAL[2:]
_SMALLEST = (3, 2)
_EDGES = (1, 2, 16, 64, 129, 256)
_MOST_COMBINATIONS = 24
_MOST_ALONE = 6
_FOR_QUANTISERS = ("blocks", *(f"{n} thresholds" for n in ("int8", "int4", "float8", "float4")))
# Budgets of work. A NumPy reference always gets a radius, which costs several times more.
_EDGE_WORK, _LONG_WORK = 1_000_000, 3_000_000
_CROSSING_WORK = {True: 1_000_000, False: 250_000}


@dataclass
class Family:
    """All that is known of a reference's inputs. Calling it gives the cases for one dtype."""

    spec: CallSpec
    """With the usual rank, and the broadcasts that the example has."""
    variants: Sequence[CallSpec]
    """With other ranks, or other broadcasts."""
    attributes: Mapping[str, Sequence[Any]]
    numbers: Mapping[str, Any]
    """The example's arguments that are plain numbers."""
    constants: Sequence[float]
    """Those in the code of the reference and of the kernel."""
    probe: Probe
    gradients: bool
    example: CallSpec | None = None
    in_half_types: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    """Changes to the tensors, for the cells in a half type."""

    def __call__(self, dtype: DType) -> CaseSet:
        cases = self._cases
        if not (dtype.half and (changes := self.in_half_types)):
            return cases
        lists = ("typical", "edges", "long", "vast", "crossed", "costly")
        changed = {n: [spec.with_tensors(changes) for spec in getattr(cases, n)] for n in lists}
        return replace(
            cases, **changed, example=cases.example and cases.example.with_tensors(changes)
        )

    @cached_property
    def _sizer(self) -> Sizer:
        return Sizer(self.spec, self.probe, self.example.sizes if self.example else None)

    @cached_property
    def _cases(self) -> CaseSet:
        sizer, made = self._sizer, self.spec.maker is not None

        def stretched(size: int, rest: Sequence[int], plan: ValuePlan) -> list[CallSpec]:
            return [sizer.stretched(n, size, rest, _LONG_WORK).using(plan) for n in sizer.names]

        # With many dimensions, as a 3-D convolution has, the usual sizes multiply to too much.
        choices = [sizer.sized({}, (*_TYPICAL[:n], *_SMALLEST * 8)) for n in (5, 3, 2, 1)]
        choices.insert(0, sizer.sized({}, _TYPICAL))
        usual = next((each for each in choices if sizer.affords(each, _EDGE_WORK)), choices[0])
        typical = [usual, *[sizer.sized({}, _FEW)] * bool(sizer.names)]
        long = stretched(LONG, [4, 2], ValuePlan(MIXED, "normal", "positive"))[:1]
        long += stretched(MANY, [3, 2], ValuePlan("positive", upstream="positive"))
        vast = stretched(VAST, [1], ValuePlan("spiked", "normal"))
        lists = typical, self._edges(), long, vast, *self._crossings()
        typical, edges, long, vast, crossed, costly = (
            list(filter(self._is_possible, each)) for each in lists
        )
        if self.example and not typical:
            typical = [sizer.spec.resized(self.example.sizes)]
        plans = each("normal") if made else value_plans(self.spec)
        plans += each(*_FOR_QUANTISERS, others="normal") if not made and self._quantises() else []
        edge_plans = () if made else each("normal", "negative", "tied", "varied")
        return CaseSet(plans, typical, edges, long, vast, edge_plans, self.example, crossed, costly)

    def _quantises(self) -> bool:
        """Whether a result is made of codes, or the reference rounds to whole numbers."""
        if not (run := self.probe.run(self._sizer.sized({}, _FEW))):
            return False
        narrow = any(each and each.itemsize == 1 and each.kind != "b" for each in run.declared)
        return narrow or not run.forward.operators.isdisjoint({"round", "rint", "bucketize"})

    def _edges(self) -> list[CallSpec]:
        """The hard shapes with the attributes in turn, and each choice on several patterns."""
        sizer, (usual, *others) = self._sizer, combinations_of(self.attributes)
        turns = itertools.cycle([*others, usual])
        edges = [replace(spec, attributes=next(turns)) for spec in self._shapes()]
        small = sizer.sized({}, _FEW)
        rows = sizer.sized(dict(zip(sizer.names, (37, 14), strict=False)), [2])
        for chosen in others:
            for spec, pattern in ((small, "normal"), (small, "small"), (rows, ALL_HARD_ROWS)):
                edges.append(replace(spec, attributes=chosen, plan=ValuePlan(pattern, "normal")))
        return edges

    def _crossings(self) -> tuple[list[CallSpec], list[CallSpec]]:
        """Those for every dtype, and those for the leading one."""
        problem = self.probe.problem(self.example or self._sizer.sized({}, _FEW))
        budget = _CROSSING_WORK[self.probe.reference(problem).runs_without_rules]
        crossing = Crossing(self._sizer, budget, self.gradients, combinations_of(self.attributes))
        crossed = list(crossing.tiles(remainder=True))
        costly = [*crossing.tiles(remainder=False), *crossing.widths()]
        costly += [*crossing.beside(self.numbers), *crossing.attribute_choices()]
        costly += [*crossing.long_axes(), *crossing.thresholds(self.constants)]
        if not self.spec.maker:
            crossed += crossing.hard_rows(LONG)
            costly += crossing.hard_rows(PAST_INT16)
        return crossed, costly

    def _is_possible(self, spec: CallSpec) -> bool:
        if spec.maker:
            try:
                self.probe.problem(spec)
            except Exception:
                return False
        return not spec.shortfall()

    def _shapes(self) -> Iterator[CallSpec]:
        sizer = self._sizer
        for name, size in itertools.product(sizer.names, _EDGES):
            yield sizer.stretched(name, size, _FEW, _EDGE_WORK)
        # An empty batch occurs in real use. Empty rows have no agreed meaning.
        if (batch := (self.spec.tensors[0].axes or (None,))[0]) and not batch.offset:
            yield sizer.sized({batch.name: 0}, _FEW)
        # With equal sizes, axes that are mixed up still fit.
        cubes = (sizer.sized({}, [size]) for size in (1, 3, 8, 32))
        yield from (cube for cube in cubes if sizer.affords(cube, _EDGE_WORK))
        for variant in self.variants:
            yield from self._sizes_of(variant)

    def _sizes_of(self, variant: CallSpec) -> Iterator[CallSpec]:
        """Each variant is small once. The first has every axis at full size, and gets more."""
        sizer, usual = self._sizer, self._sizer.sized({}, _FEW).sizes
        new = [name for name in variant.sizes if name not in sizer.names]
        few = usual | dict(zip(new, itertools.cycle((3, 2, 4))))
        choices = [few]
        if variant is self.variants[0]:
            larger = sizer.grown({}, dict.fromkeys(sizer.major, 35), _EDGE_WORK / 4)
            choices.append(few | {k: sizer.sized(larger, _FEW).sizes[k] for k in sizer.names})
            lengths = [n for n in (16, 133, MANY) if sizer.work(usual) * n <= _EDGE_WORK]
            lengths = lengths[: 1 if sizer.loops else None]
            choices += [few | {name: size} for name in new for size in lengths]
        for sizes in choices:
            known = {name: size for name, size in sizes.items() if name in variant.sizes}
            yield variant.resized(known).using(ValuePlan("normal"))


def value_plans(spec: CallSpec) -> list[ValuePlan]:
    # Nothing is known of how rows interact, so each pattern gets a case of its own.
    plans = each("normal", "sweep", "varied", "tied", "landmarks", "small")
    plans += each("negative", "large", "large positive", "large negative", "huge", others="normal")
    plans += each("offset", "zeros, constant, normal", ORDERED_ROWS, "masked", others="normal")
    plans += [forward("nan", "normal"), forward("infinite", "normal")]
    plans += [forward("normal", "nan")] * (len(spec.tensors) > 1)
    plans += each("mentioned") * any(tensor.mentioned for tensor in spec.tensors)
    free = [i for i, tensor in enumerate(spec.tensors) if is_free(tensor) and not tensor.dense]
    for position in free[1:_MOST_ALONE]:
        plans.append(ValuePlan("zeros, negative, large, constant", "normal", targets=(position,)))
    for position in (i for i in free if spec.tensors[i].maskable):
        plans.append(ValuePlan("partly masked", "normal", targets=(position,)))
        plans += [ValuePlan("masked", "normal", targets=(position,))] * (position != free[0])
    return [*plans, *_meetings(spec, free), NON_FINITE_UPSTREAM]


def _meetings(spec: CallSpec, free: Sequence[int]) -> Iterator[ValuePlan]:
    """The same extreme at matching positions of inputs that have the same axes."""
    groups: dict[object, list[int]] = defaultdict(list)
    for position in free:
        tensor = spec.tensors[position]
        if tensor.low is None and tensor.high is None:
            groups[tensor.shape, tensor.axes].append(position)
    for group in [group for group in groups.values() if len(group) > 1][:3]:
        for meeting in ("zero", "equal", "opposite", "large"):
            yield ValuePlan("normal", targets=tuple(group), meeting=meeting)
        if len(masks := [i for i in group if spec.tensors[i].maskable]) > 1:
            yield ValuePlan("normal", targets=tuple(masks), meeting="masked")


def combinations_of(choices: Mapping[str, Sequence[Any]]) -> list[Attributes]:
    """Every combination of attributes if they are few, and otherwise every value."""
    if math.prod(map(len, choices.values())) <= _MOST_COMBINATIONS:
        return [dict(zip(choices, c, strict=True)) for c in itertools.product(*choices.values())]
    usual = {name: values[0] for name, values in choices.items()}
    others = (usual | {name: value} for name, values in choices.items() for value in values[1:])
    return [usual, *others]


@cache
def with_crossings(operator: Operator, dtype: DType) -> CaseSet:
    """A catalogue operator's cases, and what else a new kernel for it is likely to get wrong."""
    cases, probe = operator.family(dtype), Probe(numpy_reference(operator.reference), dtype)
    spec = cases.typical[0]
    crossing = Crossing(Sizer(spec, probe), _CROSSING_WORK[False], True, [spec.attributes])
    usual = cases.plans[0]
    tiles = (each for remainder in (True, False) for each in crossing.tiles(remainder))
    costly = [each.using(usual) for each in tiles]
    seen = {repr(each.attributes) for each in (*cases.long, *cases.vast)}
    for other in (*cases.typical, *cases.edges):
        if repr(other.attributes) not in seen and (longer := _with_long_rows(other)):
            seen.add(repr(other.attributes))
            costly.append(longer.using(other.plan or usual))
    for long in cases.long[:1]:
        hard = [plan for plan in cases.plans[1:] if ", " in plan.first]
        costly += map(long.using, [*hard, replace(usual, first=ORDERED_ROWS)] if hard else [])
    return replace(cases, costly=costly)


def _with_long_rows(spec: CallSpec) -> CallSpec | None:
    first = spec.tensors[0]
    if not (first.shape and first.along and (axis := first.axes[first.along[-1]])):
        return None
    length = first.shape[first.along[-1]]
    few_rows = length > 1 and 0 < math.prod(first.shape) <= 64 * length
    return spec.resized({axis.name: axis.solve(261, {})}) if few_rows else None
