"""A recorded reference, and its evaluation on balls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.oracle.core.arithmetic import Arithmetic
from opvet.oracle.core.ball import Ball
from opvet.oracle.evaluation import as_outputs
from opvet.oracle.frontends.aten.arguments import each_of
from opvet.oracle.frontends.aten.memory import Memory, Place
from opvet.oracle.frontends.aten.table import REGISTERED
from opvet.oracle.frontends.numpy.traced import Traced, ball_of
from opvet.oracle.frontends.typed import returned_as, stored_as
from opvet.oracle.rules.basic import cast
from opvet.oracle.rules.movement import broadcast, reshape


@dataclass
class Step:
    """One call of a primitive."""

    rule: Callable[..., Any]
    arguments: Any
    """The positional and the keyword arguments, with a Place for each tensor."""
    results: Sequence[Place | None]
    promotes: DType | None = None
    """The type that integer operands are converted to first."""


@dataclass
class Graph:
    """The primitives of one call, in order. It is a `Program`, and holds no state between calls."""

    inputs: list[Place] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Place] = field(default_factory=list)

    @property
    def has_rules_of_the_user(self) -> bool:
        return any(step.rule in REGISTERED for step in self.steps)

    def __call__(self, inputs: Sequence[Ball]) -> list[Ball]:
        memory, arithmetic = Memory(), inputs[0].arithmetic
        for place, ball in zip(self.inputs, inputs, strict=True):
            memory.write(place, ball)
        for step in self.steps:

            def read(place: Place, promoted: DType | None = step.promotes) -> Traced:
                ball = memory.read(place)
                return Traced(
                    cast(ball, promoted) if promoted and place.dtype.kind in "iu" else ball
                )

            arguments, options = each_of(Place, read, step.arguments)
            results = step.rule(*arguments, **options)
            several = results if isinstance(results, tuple | list) else as_outputs(results)
            for result_place, result in zip(step.results, several, strict=False):
                if result_place:
                    memory.write(
                        result_place, _stored(result, result_place, arithmetic, any(step.arguments))
                    )
        return [returned_as(memory.read(place), place.dtype) for place in self.outputs]


def _stored(result: Any, place: Place, arithmetic: Arithmetic, computed: bool) -> Ball:
    """Give a rule's result the shape and the type that PyTorch gave its own."""
    ball = result(arithmetic) if callable(result) else ball_of(result, arithmetic)
    shape, dtype = place.geometry.shape, place.dtype
    # A scalar stands for a full tensor, and a 0-d tensor may have been given an axis.
    ball = reshape(ball, shape) if ball.value.size == np.prod(shape) else broadcast(ball, shape)
    return stored_as(ball, dtype, computed)
