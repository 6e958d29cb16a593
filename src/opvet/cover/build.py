"""Build folders: choosing the units that matter, and adding up their counts."""

import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from opvet.cover import parallel
from opvet.cover.branches import NOT_EVALUATED, Branches
from opvet.cover.edits import Edits
from opvet.cover.formats import gcov, units
from opvet.cover.formats.gcov import Counts, Decoded
from opvet.cover.formats.units import Unit
from opvet.cover.paths import is_system, normalise
from opvet.cover.record import Entry, FileCoverage, checked

_SAMPLE = 16
_AHEAD = 8
_BATCH_BYTES, _BATCH_UNITS = 3 << 19, 32
_FEW_NAMES = 8
_REVERSED_STEM = re.compile(rb"\.[^/\\\0]*")


class _Sum:
    """One source's counts over all the units that hold its code."""

    def __init__(self, path: str, notes: list[str]) -> None:
        self._check = partial(checked, where=path, notes=notes)
        self._lines: dict[int, int] = {}
        self._branches: dict[int, list[int]] = {}
        self._record = FileCoverage(code_only=True)

    def add(self, counts: Counts) -> None:
        lines, functions, from_gcc, exact = counts
        totals, record, check = self._lines, self._record, self._check
        record.code_only &= from_gcc
        for line in lines:
            number, count = line.line_number, line.count
            totals[number] = totals.get(number, 0) + (count and check(count))
            if line.branches:
                taken = self._branches.setdefault(number, [])
                for index, branch in enumerate(line.branches):
                    if index == len(taken):
                        taken.append(0)
                        if branch.throw:
                            record.throws.add((number, b"0", b"%d" % index))
                    if branch.count:
                        taken[index] += check(branch.count)
        for function in functions:
            name, count = function.name.encode(), function.execution_count
            record.starts[name] = function.start_line
            if exact and function.end_line > function.start_line:
                record.ends.add(function.end_line)
            record.calls[name] = record.calls.get(name, 0) + (count and check(count))

    def load(self, source: Path) -> FileCoverage:
        record = self._record
        record.lines, record.counts = list(self._lines), list(self._lines.values())
        record.branches = Branches()
        for line, taken in sorted(self._branches.items()):
            counts = taken if self._lines[line] else [NOT_EVALUATED] * len(taken)
            record.branches.add_line(line, counts)
        return record


class Build:
    """The compilation units of build folders, which gcov decodes in parallel on demand."""

    def __init__(self, paths: Collection[str], command: str | None, notes: list[str]) -> None:
        self._units = units.pair(paths)
        self._command, self._notes = command, notes
        if not any(unit.counts for unit in self._units):
            notes.append("there is no .gcda file, so nothing in the build has run")

    def entries(
        self, names: Collection[str] | None, wanted: Callable[[str], bool], edits: Edits
    ) -> list[Entry]:
        """Decode the units that mention one of these file names, or all of them."""
        sums: dict[tuple[str, str], _Sum | None] = {}
        chosen = self._units if names is None else _mentioning(self._units, names)
        for path, unit, decode in self._decode(chosen):
            key = path, _outdated(unit, path, edits) if wanted(path) else ""
            if key not in sums:
                keep = wanted(path) and not is_system(normalise(path))
                sums[key] = _Sum(path, self._notes) if keep else None
            if total := sums[key]:
                total.add(decode())
        return [
            Entry((path,), total.load if total else None, outdated=older)
            for (path, older), total in sums.items()
        ]

    def sample(self) -> Iterator[tuple[str]]:
        """Name the sources of a few units, to show which project this is a build of."""
        for path, *_ in self._decode(self._units[:: len(self._units) // _SAMPLE + 1]):
            if not is_system(path):
                yield (path,)

    def _decode(self, chosen: Iterable[Unit]) -> Iterator[Decoded]:
        workers = parallel.cores()
        # Huge pages cost a few megabytes, so the units that set the peak go without.
        large = max(_BATCH_BYTES, 0.8 * max(os.path.getsize(unit.notes) for unit in self._units))

        def finish(future: Future[Iterator[Decoded]], folder: Path) -> Iterator[Decoded]:
            yield from future.result()
            shutil.rmtree(folder)

        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(workers) as pool:
            waiting: deque[Iterator[Decoded]] = deque()
            for index, (batch, size) in enumerate(_batches(chosen)):
                folder = Path(scratch, str(index))
                future = pool.submit(gcov.decode, batch, self._command, folder, size <= large)
                waiting.append(finish(future, folder))
                if len(waiting) > _AHEAD * workers:
                    yield from waiting.popleft()
            for decoded in waiting:
                yield from decoded


def _outdated(unit: Unit, path: str, edits: Edits) -> str:
    """Name a file of the unit's that is older than the source, if one is."""
    # Clang's stamps survive many edits, so counts from before a rebuild may still fit the notes.
    older = (file for file in unit if file and edits.outdate(path, file, built=True))
    return next(older, "")


def _batches(chosen: Iterable[Unit]) -> Iterator[tuple[list[Unit], int]]:
    """Group small units, with the size of their notes. gcov keeps their memory until it exits."""
    batch: list[Unit] = []
    total = 0
    for unit in chosen:
        size = os.path.getsize(unit.notes)
        if batch and (total + size > _BATCH_BYTES or len(batch) == _BATCH_UNITS):
            yield batch, total
            batch, total = [], 0
        batch.append(unit)
        total += size
    if batch:
        yield batch, total


def _mentioning(candidates: list[Unit], names: Collection[str]) -> Iterator[Unit]:
    """Find the units that may hold code from files of these names. Notes spell paths plainly."""
    encoded = [os.fsencode(name) for name in names]
    stems = {stem[0] for name in encoded if (stem := _REVERSED_STEM.search(name[::-1]))}
    for unit in candidates if names else ():
        with open(unit.notes, "rb", buffering=0) as stream:
            notes = stream.read()
        # Truncated notes may have lost the name.
        units.check_notes(notes, unit.notes)
        if len(encoded) <= _FEW_NAMES:
            found = any(notes.rfind(name) >= 0 for name in encoded)
        else:
            # One pass serves any number of names. Backwards, a stem starts at a dot, which is rare.
            found = not stems.isdisjoint(_REVERSED_STEM.findall(notes[::-1]))
        if found:
            yield unit
