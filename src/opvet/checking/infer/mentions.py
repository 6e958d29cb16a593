"""The numbers and names that a function's own code mentions."""

import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

_DEPTH = 3


def numbers_in(function: Any) -> list[float]:
    """Its constants and defaults, and those of its module's globals and helpers that it uses."""
    numbers = (each for each in _mentioned(function, _DEPTH) if type(each) in (int, float))
    return list(dict.fromkeys(numbers))


def names_in(code: CodeType) -> set[str]:
    inner = (names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _mentioned(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, tuple | CodeType):
        for each in value if isinstance(value, tuple) else value.co_consts:
            yield from _mentioned(each, depth)
    elif not callable(value):
        yield value
    elif depth:
        for each in _parts(value):
            yield from _mentioned(each, depth - 1)


def _parts(function: Any) -> list[Any]:
    if isinstance(function, functools.partial):
        return [function.func, *function.args, *function.keywords.values()]
    owner = getattr(function, "__self__", function)
    if hasattr(owner, "forward"):
        # A module, or the class of an autograd.Function.
        forward = getattr(owner.forward, "__func__", owner.forward)
        state = [] if isinstance(owner, type) else list(vars(owner).values())
        return [forward, *state, *getattr(owner, "_modules", {}).values()]
    if not inspect.isfunction(function):
        return []
    closed = inspect.getclosurevars(function).nonlocals.values()
    used = [function.__globals__.get(name) for name in sorted(names_in(function.__code__))]
    near = [
        e for e in used if not callable(e) or getattr(e, "__module__", "") == function.__module__
    ]
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return [function.__code__, *defaults, *near, *closed]
