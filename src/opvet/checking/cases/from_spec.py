"""A user's brief description of the inputs, and the hard cases that follow from it."""

import bisect
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol

from opvet.dtypes import INT64, DType, as_dtype
from opvet.errors import UsageError, require_known
from opvet.inputs.plans import LONG, MANY, MIXED, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import Axis, CallSpec, CaseSet, TensorSpec, ValuePlan

_ANY_AXES = "..."
_TYPICAL = (37, 9, 5, 3, 4, 2, 6)
_EDGES = (1, 2, 16, 64, 129, 256)
_MOST_WORK = 300_000
"""Roughly, the elements of the largest intermediate in a case that opvet makes up."""
_LONGEST_LOOP = 131
_ROOMY = 16
_ANY_SIZE = range(1, 2**62)
_MOST_COMBINATIONS = 24


class Cost(Protocol):
    def __call__(self, spec: CallSpec, backward: bool = False) -> tuple[int, int]:
        """Run the reference, and give the number of its steps and of the elements they made."""


@dataclass(frozen=True)
class Input:
    """One tensor argument. `shape` names its axes, as in "batch 2*n", "... n" or "n 3"."""

    shape: str
    _: KW_ONLY
    low: float | None = None
    high: float | None = None
    index: str | None = None
    """The dimension that its values are positions in."""
    dtype: Any = None
    """Its type in every cell. By default the cell's own, or int64 for an index."""
    gradient: bool = True
    written: bool = False


