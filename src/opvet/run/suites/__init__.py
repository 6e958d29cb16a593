"""Suite formats, and which of them a path is."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opvet.devices.cards import Machine
from opvet.errors import UsageError
from opvet.run.guest.cases import clean
from opvet.run.model import Test
from opvet.run.settings import Settings


class Loaded(NamedTuple):
    tests: list[Test]
    empty: list[str]
    """The paths that are known to hold no test."""


def load(
    paths: Sequence[str], settings: Settings, machine: Machine, names: str | None = None
) -> Loaded:
    """List the tests, each under an id of its own. Some that do not match `names` may be absent."""
    if not all(paths):  # Python would take it for the current folder.
        raise UsageError("a PATH is empty", "is a shell variable not set?")
    tests: list[Test] = []
    empty = []
    for given in {os.path.abspath(path): path for path in paths}.values():
        found = _load(given, settings, machine, names)
        if not names and all(test.auxiliary for test in found):
            empty.append(given)
        for test in found:
            test.name = test.id = clean(test.id)
            test.source = test.source or given
            tests.append(test)
    if any(test.has_cases for test in tests):
        from opvet.run.suites import python

        tests = python.merged(tests)
    taken = {test.id for test in tests}
    seen: Counter[str] = Counter()
    for test in tests:
        seen[test.name] += 1
        if seen[test.name] > 1:
            while f"{test.name}#{seen[test.name]}" in taken:
                seen[test.name] += 1
            test.id = f"{test.name}#{seen[test.name]}"
    return Loaded(tests, empty)


def _load(given: str, settings: Settings, machine: Machine, names: str | None) -> Sequence[Test]:
    # Each format is imported when it is met, since starting up is much of a short run.
    file, _, inner = given.partition(".py::")
    path = Path(f"{file}.py" if inner else given)
    if not os.path.exists(path):
        raise UsageError(f"{path}: no such file or folder")
    if path.name == "CTestTestfile.cmake":
        path = path.parent
    if (path / "CTestTestfile.cmake").is_file():
        from opvet.run.suites import ctest

        return ctest.load(path, settings, machine, names)
    if (path / "CMakeCache.txt").is_file():
        raise UsageError(f"{path}: this build has no tests", "configure it with enable_testing()")
    if path.is_dir() or path.suffix == ".py":
        from opvet.run.suites import python

        return python.load(path, inner, settings)
    from opvet.run.suites import commands, gtest

    if path.suffix.lower() == ".sh":
        return commands.load(path)
    if os.access(path, os.X_OK):
        return gtest.load(path)
    raise UsageError(
        f"{path}: not a suite",
        "name a CTest build folder, Python tests, a GoogleTest executable or a command list",
    )
