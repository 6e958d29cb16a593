"""coverage.py's data files. They list only what ran, so the source supplies the rest."""

import sqlite3
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path

import coverage

from opvet import compression, files
from opvet.cover.branches import NOT_EVALUATED
from opvet.cover.record import Entry, FileCoverage
from opvet.cover.source import python
from opvet.cover.source.file import Source
from opvet.errors import UsageError

Arcs = list[tuple[int, int]]


def read(
    path: Path,
    label: str,
    wanted: Callable[[str], bool],
    notes: list[str],
    root: Path,
    fitted: bool = True,
) -> list[Entry]:
    """With `fitted`, data of lines that now hold no code is an error."""
    hint = "if the file is truncated, run the tests again"
    files.require_whole_database(path, label)
    # coverage.py may write to a database that it opens, so it gets a copy.
    with compression.plain_copy(path) as copy:
        data = coverage.CoverageData(copy)
        try:
            data.read()
            if not all(isinstance(name, str) for name in data.measured_files()):
                raise ValueError("a file has no name")
            return [
                Entry(
                    (name,),
                    partial(
                        record_of,
                        data.lines(name) or [],
                        _arcs(data, name),
                        root,
                        notes,
                        fitted=fitted,
                    )
                    if wanted(name)
                    else None,
                )
                for name in sorted(data.measured_files())
            ]
        except (coverage.CoverageException, sqlite3.Error, TypeError, ValueError) as error:
            cause = str(error).replace(str(copy), label)
            raise UsageError(f"{label}: not usable coverage.py data: {cause}", hint) from error


def _arcs(data: coverage.CoverageData, name: str) -> Arcs | None:
    return data.arcs(name) if data.has_arcs() else None


def record_of(
    executed: list[int],
    arcs: Arcs | None,
    root: Path,
    notes: list[str],
    path: Path,
    fitted: bool = True,
) -> FileCoverage | None:
    source = Source.read(path) if path.suffix in ("", ".py", ".pyw") else None
    if source is None:
        notes.append(f"{path}: left out: coverage.py's data needs the Python source")
        return None
    try:
        module = python.parse(source.text, root)
    except SyntaxError as error:
        raise UsageError(
            f"{path}: cannot parse: {error}", "run opvet with the Python that ran the tests"
        ) from error
    parser = module.parser
    ran = parser.translate_lines(executed)
    if fitted:
        source.require_lines(ran, str(path), code_only=True)
    lines = sorted(parser.statements)
    record = FileCoverage(lines, [int(line in ran) for line in lines], uncounted=True)
    for function in module.functions:
        if function.first in parser.statements:
            name = function.name.encode()
            record.starts[name] = function.first
            record.calls[name] = int(not ran.isdisjoint(function.body))
    if arcs is not None:
        exits = parser.exit_counts()
        # As coverage.py's reports do, follow each arc out of nested `with` statements.
        only = {start: end for start, end in parser.arcs() if exits.get(start) == 1}
        # Before 7.17, translate_arcs goes through its argument twice, so that must be a list.
        taken = parser.translate_arcs(
            [
                (start, only.get(start, end) if start == end else end)
                for start, end in parser.translate_arcs(arcs)
            ]
        )
        for start, group in groupby(sorted(parser.arcs()), key=lambda arc: arc[0]):
            if exits.get(start, 0) > 1 and start in parser.statements:
                ways = [arc for arc in group if arc[1] not in parser.excluded]
                counts = [int(arc in taken) if start in ran else NOT_EVALUATED for arc in ways]
                record.branches.add_line(start, counts)
    return record
