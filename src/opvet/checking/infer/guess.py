"""From an example to the `inputs=` that a user would have written."""

import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opvet.checking.declare.arguments import Example
from opvet.checking.declare.inputs import Input
from opvet.checking.infer import integers, reals
from opvet.checking.infer.dimensions import Axes, Dimensions, Position
from opvet.checking.infer.probe import Probe
from opvet.dtypes import INT64, Array, DType
from opvet.inputs.specs import CallSpec
from opvet.inputs.structures import Rows, Segments, size_of

_NOT_A_SIZE = re.compile(r"dim\d?|axis\d?")
_NARROWEST_WIDTH = 8
_MOST_PROBED = 8
"""A network has hundreds of tensors. Only so few are each worth runs of the reference."""


@dataclass
class Guesser:
    """Asks the reference what the example leaves open, mostly at small sizes."""

    example: Example
    probe: Probe
    build: Callable[[Mapping[str, Input]], CallSpec]
    """Gives the spec, with the usual attributes."""
    attributes: Mapping[str, Sequence[Any]]
    arguments: int
    """How many tensors the caller passes. The others are a module's state."""
    pinned: Collection[int]
    """Sizes that the kernel holds for itself."""
    constants: Sequence[float]
    """The numbers that the reference or the kernel mentions."""
    operators: Collection[str]
    """Those that the reference calls."""

    def __post_init__(self) -> None:
        example = self.example
        self._values = dict(enumerate(example.values))
        self._fields: list[dict[str, Any]] = [{} for _ in example.values]
        self._totals: dict[int, tuple[str, Position]] = {}
        """By input, the style of its segments and the axis that they cut."""
        self._stand_ins: dict[int, int] = {}
        """For integers of unknown meaning, a value that is valid at any size."""
        shapes = [each.shape for each in example.values]
        taken = {*example.arrangement.numbers, *self.attributes}
        self._dimensions = Dimensions(shapes, self._accepts, taken)

    def guess(self, written: Collection[int]) -> dict[str, Input]:
        for position in self._values:
            self._fields[position] = self._evident(position, position in written)
        self._relate_sequences()
        self._choose_stand_ins()
        self._name_dimensions()
        axes = self._dimensions.axes
        small = (self._spec(axes, sizes) for sizes in self._dimensions.unequal_sizes())
        spec = next(filter(self.probe.accepts, small), self._spec(axes, self._dimensions.sizes))
        for position in list(self._stand_ins):
            self._explain_integers(spec, position)
        self._relate_sequences()
        self._keep_ranges(spec)
        self._stand_ins.clear()
        return self._inputs(axes)

    def _evident(self, position: int, written: bool) -> dict[str, Any]:
        example, values = self.example, self._values[position]
        dtype, fields = example.dtypes[position], dict[str, Any](written=written)
        if dtype is not self.probe.dtype:
            fields["dtype"] = dtype.name
        if dtype.differentiable and not written:
            # Where some of the examples need a gradient, the others are meant to have none.
            is_state = position >= self.arguments
            chosen = is_state or any(example.tracked[: self.arguments])
            fields["gradient"] = example.tracked[position] or not chosen
        if dtype.kind not in "iu":
            passed = position < self.arguments
            return (
                fields
                | reals.evident_meaning(example.names[position], values, dtype, self.operators)
                if passed
                else fields
            )
        others = {p: self._values[p[0]].shape[p[1]] for p in self._positions() if p[0] != position}
        if found := integers.segments_in(example.names[position], values, set(others.values())):
            # Of several axes that are as long, the first of the first tensor is the likeliest.
            self._totals[position] = found[0], min(p for p in others if others[p] == found[1])
            return fields | _index_type(dtype)
        return fields | integers.plain_range(values)

    def _positions(self) -> list[Position]:
        return [(i, axis) for i, v in self._values.items() for axis in reversed(range(v.ndim))]

    def _lengths(self, position: int) -> Array | None:
        if position in self._totals:
            style: Any = self._totals[position][0]
            return Segments(style, 0).decode(self._values[position])
        return self._values[position].ravel() if "lengths" in self._fields[position] else None

    def _relate_sequences(self) -> None:
        """Keep keys no shorter than their queries, or just as long, as the example has them."""
        lengths = {i: each for i in self._values if (each := self._lengths(i)) is not None}
        for base, other in itertools.permutations(lengths, 2):
            fields, first, second = self._fields[other], lengths[base], lengths[other]
            taken = {"same_as", "at_least"} & {*fields, *self._fields[base]}
            possible = base in self._totals or other not in self._totals
            if possible and not taken and first.shape == second.shape and (first <= second).all():
                relation = "same_as" if (first == second).all() else "at_least"
                fields[relation] = self.example.names[base]

    def _choose_stand_ins(self) -> None:
        unknown = {
            i: values[values >= 0]
            for i, values in self._values.items()
            if self._fields[i].get("low", -1) >= 0 and not integers.is_data(values)
        }
        # A length of 1 reads something, and is a valid position too. Some must cover their queries.
        self._stand_ins = {i: min(int(values.max()), 1) for i, values in unknown.items()}
        if unknown and not self._accepts({}, {}):
            self._stand_ins |= {
                i: int(v.max()) for i, v in unknown.items() if self._values[i].ndim < 2
            }

    def _name_dimensions(self) -> None:
        shapes = [values.shape for values in self._values.values()]
        passed = {size for shape in shapes[: self.arguments] for size in shape}
        few = len(shapes) - self.arguments <= _MOST_PROBED

        def may_vary(number: int, axis: int) -> bool:
            # A module's window, or its three colours, are no widths.
            size, rank = shapes[number][axis], len(shapes[number])
            width = size >= _NARROWEST_WIDTH or (size in passed and rank < 3)
            return number < self.arguments or (few and width)

        positions = [each for each in self._positions() if may_vary(*each)]
        offsets = [(i, 0) for i, (style, _) in self._totals.items() if style == "offsets"]
        self._dimensions.search(positions, offsets, self._numbers())
        first, *others = self._values.values()
        alike = len(others) == 1 and (first.ndim, first.dtype) == (others[0].ndim, others[0].dtype)
        binary = alike and not any("values" in fields for fields in self._fields)
        own = [each for each in positions if each[0] < self.arguments and each not in offsets]
        self._dimensions.free_ones(own, binary)

    def _numbers(self) -> dict[int, str | None]:
        """The integers among the arguments, each with its name if it is a plain one."""
        lengths = [self._lengths(position) for position in self._totals]
        longest = {int(each.max()) for each in lengths if each is not None}
        single = {name: each[0] for name, each in self.attributes.items() if len(each) == 1}
        found: dict[int, str | None] = dict.fromkeys(self.pinned)
        for each in (*self.example.arrangement.template, *single.values()):
            found |= dict.fromkeys(
                n for n in (each if isinstance(each, tuple | list) else ()) if type(n) is int
            )
        for name, value in (self.example.arrangement.numbers | single).items():
            if type(value) is int and value not in longest and not _NOT_A_SIZE.fullmatch(name):
                found[value] = name if name.isidentifier() and value not in found else None
        return found

    def _inputs(self, axes: Axes) -> dict[str, Input]:
        def word(position: Position) -> str:
            return str(axes.get(position, self._values[position[0]].shape[position[1]]))

        inputs = {}
        for i, values in self._values.items():
            fields = dict(self._fields[i])
            if i in self._totals:
                fields[self._totals[i][0]] = word(self._totals[i][1])
            if i in self._stand_ins:
                fields |= {"low": self._stand_ins[i], "high": self._stand_ins[i], "also": ()}
            shape = " ".join(word((i, axis)) for axis in range(values.ndim))
            inputs[self.example.names[i]] = Input(shape, **fields)
        return inputs

    def _spec(self, axes: Axes, sizes: Mapping[str, int]) -> CallSpec:
        return self.build(self._inputs(axes)).resized(sizes).grown_to_fit()

    def _accepts(self, axes: Axes, sizes: Mapping[str, int]) -> bool:
        spec = self._spec(axes, sizes)
        repeated = (t for t in spec.tensors if t.structure in (Rows("halves"), Rows("pairs")))
        return not any(t.shape[-1] % 2 for t in repeated) and self.probe.accepts(spec)

    def _explain_integers(self, spec: CallSpec, position: int) -> None:
        example, sizes, fields = self.example, self._dimensions.sizes, self._fields[position]
        problem = self.probe.problem(spec)
        tried = integers.IntegerInput(self.probe, problem, position, example.values[position])
        if not (found := tried.meaning(sizes)):
            return
        meaning, extent = found
        del fields["low"], fields["high"], self._stand_ins[position]
        fields |= {meaning: str(extent)} | _index_type(example.dtypes[position])
        if meaning == "index":
            name, size = example.names[position], size_of(extent, sizes)
            fields["distinct"] = tried.distinct(name, extent, size)
            markers = [*fields.get("also", ()), *tried.markers(extent, self._negative_numbers())]
            # An attribute that holds the marker may hold another.
            holders = {each[0]: k for k, each in self.attributes.items() if type(each[0]) is int}
            ignoring = [each for each in holders.values() if re.search("ignore|pad", each)]
            fields["also"] = tuple(
                dict.fromkeys([*(holders.get(n, n) for n in markers), *ignoring])
            )

    def _negative_numbers(self) -> list[int]:
        usual = (each[0] for each in self.attributes.values())
        numbers = (*self.constants, *usual, *self.example.arrangement.numbers.values(), -1)
        return list(dict.fromkeys(n for n in numbers if type(n) is int and n < 0))

    def _keep_ranges(self, spec: CallSpec) -> None:
        """Try each real input in a problem whose values are all like the example's."""
        sizes = {name: min(size, 24) for name, size in self._dimensions.sizes.items()}
        own = self._spec(self._dimensions.axes, sizes)
        spec = own if self.probe.accepts(own) else spec
        problem, rng = self.probe.problem(spec), np.random.default_rng(0)
        plain = [
            i
            for i, v in self._values.items()
            if v.dtype.kind == "f" and v.size and not spec.tensors[i].structure
        ]
        inputs = [
            rng.choice(self._values[i].ravel(), each.shape) if i in plain else each
            for i, each in enumerate(problem.inputs)
        ]
        problem = replace(problem, inputs=list(map(np.asarray, inputs)))
        # A parameter that starts at 1 may still become anything.
        free = [i for i in plain if i >= self.arguments and self.example.tracked[i]]
        for position in (i for i in plain if i not in free):
            name, values = self.example.names[position], self._values[position]
            if position < self.arguments + _MOST_PROBED:
                self._fields[position] |= reals.range_that_matters(
                    self.probe, problem, position, name, values, self.operators
                )
            elif values.min() > 0:
                self._fields[position]["low"] = 0


def _index_type(dtype: DType) -> dict[str, str | None]:
    return {"dtype": None if dtype is INT64 else dtype.name}
