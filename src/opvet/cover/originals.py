"""Finding the counters that a report was converted from.

`coverage xml` and `lcov --capture` write a new file from old counters, so the report's own time
says nothing about an edit that came between the tests and the conversion.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from opvet.cover.edits import Edits
from opvet.cover.paths import Repository, file_name
from opvet.cover.record import Entry
from opvet.cover.source.file import language
from opvet.errors import UsageError

UNIT_FILES = (".gcno", ".gcda")
# .coverage.toml holds coverage.py's settings.
PYTHON_DATA = re.compile(r"\.coverage(?!\.toml$)(?:\..*)?")
_OTHER_PEOPLES = {".git", "site-packages", "node_modules", "__pycache__"}


class Originals:
    """The counters that lie in the checkout, for some of its sources."""

    def __init__(
        self, repository: Repository, edits: Edits, sources: Collection[str], gcov: str | None
    ) -> None:
        self._repository, self._edits, self._gcov = repository, edits, gcov
        self._names = set(map(file_name, sources))
        self._entries: dict[str, list[Entry]] = {}

    def outdate(self, name: str, report: Entry) -> str:
        """Name a file from before a source's last edit, if the report only repeats its counts."""
        kind, source = language(name), self._repository.root / name
        newest = self._newest.get(kind, ())
        older = [path for path in newest if self._edits.outdate(str(source), path)]
        if not older or not report.load:
            return ""
        counted: dict[int, int] = {}
        # Nobody named these files, so one that cannot be read is no error.
        with suppress(UsageError, OSError):
            if kind not in self._entries:
                self._entries[kind] = list(self._read(kind))
            for entry in self._entries[kind]:
                ours = [match.name for match in self._repository.matches(entry.paths)] == [name]
                if ours and entry.load and (record := entry.load(source)):
                    counted |= {n: c + counted.get(n, 0) for n, c in record.by_line().items()}
        record = report.load(source) if counted else None
        reported = record.by_line() if record else {}
        # coverage.py only tells whether a line ran.
        common = counted.keys() & reported.keys()
        same = common and all(bool(counted[n]) == bool(reported[n]) for n in common)
        return older[0] if same else ""

    def _read(self, kind: str) -> Iterator[Entry]:
        def wanted(path: str) -> bool:
            return file_name(path) in self._names

        if kind == "cpp":
            from opvet.cover.build import Build

            build = Build(self._files[".gcno"] + self._files[".gcda"], self._gcov, [])
            yield from build.entries(self._names, wanted, self._edits)
            return
        from opvet.cover.formats import coveragepy

        root = self._repository.root
        for path in self._files["python"]:
            yield from coveragepy.read(Path(path), path, wanted, [], root, fitted=False)

    @cached_property
    def _newest(self) -> dict[str, list[str]]:
        """For each language, the files that show when it was last built, and last run."""
        last = {kind: max(paths, key=_written) for kind, paths in self._files.items()}
        kinds = {"python": ["python"], "cpp": [*UNIT_FILES]}
        return {
            name: [last[kind] for kind in needed]
            for name, needed in kinds.items()
            if last.keys() >= set(needed)
        }

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for folder, below, names in os.walk(self._repository.root):
            below[:] = [name for name in below if name not in _OTHER_PEOPLES]
            for name in names:
                if name.endswith(UNIT_FILES):
                    found.setdefault(name[-5:], []).append(f"{folder}/{name}")
                elif PYTHON_DATA.fullmatch(name):
                    found.setdefault("python", []).append(f"{folder}/{name}")
        return found


def _written(path: str) -> int:
    return os.lstat(path).st_ctime_ns
