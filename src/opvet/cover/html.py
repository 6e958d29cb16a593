"""Offline pages: a summary per component, and each source with its counts."""

import hashlib
import html
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from opvet import files
from opvet.cover import data, whole
from opvet.cover.export import Written
from opvet.cover.gate import verdict
from opvet.cover.owed import DEVICE_CODE, Owed, judge, may_hold_device_code
from opvet.cover.paths import is_absolute, is_system
from opvet.cover.project import Project
from opvet.cover.record import FileCoverage
from opvet.cover.review import review
from opvet.cover.source.file import Source, language
from opvet.errors import UsageError
from opvet.redaction import Secrets
from opvet.report import templates
from opvet.report.text import printable
from opvet.results import Result

_CONTEXT = 3
_SIGNATURE = '<meta name="generator" content="opvet cover">'
_OUTSIDE = "tests and excluded files"


class Totals(NamedTuple):
    """Each is a pair: how many were hit, of how many."""

    lines: tuple[int, int]
    functions: tuple[int, int] = (0, 0)
    branches: tuple[int, int] = (0, 0)


class Page(NamedTuple):
    path: str
    link: str
    totals: Totals
    remark: str


class Pages:
    """Writes a page for each file that is added, and then their index."""

    def __init__(self, project: Project, folder: Path) -> None:
        self._project, self._folder = project, folder
        self._templates = templates.environment("opvet.cover", "templates")
        self.written: list[Page] = []
        self._secrets = Secrets()

    def add(self, path: str, totals: Totals, rows: str, missed: list[int], remark: str) -> None:
        # A flat name, so that no path in the data can lead out of the folder.
        digest = hashlib.sha256(path.encode(errors="surrogateescape")).hexdigest()[:12]
        name = re.sub(r"[^A-Za-z0-9.-]", "_", path.rpartition("/")[2])[:80]
        page = Page(path, f"files/{name}-{digest}.html", totals, remark)
        self.written.append(page)
        self._write(page.link, "file.html", page=page, rows=rows, missed=min(missed, default=0))

    def finish(self, title: str, notes: list[str], results: Iterable[Result] = ()) -> Written:
        settings = self._project.settings
        groups: dict[str, list[Page]] = {}
        for page in self.written:
            gated = [] if settings.is_test(page.path) else settings.components_of(page.path)
            for name in [f"{one.name}/{language(page.path)}" for one in gated] or [_OUTSIDE]:
                groups.setdefault(name, []).append(page)
        self._write(
            "index.html",
            "index.html",
            title=title,
            notes=notes,
            results={result.id: result for result in results},
            groups=[
                (name, _sum(groups[name]), groups[name])
                for name in sorted(groups, key=lambda name: (name == _OUTSIDE, name))
            ],
        )
        return Written(len(self.written), notes)

    def _write(self, link: str, template: str, **values: object) -> None:
        page = self._templates.get_template(template).render(values)
        files.write(self._folder / link, self._secrets.hide(page))


def withdraw(folder: Path, cause: str) -> None:
    """Put the cause in place of an earlier summary, which could be taken for this run's."""
    index = folder / "index.html"
    with suppress(UsageError):  # Writing the pages will name the fault.
        if index.is_file() and _SIGNATURE in files.read_text(index):
            text = html.escape(printable(Secrets().hide(cause)))
            head = f'<!doctype html>\n<meta charset="utf-8">\n{_SIGNATURE}\n<title>Coverage</title>'
            files.write(index, f"{head}\n<p>opvet cover html could not run: {text}</p>\n")


def write_all(project: Project, folder: Path) -> Written:
    """Show every file of the repository that has data, and the Python that has none."""
    pages, repository = Pages(project, folder), project.repository
    with data.read(project.options.data, repository, gcov=project.options.gcov) as coverage:
        whole.complete(project, coverage)
        paths = {name: repository.local(name) for name in sorted(coverage.files)}
        inside = {n: p for n, p in paths.items() if not is_absolute(p) and not p.startswith("../")}
        shown = inside or {name: path for name, path in paths.items() if not is_system(path)}
        for name, path in shown.items():
            if not (record := coverage.load(name)):
                continue
            # Data must not be able to publish just any file of this machine.
            readable = repository.has(path) or language(path) != "other"
            if source := Source.read(repository.root / path) if readable else None:
                source.fit(record, path)
                source.apply_markers(record, path)
            unseen = _device_lines(project, path, source, record) if source else set()
            _add_whole(pages, path, source, record, unseen)
    if not pages.written:
        raise UsageError("the data has no file to show", "; ".join(coverage.remarks()))
    notes = coverage.remarks()
    if left := len(paths) - len(shown):
        notes.append(f"left out {left} files from outside {repository.root}")
    if absent := sum(bool(page.remark) for page in pages.written):
        notes.append(
            f"found no source for {absent} files; give the repository with --root or --map"
        )
    if project.settings.has_patterns:
        notes += project.settings.unmatched(repository.files)
    return pages.finish("Coverage", notes)


