"""Annotations and the step summary of GitHub Actions."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from opvet.report import facts
from opvet.report.changes import changes_of
from opvet.report.combine import by_stage, notes_of, parts_of
from opvet.report.places import Place, Workspace
from opvet.report.text import clip, duration, headline, markdown_text, printable, summary, tally
from opvet.results import Report, Result, Status

PER_LEVEL = 10
"""GitHub shows this many errors for a step, and as many warnings."""
LARGEST_SUMMARY = 2**20
"""Of a larger one, GitHub shows nothing."""

_MOST_FAILURES = 50
_MOST_ROWS = 30
_DATA = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY = _DATA | str.maketrans({":": "%3A", ",": "%2C"})


class _Annotation(NamedTuple):
    title: str
    message: str
    place: Place | None = None

    def spell(self, level: str) -> str:
        properties = {"title": clip(self.title, 200)}
        if place := self.place:
            lines = {"line": str(place.first), "endLine": str(place.last)} if place.first else {}
            properties = {"file": place.path, **lines, **properties}
        listed = ",".join(f"{k}={printable(v).translate(_PROPERTY)}" for k, v in properties.items())
        return f"::{level} {listed}::{printable(clip(self.message, 3000)).translate(_DATA)}"


def annotations(report: Report) -> list[str]:
    """The workflow commands for the worst results, with every stage taking its turn."""
    workspace = Workspace(_checkout())
    title = f"opvet {report.command}"
    lines = []
    if report.interrupted or report.missing or report.verdict == "nothing judged":
        message = "\n".join([summary(report), *report.missing])
        lines.append(_Annotation(f"{title}: {report.verdict}", message).spell("error"))
    stages = [sorted(results, key=_badness) for results in by_stage(report).values()]
    cut = False
    for level, room in (("error", PER_LEVEL - len(lines)), ("warning", PER_LEVEL)):
        queues = [_queue(results, level == "error", workspace) for results in stages]
        found = list(islice(_in_turns(queues), room + 1))
        lines += (annotation.spell(level) for annotation in found[:room])
        cut |= len(found) > room
    if cut:
        message = f"Only the worst are annotated. In all: {summary(report)}"
        lines.append(_Annotation(title, message).spell("notice"))
    return lines


def _checkout() -> Path:
    """The folder that GitHub takes paths from: the workspace, or a repository checked out in it."""
    here = Path.cwd()
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or here)
    folders = (workspace, here, *here.parents)
    return next((folder for folder in folders if os.path.exists(folder / ".git")), workspace)


def _badness(result: Result) -> tuple[int, bool, int]:
    coverage = facts.read(result.details, facts.Coverage)
    return *facts.badness(result), coverage.covered - coverage.measured if coverage else 0


def _in_turns(queues: list[Iterator[_Annotation]]) -> Iterator[_Annotation]:
    return filter(None, chain.from_iterable(zip_longest(*queues)))


def _queue(results: list[Result], failing: bool, workspace: Workspace) -> Iterator[_Annotation]:
    notable = (
        result
        for result in results
        if result.status.fails == failing
        and (failing or result.status is Status.FLAKY or result.details.get("missing"))
    )
    return _in_turns([_about(result, workspace) for result in islice(notable, PER_LEVEL + 1)])


def _about(result: Result, workspace: Workspace) -> Iterator[_Annotation]:
    title = f"{result.status.upper()} {result.id}"
    coverage = facts.read(result.details, facts.Coverage)
    if not coverage or not any(coverage.missing.values()):
        yield _Annotation(title, result.message or result.status, workspace.place_of(result))
        return
    places = [
        Place(path, *span)
        for path, lines in coverage.missing.items()
        for span in facts.line_ranges(lines)
    ]
    for place in sorted(places, key=lambda place: place.first - place.last):
        lines = f"lines {place.first}-{place.last}" if place.last > place.first else "this line"
        yield _Annotation(title, f"No test ran {lines}.\n{headline(result.message)}", place)


def append_summary(report: Report, path: Path) -> None:
    """Add to the step's summary as much as there is room for."""
    with path.open("ab") as stream:
        room = LARGEST_SUMMARY - os.fstat(stream.fileno()).st_size
        for block in _blocks(report):
            if len(encoded := f"\n{block}\n".encode()) > room:
                break
            room -= stream.write(encoded)


def _blocks(report: Report) -> Iterator[str]:
    yield f"## {_mark(report.verdict)} opvet {_cell(report.command)}: {report.verdict}"
    yield f"{summary(report)} in {duration(report.seconds)}"
    if report.missing:
        yield _table(["Missing"], [[what] for what in report.missing])
    if "parts" in report.details:
        rows = [
            [part.label, f"{_mark(part.outcome)} {part.outcome}", tally(part.counts)]
            for part in parts_of(report)
        ]
        yield _table(["Stage", "Verdict", "Results"], rows)
    if changes := changes_of(report):
        yield "### Since the earlier run"
        yield _table(["Change", "Result", "How"], [[c.kind, c.id, c.message] for c in changes])
    stages = by_stage(report)
    for stage, results in stages.items():
        failures = sorted((result for result in results if result.status.fails), key=_badness)
        if failures:
            yield f"### Failures in {_cell(stage)}"
        shown = max(1, _MOST_FAILURES // len(stages))
        for result in failures[:shown]:
            yield f"**{result.status.upper()}** {_cell(result.id)}\n{_fenced(result.message)}"
        if failures[shown:]:
            yield f"And {len(failures) - shown} more."
    if flaky := [[r.id, headline(r.message)] for r in report.results if r.status is Status.FLAKY]:
        yield _table(["Flaky", "Why"], flaky)
    unjudged = Counter(headline(r.message) for r in report.results if not r.status.judged)
    if unjudged:
        yield _table(["Not judged", "Why"], [[str(n), why] for why, n in unjudged.most_common()])
    if notes := notes_of(report):
        yield "### Notes\n" + _fenced("\n".join(notes))


def _mark(verdict: str) -> str:
    marks = {"passed": "\N{WHITE HEAVY CHECK MARK}", "not run": "\N{HEAVY MINUS SIGN}"}
    return marks.get(verdict, "\N{CROSS MARK}")


def _cell(text: str) -> str:
    return markdown_text(clip(text, 300))


def _table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *(map(_cell, row) for row in rows[:_MOST_ROWS])]
    more = f"\n\nAnd {len(rows) - _MOST_ROWS} more." if rows[_MOST_ROWS:] else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + more


def _fenced(text: str) -> str:
    """A block of code, with a fence longer than any run of backticks in it."""
    text = printable(clip(text, 3000))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"\n{fence}text\n{text}\n{fence}" if text.strip() else ""