@dataclass
class Description:
    """Forms for each rank that the inputs may have, the usual one first."""

    specs: list[CallSpec]
    attributes: Mapping[str, Sequence[Any]]
    steps: dict[str, int] = field(default_factory=dict)
    """By dimension, what the reference needs its size to be a multiple of."""
    own: list[CallSpec] = field(default_factory=list)
    """The example, as it is."""
    degrees: dict[str, int] = field(default_factory=dict)
    """By dimension, the power of its size that the reference's work grows with."""
    limits: dict[str, range] = field(default_factory=dict)
    """By dimension, the sizes that the reference takes."""
    looped: set[str] = field(default_factory=set)
    """The dimensions that the reference steps through in Python."""

    def measure(self, cost: Cost) -> None:
        """Find the dimensions in which the reference's work grows fast, as attention's does."""
        names = _innermost_first(self.specs[0])
        self.limits = {name: self._limits(name, cost) for name in names}
        for name in names:
            if self.limits[name].stop < _ANY_SIZE.stop:
                continue
            sizes = [self.limits[name].start - 1 + size for size in (8, 16, 32)]
            try:
                costs = [cost(self._sized({name: size}, [4]), backward=True) for size in sizes]
            except Exception:
                # The reference takes only some sizes, so assume the cost of attention.
                self.degrees[name] = 2
                continue
            (steps, small), (_, middle), (more_steps, large) = costs
            growth = (large - middle) / max(middle - small, 1)
            self.degrees[name] = 1 if growth < 2.05 else 2 if growth < 4.1 else 3
            if more_steps - steps >= 24:
                self.looped.add(name)

    def _limits(self, name: str, cost: Cost) -> range:
        """The sizes that the reference takes: at least its window, or at most its table."""
        usual = self.own[0].sizes if self.own else dict.fromkeys(self.specs[0].sizes, _ROOMY)
        # Sizes near the example's are costly to try, and seldom needed.
        others = {key: min(size, _ROOMY) for key, size in usual.items()}

        def takes(size: int) -> bool:
            try:
                cost(self._sized({**others, name: size}, [1]))
            except Exception:
                return False
            return True

        own = usual[name]
        if not takes(own):
            others = usual
            if not takes(own):
                return _ANY_SIZE
        least = 1 if takes(1) else 1 + bisect.bisect_left(range(1, own), True, key=takes)
        if least > 1:
            # It may be what an integer input points into, in places that this run did not read.
            highs = (tensor.high for tensor in self.specs[0].tensors if tensor.high is not None)
            least = max([least, *(int(high) + 1 for high in highs if high < own)])
        bounded = bool(self.own) and not takes(max(2 * own, _TYPICAL[0]))
        return range(least, own + 1 if bounded else _ANY_SIZE.stop)

    def _sized(self, sizes: Mapping[str, int], rest: Sequence[int], rank: int = 0) -> CallSpec:
        spec = self.specs[rank]
        filled = dict(zip(_innermost_first(spec), itertools.cycle(rest))) | dict(sizes)
        for name, limits in self.limits.items():
            if (size := filled.get(name, 0)) > 0:
                filled[name] = min(size if size in limits else size + limits.start - 1, limits[-1])
        steps = {name: self.steps.get(name, 1) for name in filled}
        whole = {name: -(-size // steps[name]) * steps[name] for name, size in filled.items()}
        return replace(spec.resized(whole), attributes=self._combinations()[0])

    def _stretched(self, name: str, size: int, rest: Sequence[int]) -> CallSpec:
        """Make one dimension this long, or as near to that as the oracle can afford."""
        others = self._sized({name: 1}, rest).sizes
        work = math.prod(n ** self.degrees.get(key, 1) for key, n in others.items() if key != name)
        fixed = max(
            math.prod(
                n if axis is None else axis.factor for axis, n in zip(s.axes, s.shape, strict=True)
            )
            for s in self.specs[0].tensors
        )
        room = int((_MOST_WORK / (work * max(fixed, 1))) ** (1 / self.degrees.get(name, 1))) | 1
        return self._sized(
            {name: min(size, room, _LONGEST_LOOP if name in self.looped else size)}, rest
        )

    def family(self, dtype: DType) -> CaseSet:
        names = _innermost_first(self.specs[0])
        choices = itertools.cycle(self._combinations())
        usual, few = next(choices), _TYPICAL[2:]

        def stretched(size: int, rest: Sequence[int], plan: ValuePlan) -> list[CallSpec]:
            return [self._stretched(name, size, rest).using(plan) for name in names]

        typical = [self._sized({}, _TYPICAL), *[self._sized({}, few)] * bool(names)]
        edges = [self._stretched(name, size, few) for name in names for size in _EDGES]
        # An empty batch occurs in real use. Empty rows have no agreed meaning.
        if batch := (self.specs[0].tensors[0].axes or (None,))[0]:
            edges.append(self._sized({batch.name: 0}, few))
        degree = sum(self.degrees.get(name, 1) for name in names)
        edges += [self._sized({}, [size]) for size in (1, 3, 8, 32) if size**degree <= 2**15]
        edges += [self._sized({}, few, rank) for rank in range(1, len(self.specs))]
        edges = [replace(spec, attributes=next(choices)) for spec in edges]
        edges += [
            replace(typical[-1], attributes=chosen, plan=ValuePlan(pattern, "normal"))
            for chosen in self._combinations()[1:]
            for pattern in ("normal", "small")
        ]
        own = [replace(spec, attributes=usual) for spec in self.own]
        long = stretched(LONG, [4, 2], ValuePlan(MIXED, "normal", "positive"))[:1]
        long += stretched(MANY, [3, 2], ValuePlan("positive", upstream="positive"))
        return CaseSet(
            plans=_plans(len(self.specs[0].tensors)),
            typical=typical,
            edges=edges,
            long=[*own, *long],
            vast=stretched(VAST, [1], ValuePlan("spiked", "normal")),
            edge_plans=each("normal", "negative", "tied", "varied"),
        )

    def _combinations(self) -> list[dict[str, Any]]:
        """Every combination of attributes if they are few, and otherwise every value."""
        choices = self.attributes
        if math.prod(map(len, choices.values())) <= _MOST_COMBINATIONS:
            return [
                dict(zip(choices, c, strict=True)) for c in itertools.product(*choices.values())
            ]
        usual = {name: values[0] for name, values in choices.items()}
        return [usual] + [
            usual | {n: value} for n, values in choices.items() for value in values[1:]
        ]


def _plans(count: int) -> list[ValuePlan]:
    # Nothing is known of how rows interact, so each pattern gets a case of its own.
    together = each("normal", "sweep", "varied", "tied", "landmarks", "small")
    alone = ("negative", "large", "large positive", "huge", "offset", "zeros, constant, normal")
    return [
        *together,
        *each(*alone, "masked", others="normal"),
        forward("nan", "normal"),
        forward("infinite", "normal"),
        *[forward("normal", "nan")] * (count > 1),
        NON_FINITE_UPSTREAM,
    ]


def _innermost_first(spec: CallSpec) -> list[str]:
    axes = (axis for tensor in spec.tensors for axis in reversed(tensor.axes))
    return list(dict.fromkeys(axis.name for axis in axes if axis))


def attribute_choices(given: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    """A list holds choices. Anything else, a tuple too, is one value."""
    for name, values in given.items():
        if isinstance(values, list) and not values:
            raise UsageError(f'attributes: "{name}" has no value to choose')
    return {
        name: values if isinstance(values, list) else [values] for name, values in given.items()
    }


def describe(inputs: Mapping[str, Any], attributes: Mapping[str, Any]) -> Description:
    if not isinstance(inputs, Mapping) or not inputs:
        raise UsageError('inputs must map each argument to its axes, as in {"x": "batch n"}')
    given = {name: Input(each) if isinstance(each, str) else each for name, each in inputs.items()}
    for name, entry in given.items():
        if not isinstance(entry, Input):
            raise UsageError(f'inputs: "{name}" must be a string or an opvet.Input, not {entry!r}')
    variable = any(_ANY_AXES in each.shape for each in given.values())
    specs = [
        CallSpec(tuple(_tensor_spec(name, each, rank) for name, each in given.items()))
        for rank in ((1, 0, 2, 3) if variable else (0,))
    ]
    for tensor in specs[0].tensors:
        if tensor.index:
            require_known("dimension", tensor.index, list(specs[0].sizes))
    return Description(specs, attribute_choices(attributes))


def _tensor_spec(name: str, each: Input, leading_axes: int) -> TensorSpec:
    leading = " ".join(f"_{number}" for number in range(leading_axes))
    words = (
        re.sub(r"\s*\*\s*", "*", each.shape).replace(",", " ").replace(_ANY_AXES, f" {leading} ")
    )
    shape, axes = [], list[Axis | None]()
    for word in words.split():
        match = re.fullmatch(r"(\d+)|(?:([1-9]\d*)\*)?([^\W\d]\w*)", word)
        if not match:
            raise UsageError(
                f'inputs: cannot read the axis "{word}" of {name}',
                'an axis is a name, a number, a multiple such as "2*n", or "..."',
            )
        shape.append(int(match[1] or match[2] or 1))
        axes.append(None if match[1] else Axis(match[3], int(match[2] or 1)))
    if each.low is not None and each.high is not None and each.low > each.high:
        raise UsageError(f"inputs: low is above high for {name}")
    return TensorSpec(
        tuple(shape),
        tuple(axes),
        dtype=as_dtype(each.dtype) if each.dtype is not None else INT64 if each.index else None,
        index=each.index,
        low=each.low,
        high=each.high,
        gradient=each.gradient,
        written=each.written,
    )
