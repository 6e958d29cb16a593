"""What a front end supplies: one run of a reference under a given noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opvet.dtypes import Array, DType
from opvet.oracle.core.noise import Noise, Traits


class Part(NamedTuple):
    """One tensor of an answer: a result, or the gradient of an input."""

    backward: bool
    position: int


@dataclass
class Run:
    """The results and gradients of one run, and what each of its passes met."""

    tensors: dict[Part, Array]
    declared: Sequence[DType | None]
    """For each result, the type that the reference gave it."""
    differentiable: Sequence[bool]
    """For each result, whether it has a gradient."""
    forward: Traits = field(default_factory=Traits)
    backward: Traits = field(default_factory=Traits)
    backward_error: Exception | None = None
    """Why the reference has no gradients, which are then NaN."""
    origins: dict[int, Array] = field(default_factory=dict)
    """For each result that comes straight from a `FreeStep`, its elements' serial numbers."""


Upstream = Sequence[Array | None]
"""A gradient for each result that has one."""

Imitator = Callable[[Sequence[Array], Upstream | None, Noise], Run]
"""Runs a reference on these inputs, and backward too if there is an upstream gradient."""
