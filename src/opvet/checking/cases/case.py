"""A problem is what the right answer depends on, and a case is one way to put it to a kernel."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any

import numpy as np

from opvet.checking.cases.layouts import PLAIN
from opvet.dtypes import BOOL, Array, DType, Float8
from opvet.inputs.patterns import generate
from opvet.inputs.specs import CallSpec, Shape, ValuePlan
from opvet.oracle.sampled import Part

UPSTREAM = -1
"""Stands for the upstream gradient among the positions of the inputs."""

Cut = Sequence[Any]
"""Indices that are applied to a tensor in turn."""


class NoCase(Exception):
    """A case source cannot make what the user asked for, so the cell may not pass."""


class Scenario(StrEnum):
    """Calls around the judged one, which must not change its result."""

    INTERLEAVED = "other calls came before its backward pass and before its result was read"
    REFILLED = "the same tensors held other values in an earlier call"
    AFTER_OTHER_DTYPE = "an earlier call had the same shapes in another dtype"
    SECOND_BACKWARD = "this was the second backward pass through one result"


class Role(Enum):
    """What a problem's values stand for."""

    HARD = auto()
    """Extreme ones, on which the reference itself may lose its answer to rounding."""
    ORDINARY = auto()
    GIVEN = auto()
    """The user's own."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Inputs and attributes: all that the right answer depends on."""

    spec: CallSpec
    inputs: Sequence[Array]
    dtypes: Sequence[DType]
    upstream: str | None
    """The pattern of the upstream gradient, if the backward pass is judged."""
    seed: int
    role: Role = Role.HARD
    given_upstream: Sequence[Array | None] | None = None
    """By output, values to use in place of that pattern."""

    @property
    def elements(self) -> int:
        return sum(values.size for values in self.inputs)

    @property
    def empty(self) -> bool:
        return any(values.size == 0 for values in self.inputs)

    @property
    def written(self) -> list[int]:
        """The inputs that the kernel fills, which are judged as further results."""
        return [position for position, tensor in enumerate(self.spec.tensors) if tensor.written]

    @property
    def float8_casts(self) -> list[DType]:
        return [each for each in self.spec.attributes.values() if isinstance(each, Float8)]

    @property
    def differentiable(self) -> tuple[int, ...]:
        if self.upstream is None:
            return ()
        pairs = enumerate(zip(self.spec.tensors, self.dtypes, strict=True))
        return tuple(i for i, (s, d) in pairs if d.differentiable and s.gradient and not s.written)


@dataclass(frozen=True)
class Excerpt:
    """Pieces of a large case's tensors that are the whole answer to a smaller problem."""

    where: str
    problem: Problem
    cuts: Mapping[Part, Cut]


@dataclass(frozen=True)
class Abridged:
    """How to judge a case whose own problem the reference cannot answer."""

    title: str
    like: Problem
    """A problem with as many results, of the same types."""
    shapes: Sequence[Shape] = ()
    """Of the results, if they differ from that problem's."""
    excerpts: Sequence[Excerpt] = ()
    note: str = ""
    """What a pass must say of it."""
    tiled: Collection[int] = ()
    """The tensors that are repeated along their first axis, on the device."""
    repeats: int = 1


@dataclass(frozen=True, eq=False)
class Case:
    """One way to put a problem to the kernel."""

    problem: Problem
    layouts: Mapping[int, str] = field(default_factory=dict)
    """By input, and UPSTREAM for the upstream gradient. Those left out are contiguous."""
    only: int | None = None
    """The one input whose gradient is asked for, if not all."""
    scenario: Scenario | None = None
    other: Problem | None = None
    """The inputs of the scenario's other calls."""
    config: Mapping[str, Any] = field(default_factory=dict)
    variant: str = ""
    """Which way of running the mode it uses, such as Paddle's composite gradient."""
    measured: bool = False
    """Whether it counts toward the reported accuracy."""
    abridged: Abridged | None = None

    @property
    def wanted(self) -> tuple[int, ...]:
        return self.problem.differentiable if self.only is None else (self.only,)

    def repeats(self, position: int) -> int:
        return self.abridged.repeats if self.abridged and position in self.abridged.tiled else 1

    def shape(self, position: int) -> Shape:
        """Of an input, as the kernel gets it."""
        shape = self.problem.inputs[position].shape
        return shape and (shape[0] * self.repeats(position), *shape[1:])

    def layout(self, position: int) -> str:
        return self.layouts.get(position, PLAIN)


def make_problem(
    spec: CallSpec, plan: ValuePlan, dtype: DType, rng: np.random.Generator
) -> Problem:
    dtypes = [tensor.dtype or dtype for tensor in spec.tensors]
    inputs = []
    # The value plan's first pattern is for the first input that holds values, and not positions.
    numbers = itertools.count()
    for tensor, slot_dtype in zip(spec.tensors, dtypes, strict=True):
        position = 1 if tensor.index or tensor.dtype is BOOL else next(numbers)
        size = spec.sizes[tensor.index] if tensor.index else None
        inputs.append(generate(plan.pattern(position), tensor, slot_dtype, rng, position, size))
    return Problem(spec, inputs, dtypes, plan.upstream, int(rng.integers(2**32)))
