"""The C and C++ functions that a process ran, from the gcov counters that it left."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from opvet.cover.formats.functions import Tally, read_notes
from opvet.cover.source.cpp import Outline
from opvet.cover.source.file import HEADER_SUFFIXES, suffix
from opvet.errors import UsageError
from opvet.run.guest import marks
from opvet.run.reach.model import Item
from opvet.run.reach.sources import Sources

_MAY_END_CHILD = re.compile(rb"_DEATH|_EXIT\b|\bkill(?:pg)?\s*\(|\bv?fork\b")
_ENDS_CHILD = re.compile(
    rb"\b(?:EXPECT|ASSERT)\w*_(?:DEATH|EXIT)|\bkill(?:pg)?\s*\("
    rb"|\bv?fork\b.*\b(?:_[eE]xit|quick_exit|abort|raise)\s*\(",
    re.S,
)
"""A child that ends so writes no counters."""


class _Unit(NamedTuple):
    stamp: bytes
    linked: set[Item]
    functions: dict[bytes, list[Item]]
    """What each function's running counts as."""
    any_ran: set[Item]


class Counters:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._units: dict[str, _Unit] = {}
        self._tallies: dict[str, Tally] = {}
        self._enders = functools.cache(self._lines_that_end_children)
        self.notes: set[str] = set()
        self.idle: set[Item] = set()

    def read(self, prefix: str) -> set[Item]:
        """Read what was written with GCOV_PREFIX set to this folder."""
        found: set[Item] = set()
        for folder, _, names in os.walk(prefix):
            for path in (f"{folder}/{name}" for name in names if name.endswith(".gcda")):
                try:
                    found.update(self._reached(path.removeprefix(prefix), Path(path).read_bytes()))
                except (UsageError, OSError) as error:
                    found.add((marks.NATIVE, ""))
                    self.notes.add(f"unread counters make tests run for all C++ changes: {error}")
        return found

    def restore(self) -> None:
        """Leave the counts where a run without a map would have, for `opvet cover`."""
        for path, tally in self._tallies.items():
            if os.path.isdir(os.path.dirname(path)):
                tally.write()

    def _reached(self, path: str, content: bytes) -> Iterator[Item]:
        ran = self._tallies.setdefault(path, Tally(path)).add(content)
        if path not in self._units:
            self._units[path] = self._unit(path.removesuffix("gcda") + "gcno")
        unit = self._units[path]
        if content[8:12] != unit.stamp:
            raise UsageError(f"{path}: it is of another build than its .gcno")
        yield from unit.linked
        yield from unit.any_ran if ran else ()
        for function in unit.functions.keys() & ran:
            yield from unit.functions[function]

    def _unit(self, path: str) -> _Unit:
        notes, built = read_notes(path), os.stat(path).st_mtime_ns
        unit = _Unit(notes.stamp, {(marks.COUNTED, "")}, {}, set())
        stale: dict[str, bool] = {}
        for function, (source, line) in notes.places.items():
            for name in self._sources.behind(source):
                items = [(marks.NATIVE, "")] * any(line in each for each in self._enders(name))
                unit.functions[function] = items
                if suffix(name) in HEADER_SUFFIXES:
                    continue
                unit.linked.add((marks.LOADED, name))
                if name not in stale:
                    stale[name] = os.stat(source).st_mtime_ns > built
                if stale[name]:
                    unit.linked.add((marks.READ, name))
                    self.notes.add("sources that are newer than the build are mapped as a whole")
                elif notes.clang:
                    # Its counters stay at zero in a function that an exception passes through.
                    unit.linked.add((marks.READ, name))
                    self.notes.add("sources built by Clang are mapped by program, not by function")
                else:
                    self.idle.add((line, name))
                    items.append((line, name))
                    if not notes.unoptimised:
                        unit.any_ran.add((marks.UNIT, name))
        return unit

    def _lines_that_end_children(self, name: str) -> list[range]:
        text = Path(self._sources.root, name).read_bytes()
        if not _MAY_END_CHILD.search(text):
            return []
        lines = text.split(b"\n")
        spans = (function.lines for function in Outline(text).functions)
        return [s for s in spans if _ENDS_CHILD.search(b"\n".join(lines[s.start - 1 : s.stop]))]