def _device_lines(project: Project, path: str, source: Source, record: FileCoverage) -> set[int]:
    if not may_hold_device_code(path, source):
        return set()
    owed = judge(path, list(range(1, len(source.lines) + 1)), source, record, project.root, [])
    return {line for line, reason in owed.unmeasurable.items() if reason == DEVICE_CODE}


def _add_whole(
    pages: Pages, path: str, source: Source | None, record: FileCoverage, unseen: set[int]
) -> None:
    counts = {line: count for line, count in record.by_line().items() if line not in unseen}
    if unseen:
        record.branches = record.branches.where(lambda branch: branch[0] not in unseen)
    branches: dict[int, list[int]] = {}
    for line, taken in zip(record.branches.lines, record.branches.counts, strict=True):
        branches.setdefault(line, []).append(taken > 0)
    totals = Totals(
        (sum(map(bool, counts.values())), len(counts)),
        (sum(record.calls.get(name, 0) > 0 for name in record.starts), len(record.starts)),
        (record.branches.taken, len(record.branches)),
    )
    text = _escaped(source) if source else []
    numbers = range(1, len(text) + 1) if source else record.lines
    remarks = {line: f"{sum(taken)}/{len(taken)}" for line, taken in branches.items()}
    remarks |= dict.fromkeys(unseen, "not measurable")
    rows = "".join(_rows(numbers, text, counts, remarks, dict.fromkeys(unseen, " class=unseen")))
    missed = [line for line, count in counts.items() if not count]
    pages.add(path, totals, rows, missed, "" if source else "source not found")


def write_changes(project: Project, folder: Path) -> Written:
    """Show the changed lines that the gate judges, with a few lines around them."""
    pages, found = Pages(project, folder), review(project)
    for path, owed in sorted(found.owed.items()):
        _add_changed(pages, project, path, owed)
    report = verdict(project, found)
    return pages.finish("Coverage of changed lines", report.notes, report.results)


def _add_changed(pages: Pages, project: Project, path: str, owed: Owed) -> None:
    change = project.changes[path]
    source = project.source(change)
    text = _escaped(source)
    near = {
        line + step
        for line in {*change.added, *owed.counts}
        for step in range(-_CONTEXT, _CONTEXT + 1)
    }
    numbers = sorted(near.intersection(range(1, len(text) + 1) if source.whole else change.shown))
    remarks = {
        **dict.fromkeys(change.added, "+"),
        **dict.fromkeys(owed.excluded, "+ excluded"),
        **dict.fromkeys(owed.uncompiled, "+ never compiled"),
        **dict.fromkeys(owed.unmeasurable, "+ not measurable"),
    }
    styles = dict.fromkeys(owed.unmeasurable, " class=unseen")
    missed = owed.missing
    totals = Totals((len(owed.counts) - len(missed), len(owed.counts)))
    reasons = ["no coverage data"] * owed.no_data
    reasons += sorted({f"some lines not measurable: {why}" for why in owed.unmeasurable.values()})
    rows = "".join(_rows(numbers, text, owed.counts, remarks, styles))
    pages.add(path, totals, rows, missed, "; ".join(reasons))


def _escaped(source: Source) -> list[str]:
    text = printable(source.text.decode(errors="replace"))
    return html.escape(text, quote=False).removesuffix("\n").split("\n")


def _rows(
    numbers: Iterable[int],
    text: list[str],
    counts: dict[int, int],
    remarks: dict[int, str],
    styles: dict[int, str],
) -> Iterator[str]:
    expected = 1
    for number in numbers:
        if number != expected:
            yield "<tr class=gap><th>…<td><td><td>\n"
        expected = number + 1
        count = counts.get(number)
        style = (
            styles.get(number, "") if count is None else " class=hit" if count else " class=missed"
        )
        yield (
            f"<tr id=L{number}{style}><th>{number}<td>{'' if count is None else count}"
            f"<td>{remarks.get(number, '')}<td>{text[number - 1] if text else ''}\n"
        )


def _sum(pages: list[Page]) -> Totals:
    columns = zip(*(page.totals for page in pages), strict=True)
    return Totals(*((sum(hit for hit, _ in one), sum(all for _, all in one)) for one in columns))
