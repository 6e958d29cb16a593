"""A function as the example: it makes a whole problem from a generator and sizes."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opvet import backends
from opvet.checking.declare.arguments import Example, take_apart
from opvet.dtypes import Array
from opvet.errors import UsageError


def is_maker(example: Any) -> bool:
    return inspect.isroutine(example) or isinstance(example, functools.partial)


@dataclass
class ExampleMaker:
    function: Callable[..., Any]
    reference: Any
    """It gives the arguments their names."""
    frameworks: Sequence[str]
    """Those whose own generators the function may draw from, which must then repeat too."""
    state: Sequence[Array] = ()
    """A module's values, which follow the arguments."""

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The function's defaults."""
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        sizes = {each.name: each.default for each in parameters if type(each.default) is int}
        if not sizes or any(each.default is each.empty for each in parameters):
            raise UsageError(
                "a function as the example takes a random generator, and then sizes with defaults",
                "as in lambda rng, batch=4, n=64: (torch.randn(batch, n), ...)",
            )
        return sizes

    def example(self, sizes: Mapping[str, int], rng: np.random.Generator) -> Example:
        seed = int(rng.integers(2**31))
        with ExitStack() as stack:
            for name in self.frameworks:
                stack.enter_context(backends.load(name).checking("cpu", seed))
            return take_apart(self.function(rng, **sizes), "example", self.reference)

    def __call__(
        self, sizes: Mapping[str, int], rng: np.random.Generator
    ) -> tuple[list[Array], dict[str, Any]]:
        made = self.example(sizes, rng)
        return [*made.values, *self.state], made.arrangement.numbers
