"""A problem is what the right answer depends on, and a case is one way to put it to a kernel."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import Any

import numpy as np

from opvet.checking.cases.layouts import PLAIN, Layout
from opvet.checking.cases.room import NoCase as NoCase
from opvet.checking.cases.room import require_room
from opvet.dtypes import BOOL, Array, DType, Minifloat
from opvet.inputs.axes import Shape
from opvet.inputs.patterns import MEETINGS, generate
from opvet.inputs.specs import CallSpec, TensorSpec, ValuePlan
from opvet.inputs.structures import Positions, Segments

UPSTREAM = -1
"""Stands for the upstream gradient among the positions of the inputs."""
RESULT = -2

LARGE = 1 << 21
"""A problem with more elements in its inputs is always judged in slices."""
_DRAWN_AT_ONCE = 1 << 21


class Scenario(StrEnum):
    """Other calls, or junk in the inputs, which must not change the result."""

    INTERLEAVED = "other calls came before its backward pass and before its result was read"
    REFILLED = "the same tensors held other values in an earlier call"
    AFTER_OTHER_DTYPE = "an earlier call had the same shapes in another dtype"
    SECOND_BACKWARD = "this was the second backward pass through one result"
    POISONED = "the elements that the reference never reads held NaN"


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
    plan: ValuePlan | None = None
    """What its values were drawn by."""
    order: int = 1
    """With 2, the results are the gradients of `second_order.loss`, and so theirs are second
    derivatives."""

    @property
    def elements(self) -> int:
        return sum(values.size for values in self.inputs)

    @property
    def empty(self) -> bool:
        return any(values.size == 0 for values in self.inputs)

    @property
    def has_empty_sequences(self) -> bool:
        structured = (i for i, tensor in enumerate(self.spec.tensors) if tensor.structure)
        return not all(lengths_in(self.spec, self.inputs, i).all() for i in structured)

    @property
    def written(self) -> list[int]:
        """The inputs that the kernel fills, which are judged as further results."""
        tensors = self.spec.tensors if self.order == 1 else ()
        return [position for position, tensor in enumerate(tensors) if tensor.written]

    @property
    def float8_casts(self) -> list[DType]:
        return [each for each in self.spec.attributes.values() if isinstance(each, Minifloat)]

    @property
    def differentiable(self) -> tuple[int, ...]:
        if self.upstream is None:
            return ()
        pairs = enumerate(zip(self.spec.tensors, self.dtypes, strict=True))
        return tuple(i for i, (s, d) in pairs if d.differentiable and s.gradient and not s.written)


@dataclass(frozen=True)
class Abridged:
    """A case that is reported by a title, and is neither varied nor shrunk."""

    title: str
    like: Problem | None = None
    """If the reference cannot answer the case's own problem, one with results of the same shapes.
    The kernel is then only called."""
    note: str = ""
    """What a pass must say of it."""
    tiled: Collection[int] = ()
    """The tensors that are repeated along their first axis, on the device."""
    repeats: int = 1


@dataclass(frozen=True, eq=False)
class Case:
    """One way to put a problem to the kernel."""

    problem: Problem
    layouts: Mapping[int, Layout] = field(default_factory=dict)
    """By input, and UPSTREAM for the upstream gradient. Those left out are contiguous."""
    only: int | None = None
    """The one input whose gradient is asked for, if not all."""
    scenario: Scenario | None = None
    other: Problem | None = None
    """The inputs of the scenario's other calls, or the poisoned ones."""
    config: Mapping[str, Any] = field(default_factory=dict)
    variant: str = ""
    """Which way of running the mode it uses, such as Paddle's composite gradient."""
    measured: bool = False
    """Whether it counts toward the reported accuracy."""
    abridged: Abridged | None = None
    alignment: int | None = None
    sliced: bool = False
    """Whether it is judged in slices, so that its results stay where the kernel left them."""

    @property
    def wanted(self) -> tuple[int, ...]:
        return self.problem.differentiable if self.only is None else (self.only,)

    @property
    def is_ordinary(self) -> bool:
        """Whether a model in everyday use could make this call."""
        problem = self.problem
        if problem.role is Role.GIVEN or self.abridged:
            return True
        odd = self.layouts or self.scenario or problem.empty or problem.has_empty_sequences
        return problem.role is Role.ORDINARY and not odd

    def repeats(self, position: int) -> int:
        return self.abridged.repeats if self.abridged and position in self.abridged.tiled else 1

    def shape(self, position: int) -> Shape:
        """Of an input, as the kernel gets it."""
        shape = self.problem.inputs[position].shape
        return shape and (shape[0] * self.repeats(position), *shape[1:])

    def layout(self, position: int) -> Layout:
        return self.layouts.get(position, PLAIN)


def drawn_again(problem: Problem, spec: CallSpec, plan: ValuePlan, role: Role) -> Problem:
    """A problem in the same types, with other sizes or values."""
    types = zip(spec.tensors, problem.dtypes, strict=True)
    dtype = next((each for tensor, each in types if not tensor.dtype), problem.dtypes[0])
    plan = replace(plan, upstream=problem.upstream and plan.upstream)
    drawn = make_problem(spec, plan, dtype, np.random.default_rng(problem.seed), role)
    return replace(drawn, order=problem.order)


