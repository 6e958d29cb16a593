"""Writing coverage data as one tracefile."""

import os
from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from opvet import compression, files
from opvet.cover import data, whole
from opvet.cover.data import Coverage
from opvet.cover.formats import lcov
from opvet.cover.patterns import Patterns
from opvet.cover.project import Project
from opvet.cover.source.file import Source
from opvet.errors import UsageError
from opvet.report.text import some

_SHARE = 4 << 20
"""The fewest bytes of tracefile that repay a process of their own."""
_NO_SOURCE = "found no source for some files, so no marker applies there; give --root or --map"


class Action(StrEnum):
    CAPTURE = "capture"
    """Also reads the sources, to check the data, apply their markers and find the unmeasured."""
    MERGE = "merge"
    EXTRACT = "extract"
    """Copies the records that need no change."""


class Written(NamedTuple):
    files: int
    notes: list[str]


def export(
    project: Project,
    output: Path,
    action: Action,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> Written:
    """Write one record for each selected file."""
    options = project.options
    files.require_apart(output, [options.config], "write to another name")
    with data.read(options.data, project.repository, gcov=options.gcov, output=output) as coverage:
        if action is Action.CAPTURE:
            whole.complete(project, coverage)
        names, notes = _select(coverage, Patterns(include), Patterns(exclude))
        if action is not Action.CAPTURE and (stale := set(filter(coverage.outdated, names))):
            # In a new file, these counts would look newer than the edits.
            names = [name for name in names if name not in stale]
            notes.append(f"left out, as they were edited after their data: {some(sorted(stale))}")
        with files.writing(output) as raw, compression.packing(raw, output) as stream:
            written = _write_all(coverage, action, names, stream)
            if not written:
                causes = "; ".join([*notes, *coverage.remarks()])
                raise UsageError(
                    f"no file with coverage data is selected, so {output} was not written", causes
                )
    return Written(written, notes + coverage.remarks())


def _write_all(coverage: Coverage, action: Action, names: list[str], stream: BinaryIO) -> int:
    size = sum(entry.size for name in names for entry in coverage.files[name])
    if size < 2 * _SHARE:
        return _write(coverage, action, names, stream)[0]
    from opvet.cover import parallel

    shares = parallel.shares(names, size // _SHARE)
    done = parallel.write(shares, partial(_write, coverage, action), stream)
    coverage.notes += [note for _, notes in done for note in notes]
    return sum(written for written, _ in done)


def _write(
    coverage: Coverage, action: Action, names: list[str], out: BinaryIO
) -> tuple[int, list[str]]:
    """Return how many records were written, and the notes so far."""
    written = 0
    for name in names:
        if (lines := _lines(coverage, name, action)) is not None:
            out.write(lcov.frame(coverage.place(name), lines))
            written += 1
    return written, list(dict.fromkeys(coverage.notes))


def _select(
    coverage: Coverage, include: Patterns, exclude: Patterns
) -> tuple[list[str], list[str]]:
    """Choose files by their path from the root or, as with lcov, by their absolute path."""
    repository = coverage.repository
    absolute = any(one.startswith(("/", "*/")) for one in include.patterns + exclude.patterns)
    spellings = {
        name: (repository.local(name), os.path.join(repository.root, name))
        if absolute
        else (repository.local(name),)
        for name in sorted(coverage.files)
    }
    names = [
        name
        for name, paths in spellings.items()
        if (not include.patterns or any(map(include.match, paths)))
        and not (exclude.patterns and any(map(exclude.match, paths)))
    ]
    every = [path for paths in spellings.values() for path in paths]
    idle = include.unmatched(every) + exclude.unmatched(every)
    return names, [f'pattern "{pattern}" matches no file in the data' for pattern in idle]


def _lines(coverage: Coverage, name: str, action: Action) -> bytes | None:
    entry, *others = coverage.files[name]
    may_copy = action is Action.EXTRACT and not others
    if may_copy and entry.text and lcov.is_plain(text := entry.text()):
        return text
    if not (record := coverage.load(name)):
        return None
    if action is Action.CAPTURE and (source := Source.read(coverage.repository.root / name)):
        source.fit(record, name)
        source.apply_markers(record, name)
    elif action is Action.CAPTURE:
        coverage.notes.append(_NO_SOURCE)
    return lcov.render(record)
