"""Which of a file's tests must run in one process, since they share a class, fixture or state."""

from __future__ import annotations

import sys
from types import CodeType, FunctionType, ModuleType

from . import state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

_ORDERING_MARKS = {"dependency", "depends", "order", "run", "incremental", "xdist_group"}


def of_items(items: Sequence[Any]) -> list[set[object]]:
    """Give each of pytest's items its bonds."""
    bonds = _through_globals([getattr(item, "function", None) for item in items])
    for item, own in zip(items, bonds):  # noqa: B905
        own.update(_ORDERING_MARKS.intersection(mark.name for mark in item.iter_markers()))
        if getattr(item, "cls", None):
            own.add(item.nodeid.split("::")[1])
        definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        for name, overrides in definitions.items():
            if _is_shared(overrides[-1], item):
                own.add(("fixture", name))
    return bonds


def of_unittests(tests: Sequence[Any]) -> list[set[object]]:
    bonds = _through_globals([getattr(type(t), t._testMethodName, None) for t in tests])
    for test, own in zip(tests, bonds):  # noqa: B905
        module = sys.modules.get(type(test).__module__)
        own.add(type(test))
        if hasattr(module, "setUpModule") or hasattr(module, "tearDownModule"):
            own.add(module)
    return bonds


def units(bonds: Sequence[Iterable[object]]) -> list[list[int]]:
    """Group the positions that have a bond in common."""
    above = list(range(len(bonds)))

    def leader(index: int) -> int:
        while above[index] != index:
            above[index] = above[above[index]]
            index = above[index]
        return index

    first: dict[object, int] = {}
    for index, own in enumerate(bonds):
        for bond in own:
            above[leader(index)] = leader(first.setdefault(bond, index))
    groups: dict[int, list[int]] = {}
    for index in range(len(bonds)):
        groups.setdefault(leader(index), []).append(index)
    return list(groups.values())


def _is_shared(fixture: Any, item: Any) -> bool:
    if fixture.scope != "session":
        return bool(fixture.scope != "function")
    # Every file's process has its own session, so a plugin's fixtures and those that are
    # applied to all tests cannot count on being made once.
    home = getattr(getattr(fixture.func, "__code__", None), "co_filename", "")
    if home == getattr(item.module, "__file__", None):
        return True
    return "-packages/" not in home and fixture.argname in item._fixtureinfo.argnames


def _through_globals(functions: Sequence[Any]) -> list[set[object]]:
    """Bind the tests that use a variable of their module which one of them alters."""
    uses = {function: _uses(function) for function in set(functions)}
    altered = {name for _, written in uses.values() for name in written}
    return [{("global", name) for name in uses[function][0] & altered} for function in functions]


def _uses(function: Any) -> tuple[set[str], set[str]]:
    """Name the globals that a test and its file's helpers mention, and those that they alter."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    scope = getattr(function, "__globals__", {})
    codes = [function.__code__] if scope else []
    mentioned: set[str] = set()
    written: set[str] = set()
    for code in codes:
        for name in set(code.co_names) - mentioned:
            helper = scope.get(name)
            if isinstance(helper, FunctionType) and helper.__globals__ is scope:
                codes.append(helper.__code__)
        codes += (inner for inner in code.co_consts if isinstance(inner, CodeType))
        mentioned.update(code.co_names)
        written |= state.written(code)
    # torch.add and np.append alter nothing.
    return mentioned, {name for name in written if not isinstance(scope.get(name), ModuleType)}
