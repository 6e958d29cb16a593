"""Which of a file's tests must run in one process, since they share a class, fixture or state."""

from __future__ import annotations

import os
import re
import sys
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType

from . import state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

_ORDERING_MARKS = {"dependency", "depends", "order", "run", "incremental", "xdist_group"}
_CONTAINERS = (dict, list, set)
_GENERATOR = 0x20
_FILE = re.compile(r"[\w./-]*\w\.[a-z]\w{0,10}")
_WRITES = {
    "w",
    "wb",
    "a",
    "ab",
    "w+",
    "write",
    "write_text",
    "write_bytes",
    "touch",
    "save",
    "dump",
}
_TEMPORARY = {"tmp_path", "tmpdir", "tempfile", "TemporaryDirectory", "mkdtemp"}


def of_items(items: Sequence[Any]) -> list[set[object]]:
    """Give each of pytest's items its bonds."""
    bonds = _through_state([(getattr(i, "function", None), *_own_fixtures(i)) for i in items])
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
    bonds = _through_state([(getattr(type(t), t._testMethodName, None),) for t in tests])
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


def _own_fixtures(item: Any) -> tuple[Any, ...]:
    info = getattr(item, "_fixtureinfo", None)
    definitions, named = getattr(info, "name2fixturedefs", {}), getattr(info, "argnames", ())
    functions = (definitions[name][-1].func for name in named if name in definitions)
    return tuple(f for f in state.functions_in(functions) if _is_projects(f))


def _is_projects(function: FunctionType) -> bool:
    path = function.__code__.co_filename
    return "-packages/" not in path and not path.startswith(("<", os.path.dirname(os.__file__)))


def _through_state(tests: Sequence[tuple[Any, ...]]) -> list[set[object]]:
    """Bind the tests that use what one of them alters. Each is a function and its fixtures."""
    uses = {test: _Uses(*test) for test in set(tests)}
    altered = set().union(*(each.altered for each in uses.values()))
    bonds = [uses[test].mentioned & altered for test in tests]
    changers: dict[object, list[int]] = {}
    for index, test in enumerate(tests):
        # A test that makes the same change itself, as by a common set_seed(), needs no other.
        for change in changers.keys() - uses[test].lasting:
            for position in (index, *changers[change]):
                bonds[position].add("process")
            changers[change].clear()
        for change in uses[test].lasting:
            changers.setdefault(change, []).append(index)
    return bonds


class _Uses:
    """The variables and files that a test mentions or alters, with the code that it names."""

    def __init__(self, test: Any, *fixtures: Any) -> None:
        self.mentioned: set[object] = set()
        self.altered: set[object] = set()
        self.lasting: set[CodeType] = set()
        """The code that leaves a change, as to `os.environ`, which any later test may see."""
        while hasattr(test, "__wrapped__"):
            test = test.__wrapped__
        self._home = getattr(test, "__globals__", None)
        if self._home is None:
            return
        self._words: set[str] = set()
        self._files: set[str] = set()
        self._read: set[CodeType] = set()
        self._follow(test.__code__, self._home)
        alters_argument = any(t[0] == state.ARGUMENT for t in state.targets(test.__code__))
        for fixture in fixtures:
            code, scope = fixture.__code__, fixture.__globals__
            # One that yields is taken to put back what it changes.
            self._follow(code, scope, undone=bool(code.co_flags & _GENERATOR))
            if alters_argument:  # The fixture may have handed it a global.
                held = (name for name in code.co_names if type(scope.get(name)) in _CONTAINERS)
                self.altered.update(id(scope[name]) for name in held)
        if self._words.isdisjoint(_TEMPORARY):
            self.mentioned |= self._files
            self.altered |= set() if self._words.isdisjoint(_WRITES) else self._files

    def _follow(self, code: CodeType, scope: dict[str, Any], undone: bool = False) -> None:
        if code in self._read:
            return
        self._read.add(code)
        values = [scope[name] for name in code.co_names if name in scope]
        self.mentioned.update((id(scope), name) for name in code.co_names)
        self.mentioned.update(map(id, values))
        for kind, name, attribute in state.targets(code):
            if kind != state.OUTER:
                continue
            if type(scope.get(name)) is ModuleType or (attribute and name not in scope):
                # torch.add and np.append alter nothing.
                if attribute and not undone and name not in code.co_freevars:
                    self.lasting.add(code)
            else:
                self.altered.add((id(scope), name))
                if type(scope.get(name)) in _CONTAINERS:  # It may have other names elsewhere.
                    self.altered.add(id(scope[name]))
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._follow(inner, scope, undone)
        if scope is self._home:  # Deeper in, most of what is altered is a harmless cache.
            self._follow_names(code, values, undone)

    def _follow_names(self, code: CodeType, values: list[Any], undone: bool) -> None:
        texts = [str(v) for v in (*code.co_consts, *values) if issubclass(type(v), (str, PurePath))]
        self._files.update(os.path.basename(text) for text in texts if _FILE.fullmatch(text))
        self._words.update(code.co_names, code.co_varnames, texts)
        if not undone and "os" in code.co_names and "chdir" in code.co_names:
            self.lasting.add(code)
        for value in values:
            methods = list(filter(_is_projects, state.functions_of(value, code.co_names)))
            for function in filter(_is_projects, (*state.functions_in([value]), *methods)):
                self._follow(function.__code__, function.__globals__, undone)
            written = (name for each in methods for name in state.written(each.__code__))
            if not issubclass(type(value), (type, ModuleType)) and any(
                n[0] == "." for n in written
            ):
                self.altered.add(id(value))
