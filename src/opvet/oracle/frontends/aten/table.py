"""The rules for PyTorch's primitives. Each is a NumPy function of the primitive's arguments."""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
"""By qualified name, such as aten::add, or with an overload, such as aten::max.dim."""
REGISTERED: set[Callable[..., Any]] = set()
"""The rules that users gave."""


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({n if "::" in n else f"aten::{n}": function for n in names.split()})
        return function

    return register
