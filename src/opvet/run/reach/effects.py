"""The rows of a map that each changed file reaches. What cannot be placed reaches them all.

A function's docstring also reaches doctests, and tests that read `__doc__`. A new or deleted data
file, deleted prose, a link, a submodule and a file that a build script names all reach everything.
"""

import os
import re
from collections.abc import Iterable

from opvet.cover.source.file import GPU_SUFFIXES, HEADER_SUFFIXES, language, suffix
from opvet.run.guest import marks
from opvet.run.reach import mapfile, outlines
from opvet.run.reach.changes import Changes, configures, is_code, is_prose
from opvet.run.reach.mapfile import Part
from opvet.run.reach.outlines import Outline

_TEST_FILE = re.compile(r"(^|/)(test[^/]*|[^/]*_test)\.py$")


class Unplaced(Exception):
    """Every test must run, for the reason given."""


class Effects:
    def __init__(self, part: Part, changes: Changes, test_files: set[str]) -> None:
        """`test_files` are this run's Python files. Raises `Unplaced`."""
        self._part, self._changes, self._test_files = part, changes, test_files
        self.reasons: dict[int, str] = {}
        self.redefined: dict[int, str] = {}
        """Rows that load a file whose tests have changed, and so may have other tests now."""
        root, uncommitted = changes.root, part.uncommitted
        self._as_mapped = {p for p, was in uncommitted.items() if mapfile.digest(root / p) == was}
        since_map = changes.since(part.commit) | changes.untracked | uncommitted.keys()
        for path in sorted(since_map - self._as_mapped | changes.since_fork):
            self._place(path)
        differing = {name for name, _ in part.variables.items() ^ changes.variables.items()}
        for path, name in changes.readers(frozenset(differing)):
            self._place_variable(path, f"{path} names {name}, which is not as in the map")
        for row, status in part.unfinished.items():
            self.reasons.setdefault(row, f"its status was {status} when the map was made")
        self._choose("", [marks.BLIND], "the map could not follow all that it runs")

    def _rows(self, path: str, numbers: Iterable[int]) -> set[int]:
        lines = self._part.files.get(path, {})
        return {
            row for g in {lines[n] for n in numbers if n in lines} for row in self._part.rows(g)
        }

    def _choose(self, path: str, numbers: Iterable[int], reason: str) -> None:
        self._choose_rows(self._rows(path, numbers), reason)

    def _choose_rows(self, rows: Iterable[int], reason: str) -> None:
        for row in rows:
            self.reasons.setdefault(row, reason)

    def _choose_users(self, path: str, reason: str) -> None:
        self._choose(path, self._part.files.get(path, ()), reason)

    def _place(self, path: str) -> None:
        file, known = self._changes.root / path, path in self._part.files
        if configures(path):
            raise Unplaced(f"{path} changed, and sets up the build or the tests")
        if file.is_symlink() or file.is_dir():
            raise Unplaced(f"{path} changed, and is a link or a submodule")
        self._choose(path, [marks.READ], f"it reads {path}")
        is_new = (not known or not file.exists()) and (
            path in self._changes.untracked
            or self._changes.content(path, self._part.commit) is None
        )
        if is_new or not file.exists():
            self._choose_listers(path)
        loose = path in self._changes.untracked or (is_new and not file.exists())
        if is_prose(path) and not loose and not file.exists():
            raise Unplaced(f"{path} is gone, and a test may look for it without opening it")
        if is_prose(path) or (loose and not is_code(path)):
            return  # An untracked file of another kind is a report or a log, unless it is read.
        if language(path) == "cpp":
            self._place_cpp(path)
        elif path not in self._test_files and self._changes.feeds_the_build(path):
            raise Unplaced(f"{path} changed, and the build may read it")
        elif not known:
            # A test file that is not in the map runs anyway, and one that is gone cannot.
            is_test = path in self._test_files or (_TEST_FILE.search(path) and not is_new)
            if not is_test and not self._is_unused_function(path):
                raise Unplaced(f"{path} changed, and no test was seen to use it")
        elif language(path) == "python":
            self._place_source(path)
        elif not file.exists():
            raise Unplaced(f"{path} is gone, and a test may look for it without opening it")

    def _place_variable(self, path: str, reason: str) -> None:
        if not is_prose(path):
            self._choose_users(path, reason)
        if language(path) == "cpp":
            self._choose(
                "", _COMPILED if suffix(path) in HEADER_SUFFIXES else [marks.NATIVE], reason
            )

    def _is_unused_function(self, path: str) -> bool:
        """Tell whether only functions changed, in a module that was seen never to be imported.

        Its package was imported, so the module would have been seen wherever it is installed.
        """
        package = self._part.files.get(f"{os.path.dirname(path)}/__init__.py", ())
        if language(path) != "python" or marks.LOADED not in package:
            return False
        now, *others = (
            self._outline(path, v) for v in (None, self._part.commit, self._changes.fork)
        )
        return all(now and other and other.has_frame_of(now) for other in others)

    def _choose_listers(self, path: str) -> None:
        folder = os.path.dirname(path)
        for up in (f"{each}/" for each in (folder or ".", *_above(folder))):
            self._choose(up, [marks.READ], f"it lists {up}, where {path} came or went")
        for other in self._part.files if language(path) == "other" else ():
            if os.path.dirname(other) == folder and suffix(other) == suffix(path) and other:
                self._choose(other, [marks.READ], f"it reads files like {path}")

    def _means_the_same(self, path: str) -> bool:
        """Tell whether only comments and layout have changed, and no line owes coverage."""
        if path in self._part.uncommitted or self._changes.added_code(path):
            return False
        versions = (self._outline(path, v) for v in (None, self._part.commit, self._changes.fork))
        now, *others = (each and (each.frame, [*each.bodies.items()]) for each in versions)
        return bool(now) and all(other == now for other in others)

    def _place_cpp(self, path: str) -> None:
        if suffix(path) in HEADER_SUFFIXES and self._means_the_same(path):
            return
        self._choose("", [marks.NATIVE], f"{path} changed, and it runs code without counters")
        if suffix(path) in HEADER_SUFFIXES:
            if not any(mark in self._part.files.get("", ()) for mark in _COMPILED):
                raise Unplaced(f"{path} changed, and no test was seen to run compiled code")
            self._choose("", _COMPILED, f"the header {path} changed")
        elif marks.LOADED not in self._part.files.get(path, ()):
            raise Unplaced(f"{path} changed, and the map has no counters of it")
        elif suffix(path) in GPU_SUFFIXES:
            self._choose("", _COMPILED, f"the device code in {path} changed")
        else:
            self._place_source(path)

    def _place_source(self, path: str) -> None:
        changes, is_python = self._changes, language(path) == "python"
        commit = None if path in self._as_mapped else self._part.commit
        versions = [commit, None, *[changes.fork] * (path in changes.since_fork)]
        outlined = [self._outline(path, version) for version in versions]
        verb = "imports" if is_python else "links"
        if None in outlined or (commit and path in self._part.uncommitted):
            self._choose_users(path, f"it {verb} {path}, which changed as a whole")
            return
        mapped, now, *others = (each for each in outlined if each)
        added = changes.added_code(path)
        # Even a line that means what it did must run, for its coverage.
        if any(not each.has_frame_of(now) for each in (mapped, *others)) or any(
            line not in now.owners for line in added
        ):
            self._choose_users(path, f"it {verb} {path}, which changed outside its functions")
            return
        edited = {now.owners[line] for line in added}
        redocumented = set()
        for earlier in (mapped, *others):
            edited |= _differing(earlier.bodies, now.bodies)
            redocumented |= _differing(earlier.docstrings, now.docstrings)
        for name in sorted(edited | redocumented):
            self._place_function(path, name, mapped, now)
        if redocumented - now.tests - mapped.tests:
            self._choose_docstring_readers(path)

    def _place_function(self, path: str, name: str, mapped: Outline, now: Outline) -> None:
        lines = mapped.lines.get(name, set()) & self._part.files[path].keys()
        shown = " ".join(name.lstrip(".").split())
        self._choose(path, (*lines, marks.UNIT), f"it reaches {shown} in {path}")
        if name in now.tests or name in mapped.tests:
            rows = self._rows(path, [marks.LOADED]) - self._rows("", [marks.ONE_CASE])
            self.redefined |= dict.fromkeys(rows, f"it holds the tests of {path}, which changed")
        elif not lines and name in (mapped.bodies if language(path) == "cpp" else now.suspect):
            self._choose_users(path, f"{shown} in {path} changed, and may run unseen")

    def _choose_docstring_readers(self, path: str) -> None:
        users = self._rows(path, self._part.files[path])
        readers = self._rows("", [marks.DOCSTRINGS])
        first = 0
        for test in self._part.tests:
            rows = set(range(first, first + 1 + len(test.cases)))
            if not users.isdisjoint(rows):
                self._choose_rows(readers & rows, f"it may read the docstrings of {path}")
                if not readers.isdisjoint(rows) or test.id.endswith(os.path.basename(path)):
                    self.redefined[first] = f"the docstrings of {path} changed"
            first += len(rows)

    def _outline(self, path: str, commit: str | None) -> Outline | None:
        if (source := self._changes.content(path, commit)) is None:
            return None
        if language(path) == "cpp":
            return outlines.of_cpp(source)
        try:
            return outlines.of_python(source, bool(_TEST_FILE.search(path)))
        except (SyntaxError, ValueError, RecursionError):
            return None


_COMPILED = (marks.NATIVE, marks.COUNTED)


def _differing(one: dict[str, str], other: dict[str, str]) -> set[str]:
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}


def _above(folder: str) -> Iterable[str]:
    while folder:
        folder = os.path.dirname(folder)
        yield folder or "."
