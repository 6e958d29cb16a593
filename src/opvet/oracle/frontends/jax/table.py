"""The steps of a traced JAX function, and the rules for them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax

from opvet.dtypes import DType, as_dtype
from opvet.oracle.core.ball import Ball

Rule = Callable[..., Ball | Sequence[Ball] | None]
"""Takes a step and its operands. It gives None if it does not cover the step's parameters."""
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[str, Rule] = {}
"""By the name of a primitive, or of a function of JAX's own, such as jax.logaddexp."""
REGISTERED: dict[str, Callable[..., Any]] = {}
"""The users' NumPy functions, by a primitive's name or by the place of a function's definition."""
FREE: set[str] = set()
"""The primitives that compute nothing."""


@dataclass(eq=False)
class Value:
    """An input, a constant, or the result of a step."""

    aval: Any
    constant: Any = None
    step: "Step | None" = None

    @property
    def is_key(self) -> bool:
        """Whether it holds random keys, whose balls have their bits along a further axis."""
        return bool(jax.numpy.issubdtype(self.aval.dtype, jax.dtypes.prng_key))

    @property
    def dtype(self) -> DType:
        return as_dtype("uint32" if self.is_key else self.aval.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.aval.shape)


@dataclass(eq=False)
class Step:
    """One equation of a jaxpr."""

    name: str
    equation: Any
    params: Mapping[str, Any]
    operands: Sequence[Value]
    rule: Rule | None
    results: Sequence[Value] = ()
    bodies: Sequence[Any] = ()
    """The graphs of the functions that it calls."""
    pullbacks: dict[tuple[int, ...], Any] = field(default_factory=dict)
    """By the operands that need a gradient, the graph of JAX's own vector-Jacobian product."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.results[0].shape

    def bind(self, *operands: Any, **changes: Any) -> list[Any]:
        """Apply the primitive in JAX."""
        primitive = self.equation.primitive
        results = primitive.bind(*operands, **primitive.get_bind_params({**self.params, **changes}))
        return list(results) if primitive.multiple_results else [results]


def rule(names: str, free: bool = False) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        FREE.update(names.split() * free)
        return function

    return register
