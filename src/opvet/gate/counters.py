"""Coverage data of one gate: counters start at zero, and older data is refused."""

import os
import re
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path

from opvet import files, git
from opvet.cover.source.file import language
from opvet.devices.cards import Changes
from opvet.errors import UsageError
from opvet.git import diff
from opvet.run.suites import pytest_config

_TRACEFILES = (".info", ".lcov", ".info.gz")

# os._exit ends the children of multiprocessing, and SIGTERM those of its pools.
_SETTINGS = """\
[run]
parallel = true
branch = true
patch = _exit
sigterm = true
disable_warnings = no-data-collected, already-imported
include =
{}
"""


def cmake_folders(suites: Iterable[str]) -> list[Path]:
    """Find the build folder that each CTest folder or executable belongs to."""
    found = []
    for path in (Path(suite).absolute() for suite in suites if not suite.endswith(".py")):
        if path.is_file() or (path / "CTestTestfile.cmake").is_file():
            found += [up for up in (path, *path.parents) if (up / "CMakeCache.txt").is_file()][:1]
    return list(dict.fromkeys(found))


def without_pytest_cov(suites: Sequence[str], arguments: Sequence[str], inherited: str) -> Changes:
    """Turn pytest-cov off where it is on: each of its sessions erases the others' data."""
    found = [pytest_config.find(Path(suite).absolute()) for suite in suites]
    options = [inherited, arguments, *(each[1].get("addopts") for each in found if each)]
    # Where the plugin is not installed, pytest would refuse the option.
    return {"PYTEST_ADDOPTS": f"{inherited} --no-cov"} if "--cov" in str(options) else {}


class Counters:
    """Owns the places where the run stage leaves coverage data, from `reset` to `data`."""

    def __init__(self, suites: Sequence[str], named: Sequence[Path], python: Path) -> None:
        """`named` are the places that the settings add. `python` is an unused folder."""
        self._named, self._python = named, python
        usual = cmake_folders(suites)
        for suite in map(Path, suites):
            if (suite / "CTestTestfile.cmake").is_file() and not cmake_folders([str(suite)]):
                usual.append(suite.absolute())
        self._builds = [folder for folder in usual if any(folder.rglob("*.gcno"))]
        self._stamps: dict[Path, tuple[int, int] | None] = {}

    def reset(self) -> None:
        """Delete the counters of earlier runs, to which gcov would add this one's."""
        for place in (*self._builds, *self._named):
            if not place.is_dir():
                self._stamps[place] = _stamp(place)
            for folder, _, names in os.walk(place):
                for path in (Path(folder, name) for name in names):
                    if path.suffix == ".gcda" or _is_database(path):
                        try:
                            path.unlink()
                        except OSError as error:
                            cause = f"cannot delete stale counters: {error.strerror}"
                            raise UsageError(f"{path}: {cause}") from error
                    elif place in self._named and path.name.endswith(_TRACEFILES):
                        self._stamps[path] = _stamp(path)

    def measure_python(self, root: Path, base: str) -> Changes:
        """Return the variables that make every Python process measure the changed files.

        Tracing only those leaves the frameworks at full speed. With none, nothing is traced.
        """
        changes = diff.parse(git.diff_since(root, git.merge_base(root, base)), "git diff")
        paths = [root / one.path for one in changes if not one.deleted]
        paths = [path for path in paths if language(path.name) == "python"]
        patterns = sorted({pattern for path in paths for pattern in _patterns(path)})
        if not patterns:
            return {}
        settings = self._python / "coveragerc"
        files.write(settings, _SETTINGS.format("\n".join(f"    {each}" for each in patterns)))
        return {
            "COVERAGE_PROCESS_START": str(settings),
            "COVERAGE_PROCESS_CONFIG": None,
            "COVERAGE_FILE": str(self._python / ".coverage"),
        }

    def data(self) -> list[Path]:
        """List what the tests left, for `opvet cover gate`."""
        for path, before in self._stamps.items():
            shadowed = path not in self._named and any(path.parent.rglob("*.gcno"))
            if before == _stamp(path) and not shadowed:
                raise UsageError(
                    f"{path}: the tests did not write this coverage data",
                    "give data from elsewhere with --coverage",
                )
        # A killed process may leave a partial file. Reading one removes its journal.
        for path in sorted(self._python.glob(".coverage*")):
            if path.name.endswith("-journal") or not _is_whole(path):
                path.unlink(missing_ok=True)
        if not any(self._python.glob(".coverage*")):
            import coverage

            # To have measured nothing is a result too: a change to the docs passes, and code fails.
            self._python.mkdir(parents=True, exist_ok=True)
            empty = coverage.CoverageData(str(self._python / ".coverage"))
            empty.add_lines({})
            empty.write()
        return [*self._builds, *self._named, self._python]


def _stamp(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_ctime_ns


def _is_database(path: Path) -> bool:
    """Tell coverage.py's data from a namesake, such as its settings in .coverage.toml."""
    if not f"{path.name}.".startswith(".coverage."):
        return False
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(6) in (b"SQLite", b"")
    return False


def _is_whole(database: Path) -> bool:
    with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        return bool(connection.execute("SELECT version FROM coverage_schema").fetchall())
    return False


def _patterns(path: Path) -> list[str]:
    """Match a file and its installed copies, but few namesakes. ? stands for what is special."""
    packages = len(list(takewhile(lambda up: (up / "__init__.py").exists(), path.parents)))
    parts = path.parts[-1 - max(packages, 1) :]
    parts = tuple(re.sub(r"[^\w.-]", "?", part, flags=re.ASCII) for part in parts)
    copies = [] if packages else [f"*/site-packages/{parts[-1]}", f"*/build/**/{parts[-1]}"]
    return ["/".join(("*", *parts)), *copies]
