"""Writing coverage data as one tracefile."""

import os
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from opvet import files
from opvet.cover import data, lcov
from opvet.cover.data import Coverage
from opvet.cover.patterns import Patterns
from opvet.cover.project import Project
from opvet.cover.source import Source
from opvet.errors import UsageError


class Job(StrEnum):
    CAPTURE = "capture"
    """Also reads the sources, to check the data against them and to apply their markers."""
    MERGE = "merge"
    EXTRACT = "extract"
    """Copies the records that need no change."""


class Written(NamedTuple):
    files: int
    notes: list[str]


def export(
    project: Project,
    output: Path,
    job: Job,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> Written:
    """Write one record for each selected file."""
    written, options = 0, project.options
    with data.read(options.data, project.repository, gcov=options.gcov) as coverage:
        names, notes = _select(coverage, Patterns(include), Patterns(exclude))
        with files.writing(output) as stream:
            for name in names:
                if (lines := _lines(coverage, name, job)) is not None:
                    stream.write(lcov.frame(coverage.place(name), lines))
                    written += 1
            if not written:
                causes = "; ".join([*notes, *coverage.remarks()])
                raise UsageError(
                    f"no file with coverage data is selected, so {output} was not written", causes
                )
    return Written(written, notes + coverage.remarks())


def _select(
    coverage: Coverage, include: Patterns, exclude: Patterns
) -> tuple[list[str], list[str]]:
    """Choose files by their path from the root or, as with lcov, by their absolute path."""
    repository = coverage.repository
    spellings = {name: {repository.local(name)} for name in sorted(coverage.files)}
    if any(one.startswith(("/", "*/")) for one in include.patterns + exclude.patterns):
        for name, paths in spellings.items():
            paths.add(os.path.join(repository.root, name))
    names = [
        name
        for name, paths in spellings.items()
        if (not include.patterns or any(map(include.match, paths)))
        and not (exclude.patterns and any(map(exclude.match, paths)))
    ]
    every = [path for paths in spellings.values() for path in paths]
    idle = include.unmatched(every) + exclude.unmatched(every)
    return names, [f'pattern "{pattern}" matches no file in the data' for pattern in idle]


def _lines(coverage: Coverage, name: str, job: Job) -> bytes | None:
    entry, *others = coverage.files[name]
    if job is Job.EXTRACT and entry.text and not others and lcov.is_plain(text := entry.text()):
        return text
    if not (record := coverage.load(name)):
        return None
    if job is Job.CAPTURE and (source := Source.read(coverage.repository.root / name)):
        source.fit(record, name)
        source.apply_markers(record, name)
    return lcov.render(record)