def make_problem(
    spec: CallSpec, plan: ValuePlan, dtype: DType, rng: np.random.Generator, role: Role = Role.HARD
) -> Problem:
    dtypes, sizes = [tensor.dtype or dtype for tensor in spec.tensors], spec.sizes
    require_room_for(spec, dtype)
    if spec.maker:
        made, attributes = spec.maker(sizes, rng)
        shapes = {i: {"shape": v.shape, "axes": (None,) * v.ndim} for i, v in enumerate(made)}
        spec = replace(spec.with_tensors(shapes), attributes={**spec.attributes, **attributes})
        inputs = [each.round(values) for each, values in zip(dtypes, made, strict=True)]
    else:
        inputs = list(_drawn(spec, plan, dtypes, rng))
        _relate(spec, plan, inputs, dtypes, rng)
    if spec.following:
        followed = {name: _followed(spec, inputs, each) for name, each in spec.following.items()}
        spec = replace(spec, attributes={**spec.attributes, **followed})
    return Problem(spec, inputs, dtypes, plan.upstream, int(rng.integers(2**32)), role, plan=plan)


def _drawn(
    spec: CallSpec, plan: ValuePlan, dtypes: Sequence[DType], rng: np.random.Generator
) -> Iterator[Array]:
    # The plan's first pattern is for the first input that holds values, and not positions.
    numbers, sizes = itertools.count(), spec.sizes
    for number, (tensor, dtype) in enumerate(zip(spec.tensors, dtypes, strict=True)):
        positions = tensor.index or isinstance(tensor.structure, Positions | Segments)
        position = 1 if positions or tensor.dtype is BOOL else next(numbers)
        pattern = plan.pattern(number not in plan.targets if plan.targets else position)
        if any(isinstance(each, str) for each in tensor.extras):
            extras = (spec.attributes[e] if isinstance(e, str) else e for e in tensor.extras)
            tensor = replace(tensor, extras=tuple(each for each in extras if each is not None))
        yield draw(pattern, tensor, dtype, rng, position, sizes)


def require_room_for(spec: CallSpec, dtype: DType) -> None:
    """Each input is held as values, in the kernel's buffer, in its guard and as a gradient."""
    types = ((t.shape, t.dtype or dtype) for t in spec.tensors if t.fixed is None)
    size = sum(math.prod(shape) * (d.holder.itemsize + 3 * d.itemsize) for shape, d in types)
    if size > LARGE:
        shapes = ", ".join(str(tensor.shape) for tensor in spec.tensors[:4])
        require_room(size, f"inputs of {shapes}", "give a smaller shape, or use huge=True")


def draw(
    pattern: str,
    tensor: TensorSpec,
    dtype: DType,
    rng: np.random.Generator,
    position: int = 0,
    sizes: Mapping[str, int] = {},
) -> Array:
    """Generate a tensor, a large one in parts: its temporaries would be ten times its size."""
    shape = tensor.shape
    if math.prod(shape) <= _DRAWN_AT_ONCE or (tensor.structure and tensor.fixed is None):
        return generate(pattern, tensor, dtype, rng, position, sizes)
    if tensor.fixed is not None:
        return _rounded(tensor.fixed, dtype)
    rows = {axis % len(shape) for axis in tensor.along}
    axis = min(range(len(shape)), key=lambda axis: (shape[axis] == 1, axis in rows))
    step, out = (
        max(shape[axis] * _DRAWN_AT_ONCE // math.prod(shape), 1),
        np.empty(shape, dtype.holder),
    )
    for start in range(0, shape[axis], step):
        # Rows take their patterns in turn, so each part begins where the last one stopped.
        names = pattern.split(", ")
        turn = (
            start
            * math.prod(n for a, n in enumerate(shape) if a > axis and a not in rows)
            % len(names)
        )
        part = out[(slice(None),) * axis + (slice(start, start + step),)]
        turned = ", ".join(names[turn:] + names[:turn])
        part[...] = draw(turned, replace(tensor, shape=part.shape), dtype, rng, position, sizes)
    return out


def _rounded(values: Array, dtype: DType) -> Array:
    """An example in its own type is not copied."""
    parts = np.array_split(values.reshape(-1), values.size // (1 << 16))
    if values.dtype == dtype.holder and (
        not dtype.packed
        or all(
            (dtype.decode(dtype.encode(p)).view(np.uint32) == p.view(np.uint32)).all()
            for p in parts
        )
    ):
        return values
    out = np.empty(values.shape, dtype.holder)
    for target, part in zip(np.array_split(out.reshape(-1), len(parts)), parts, strict=True):
        target[...] = dtype.round(part)
    return out


def _relate(
    spec: CallSpec,
    plan: ValuePlan,
    inputs: list[Array],
    dtypes: Sequence[DType],
    rng: np.random.Generator,
) -> None:
    """Change the inputs whose values depend on another's."""
    for position, tensor in enumerate(spec.tensors):
        own = tensor.structure
        if isinstance(own, Segments) and own.base is not None and tensor.fixed is None:
            base = lengths_in(spec, inputs, own.base)
            inputs[position] = own.above(inputs[position], base, rng)
    if plan.meeting and (first := inputs[plan.targets[0]]).size:
        # Single elements, and one whole slice of the first axis.
        where = np.asarray(rng.random(first.shape) < 0.2)
        where[rng.integers(len(first)) if first.ndim else ...] = True
        for number, position in enumerate(plan.targets):
            met = np.where(where, MEETINGS[plan.meeting](first, number), inputs[position])
            inputs[position] = dtypes[position].round(met)


def lengths_in(spec: CallSpec, inputs: Sequence[Array], position: int) -> Array:
    """The lengths of the sequences that an input describes, if it does."""
    structure = spec.tensors[position].structure
    return structure.decode(inputs[position]) if isinstance(structure, Segments) else np.ones(0)


def _followed(spec: CallSpec, inputs: Sequence[Array], what: str | int) -> int:
    if isinstance(what, str):
        return spec.sizes[what]
    return int(lengths_in(spec, inputs, what).max(initial=0))
