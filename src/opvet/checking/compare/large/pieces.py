"""Cutting a problem into smaller ones, whose answers are pieces of its own or add up to it."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from opvet.checking.cases.boxes import Box, view
from opvet.checking.cases.case import Problem
from opvet.dtypes import Array
from opvet.inputs.axes import Shape
from opvet.oracle.sampled import Part


class Counted(NamedTuple):
    """A mean is over the elements of this input that are not the marker, such as -100."""

    position: int
    marker: float


@dataclass(eq=False)
class Cut:
    """One axis of a call. An input counts as its gradient's `Part`, and an upstream gradient as its
    result's."""

    length: int
    axes: dict[Part, tuple[int, int]]
    """For each tensor that has the axis, which of its own it is, and its elements to one step."""
    apart: set[Part] = field(default_factory=set)
    """The tensors of which a piece's answer is a piece."""
    summed: set[Part] = field(default_factory=set)
    """Those to which the pieces' answers add up."""
    means: dict[int, Counted | None] = field(default_factory=dict)
    """The results that are means, so that each piece counts by its share."""
    least: int = 1
    """The shortest piece. A reference may squeeze an axis of one away."""
    grows: Array | float = 1.0
    """For each of the reference's steps, 1 if its size goes with the piece's length, or else 0."""

    def serves(self, part: Part) -> bool:
        return part in self.apart or part in self.summed

    def crosses(self, other: "Cut") -> bool:
        """Whether both can be made at once."""
        shared = self.axes.keys() & other.axes.keys()
        return all(self.axes[part][0] != other.axes[part][0] for part in shared)

    def spans(self, step: int) -> list[range]:
        """Cover the axis with pieces of about this length."""
        step = max(step, self.least)
        starts = range(0, max(self.length - self.least, 0) + 1, step)
        return list(map(range, starts, [*starts[1:], self.length]))


Spans = Mapping[Cut, range]


@dataclass
class Whole:
    """A problem, with the upstream gradient as values."""

    problem: Problem
    shapes: dict[Part, Shape]
    """Of every input and result. A first axis that is longer than its array repeats that."""
    _totals: dict[Counted, int] = field(default_factory=dict)

    def box(self, part: Part, spans: Spans) -> Box:
        box = [slice(0, size) for size in self.shapes[part]]
        for cut, span in spans.items():
            if part in cut.axes:
                axis, unit = cut.axes[part]
                box[axis] = slice(span.start * unit, span.stop * unit)
        return tuple(box)

    def _taken(self, values: Array, part: Part, spans: Spans) -> Array:
        box = self.box(part, spans)
        if box and box[0].stop > len(values):
            return values.take(np.arange(box[0].start, box[0].stop) % len(values), 0)[:, *box[1:]]
        return view(values, box)

    def share(self, result: int, spans: Spans) -> float:
        """The weight of a piece's result in the whole one."""
        means = {cut: cut.means[result] for cut in spans if result in cut.means}
        share = math.prod(len(spans[cut]) / cut.length for cut in means if means[cut] is None)
        for counted in set(filter(None, means.values())):
            values, part = self.problem.inputs[counted.position], Part(True, counted.position)
            if counted not in self._totals:
                self._totals[counted] = int((self._taken(values, part, {}) != counted.marker).sum())
            own = {cut: spans[cut] for cut in means if means[cut] == counted}
            count = np.count_nonzero(self._taken(values, part, own) != counted.marker)
            share *= count / max(self._totals[counted], 1)
        return share

    def piece(self, spans: Spans, wanted: Collection[Part] = ()) -> Problem:
        """The smaller problem, which asks only for the gradients that are `wanted`."""
        problem = self.problem
        inputs = [self._taken(v, Part(True, i), spans) for i, v in enumerate(problem.inputs)]
        gradients = {part.position for part in wanted if part.backward}
        upstream = None
        if gradients and problem.given_upstream:
            upstream = [
                None
                if values is None
                else np.asarray(self._taken(values, Part(False, i), spans) * self.share(i, spans))
                for i, values in enumerate(problem.given_upstream)
            ]
        return with_inputs(problem, inputs, gradients, upstream)

    def weighted(self, part: Part, values: Array, spans: Spans) -> Array:
        """What a piece's own answer gives to the whole one."""
        means = {result for cut in spans for result in cut.means}
        if not (part.backward or part.position in means):
            return values
        if part.backward:
            # The mean over nothing is NaN, and so may its gradients be.
            empty = any(not self.share(result, spans) for result in means)
            return np.nan_to_num(values) if empty else values
        share = self.share(part.position, spans)
        return np.asarray(values * share) if share else np.zeros_like(values)


def with_inputs(
    problem: Problem,
    inputs: Iterable[Array],
    gradients: Collection[int] = (),
    upstream: list[Array | None] | None = None,
) -> Problem:
    inputs = list(inputs)
    changes = {
        i: {"shape": v.shape, "fixed": None, "gradient": i in gradients}
        for i, v in enumerate(inputs)
    }
    return replace(
        problem,
        spec=problem.spec.with_tensors(changes),
        inputs=inputs,
        upstream=problem.upstream if gradients else None,
        given_upstream=upstream,
    )


def whole_of(problem: Problem, results: Iterable[Shape]) -> Whole:
    shapes = {Part(True, i): values.shape for i, values in enumerate(problem.inputs)}
    return Whole(problem, shapes | {Part(False, i): shape for i, shape in enumerate(results)})
