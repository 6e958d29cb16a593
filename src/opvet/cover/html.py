"""Offline pages: a summary per component, and each source with its counts."""

import functools
import hashlib
import html
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from opvet import files
from opvet.cover import data, listing, parallel, whole
from opvet.cover.export import Written
from opvet.cover.gate import verdict
from opvet.cover.owed import DEVICE_CODE, judge, may_hold_device_code
from opvet.cover.paths import is_absolute, is_system
from opvet.cover.project import Project
from opvet.cover.record import FileCoverage
from opvet.cover.review import review
from opvet.cover.source.file import Source, language
from opvet.errors import UsageError
from opvet.git import revision
from opvet.redaction import Secrets
from opvet.report import templates
from opvet.report.source import Line
from opvet.report.text import printable
from opvet.results import Report

_SIGNATURE = '<meta name="generator" content="opvet cover">'
_FEWEST_IN_A_SHARE = 50
_OUTSIDE = "tests and excluded files"


class Totals(NamedTuple):
    """Each pair is how many were hit, of how many."""

    lines: tuple[int, int]
    functions: tuple[int, int]
    branches: tuple[int, int]
    partial: int = 0
    """The lines that ran, but have a branch that was not taken."""

    @property
    def missed(self) -> int:
        return self.lines[1] - self.lines[0]


class Page(NamedTuple):
    path: str
    link: str
    totals: Totals
    remark: str
    groups: list[str]


class Pages:
    """Writes a page for each file that is added, and then their index."""

    def __init__(self, project: Project, folder: Path) -> None:
        self._project, self._folder = project, folder
        self._templates = templates.environment("opvet.cover", "templates")
        self.written: list[Page] = []
        self.secrets = Secrets()

    def add(
        self, path: str, lines: list[Line], counted: Totals, remark: str, changes: bool = False
    ) -> None:
        # A flat name, so that no path in the data can lead out of the folder.
        digest = hashlib.sha256(path.encode(errors="surrogateescape")).hexdigest()[:12]
        name = re.sub(r"[^A-Za-z0-9.-]", "_", path.rpartition("/")[2])[:80]
        settings = self._project.settings
        gated = [] if settings.is_test(path) else settings.components_of(path)
        groups = [f"{one.name}/{language(path)}" for one in gated] or [_OUTSIDE]
        missed = [line.number for line in lines if line.runs == 0]
        partial = [line.number for line in lines if line.branches and line.state == "partial"]
        totals = counted._replace(partial=len(partial))
        page = Page(path, f"files/{name}-{digest}.html", totals, remark, groups)
        self.written.append(page)
        values = {"lines": lines, "missed": missed, "partial": partial, "changes": changes}
        self._write(page.link, "file.html", page=page, **values)

    def finish(self, notes: list[str], report: Report | None = None) -> Written:
        """The report is the gate's, if the pages are of the changed lines."""
        groups: dict[str, list[Page]] = {}
        for page in self.written:
            for name in page.groups:
                groups.setdefault(name, []).append(page)
        results = {result.id: result for result in report.results} if report is not None else {}
        failed = {result.id for result in results.values() if result.status.fails}
        order = sorted(groups, key=lambda name: (name not in failed, name == _OUTSIDE, name))
        options = self._project.options
        counted = [page for page in self.written if page.groups != [_OUTSIDE]] or self.written
        self._write(
            "index.html",
            "index.html",
            title="Coverage of changed lines" if report is not None else "Coverage",
            verdict=report.verdict if report is not None else "",
            revision=not options.diff and revision.describe(self._project.root, options.base),
            notes=notes,
            results=results,
            everything=_sum(self.written),
            total=_sum(counted),
            counted=len(counted),
            groups=[(name, _sum(groups[name])) for name in order],
            pages=sorted(self.written, key=lambda page: -page.totals.missed),
        )
        return Written(len(self.written), notes)

    def _write(self, link: str, template: str, **values: object) -> None:
        page = self._templates.get_template(template).render(values)
        files.write(self._folder / link, printable(self.secrets.hide(page)))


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
        shares = parallel.shares(list(shown.items()), len(shown) // _FEWEST_IN_A_SHARE)
        work = functools.partial(_write_share, project, folder, coverage)
        for written, remarks in parallel.write(shares, work, io.BytesIO()):
            pages.written += msgspec.convert(written, list[Page])
            coverage.notes += remarks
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
    return pages.finish(notes)


def _write_share(
    project: Project, folder: Path, coverage: data.Coverage, share: list[tuple[str, str]], _: object
) -> tuple[object, list[str]]:
    """Write the pages of these names and paths. Give them as plain data, and the notes so far."""
    pages, repository = Pages(project, folder), project.repository
    for name, path in share:
        if not (record := coverage.load(name)):
            continue
        # Data must not be able to publish just any file of this machine.
        readable = repository.has(path) or language(path) != "other"
        if source := Source.read(repository.root / path) if readable else None:
            source.fit(record, path)
            source.apply_markers(record, path)
        unseen = _device_lines(project, path, source, record) if source else set()
        _add_whole(pages, path, source, record, unseen)
    return msgspec.to_builtins(pages.written), list(coverage.notes)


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
    totals = Totals(
        (sum(map(bool, counts.values())), len(counts)),
        (sum(record.calls.get(name, 0) > 0 for name in record.starts), len(record.starts)),
        (record.branches.taken, len(record.branches)),
    )
    taken = listing.taken_by_line(record.branches)
    texts = enumerate(listing.texts(source, pages.secrets), 1) if source else None
    lines = [
        Line(n, text, counts.get(n), taken.get(n), False, listing.UNMEASURABLE * (n in unseen))
        for n, text in texts or ((n, "") for n in record.lines)
    ]
    pages.add(path, lines, totals, "" if source else "source not found")


def write_changes(project: Project, folder: Path) -> Written:
    """Show the changed lines that the gate judges, with a few lines around them."""
    pages, found = Pages(project, folder), review(project)
    for path, owed in sorted(found.owed.items()):
        change, taken = project.changes[path], found.taken.get(path, {})
        source = project.source(change)
        lines = listing.around({*change.added, *owed.counts}, change, source, owed, taken)
        branches = _add_up(line.branches for line in lines if line.branches)
        covered = len(owed.counts) - len(owed.missing), len(owed.counts)
        totals = Totals(covered, (0, 0), branches)
        pages.add(path, lines, totals, listing.remark(owed), changes=True)
    report = verdict(project, found)
    return pages.finish(report.notes, report)


def _add_up(pairs: Iterable[tuple[int, int]]) -> tuple[int, int]:
    hit, total = map(sum, zip((0, 0), *pairs, strict=True))
    return hit, total


def _sum(pages: list[Page]) -> Totals:
    each = [page.totals for page in pages]
    return Totals(
        _add_up(one.lines for one in each),
        _add_up(one.functions for one in each),
        _add_up(one.branches for one in each),
        sum(one.partial for one in each),
    )
