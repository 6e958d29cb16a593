"""One offline page. The template holds the verdict and the tables; scripts draw the rest."""

import functools
from collections import Counter, defaultdict
from importlib import metadata
from typing import Any, NamedTuple

import jinja2
import msgspec

from opvet.report import facts, json, templates, text, timeline
from opvet.report.changes import changes_of
from opvet.report.combine import Part, notes_of, parts_of, stage_of
from opvet.report.source import Excerpt
from opvet.results import Report, Result, Revision, Status

_SCRIPTS = "core address findings evidence lists calls matrix accuracy timeline main"
_LONGEST_MESSAGE = 40_000
_TUNING_VERDICTS = ("tuned", "untunable", "missing", "unlisted")

_LEGEND = {
    Status.CRASH: ("↯", "crashed"),
    Status.TIMEOUT: ("◷", "timed out"),
    Status.ERROR: ("!", "error"),
    Status.FAIL: ("✕", "failed"),
    Status.FLAKY: ("≈", "flaky"),
    Status.KNOWN: ("K", "known"),
    Status.PASS: ("✓", "passed"),
    Status.UNSUPPORTED: ("⊘", "unsupported"),
    Status.SKIPPED: ("»", "skipped"),
}
"""Each status has a sign, so that none is told by colour alone."""


class _Entry(NamedTuple):
    number: int
    result: Result
    stage: str
    kind: str


def render(report: Report) -> bytes:
    entries = [
        _Entry(number, result, stage := stage_of(result, report), facts.kind_of(result, stage))
        for number, result in enumerate(report.results)
    ]
    parts = parts_of(report)
    counts = report.counts()
    stages = _stages(report, parts)
    page = _template().render(
        report=report,
        verdict=report.verdict,
        summary=text.summary(report),
        counts={status: counts[status] for status in _LEGEND if status in counts},
        stages=list(dict.fromkeys(entry.stage for entry in entries)),
        parts=stages,
        # A stage that did not run has its own card.
        missing=[what for what in report.missing if not _has_card(what, stages)],
        revisions=_revisions(report, parts),
        versions=_versions(entries, parts),
        failures=sorted(report.failures, key=facts.badness),
        coverage=_coverage(entries),
        tuning=_tuning(entries),
        notes=notes_of(report),
    )
    data = {
        "statuses": [[status, *legend, status.fails] for status, legend in _LEGEND.items()],
        "results": list(map(_row, entries)),
        "changes": changes_of(report),
        "calls": _calls(entries),
        "firstWrong": [part.details.get("first_wrong") for part in parts],
        "machines": timeline.machines(
            ((e.number, e.result) for e in entries if e.kind == "run"), parts
        ),
    }
    # One line for each result, which the page parses only when it is opened.
    details = b"\n".join(json.encode(result.details) for result in report.results)
    # The data skips the template: it is nearly all of the page, and would be copied at each step.
    head, _, tail = text.printable(page).encode().partition(b"<!-- data -->")
    return b"".join([head, _block(b"data", json.encode(data)), _block(b"details", details), tail])


def _block(name: bytes, content: bytes) -> bytes:
    # In JSON, "<" is found only within strings, so it can be spelt out. Then nothing ends the tag.
    safe = content.replace(b"<", rb"\u003c")
    return b'<script type="application/json" id="%s">%s</script>\n' % (name, safe)


def _row(entry: _Entry) -> tuple[Any, ...]:
    result = entry.result
    message = text.printable(text.clip(result.message, _LONGEST_MESSAGE))
    row = (text.printable(result.id), result.status, round(result.seconds, 4), message, *entry[2:])
    if entry.kind == "check":
        only_at_extremes = result.status.fails and facts.badness(result)[1]
        return (*row, list(facts.errors(result)), int(only_at_extremes))
    return row


def _stages(report: Report, parts: list[Part]) -> list[Part]:
    """The parts of a combined report: what failed first, and what never ran last."""
    if "parts" not in report.details:
        return []
    begun = {part.command for part in parts}
    due = map(facts.command_of, facts.read(report.details.get("stages"), list[str]) or [])
    stopped = {"blocked": "the gate was stopped first"}
    parts = parts + [Part(name, "", details=stopped) for name in due if name not in begun]
    ranks = {"failed": 0, "passed": 2, "not run": 3}
    return sorted(parts, key=lambda part: ranks.get(part.outcome, 1))


def _has_card(missing: str, stages: list[Part]) -> bool:
    stage, told, _ = missing.partition(" did not run")
    return bool(told) and any(p.blocked and p.command == facts.command_of(stage) for p in stages)


def _revisions(report: Report, parts: list[Part]) -> list[Revision]:
    """One for each commit. A gate's own stands for its stages', and merged files may differ."""
    own = facts.read(report.details.get("revision"), Revision)
    found = [own] if own else [facts.read(p.details.get("revision"), Revision) for p in parts]
    fullest_last = sorted(filter(None, found), key=lambda each: (bool(each.base), each.edited))
    return list({each.commit: each for each in fullest_last}.values())[:5]


def _calls(entries: list[_Entry]) -> list[tuple[str, list[tuple[Any, ...]]]]:
    """For each watched run, its distinct calls in order. Each begins with its result's number."""
    runs = defaultdict(list)
    for number, result, _, _ in entries:
        if "calls" in result.details:
            for call in facts.read(result.details["calls"], list[facts.Call]) or ():
                call.reason = text.printable(text.headline(call.reason))
                row = (number, *msgspec.structs.astuple(call))
                runs[str(result.details.get("part", ""))].append(row)
    return [(name, sorted(rows, key=lambda row: row[1])) for name, rows in runs.items()]


def _versions(entries: list[_Entry], parts: list[Part]) -> list[str]:
    """The frameworks and cards that the results are about."""
    found = {f"torch {name}": None for part in parts if (name := part.details.get("torch"))}
    for _, result, _, kind in entries:
        match kind, result.details:
            case "check", {"evidence": {"version": str(version)}} if result.id.count("/") >= 4:
                found[f"{result.id.split('/')[-4]} {version}"] = None
            case "devices", {"name": str(name)}:
                found[name] = None
    return [*list(found)[:20], f"opvet {metadata.version('opvet')}"]


def _coverage(entries: list[_Entry]) -> list[tuple[_Entry, facts.Coverage, dict[str, Excerpt]]]:
    read = ((e, facts.read(e.result.details, facts.Coverage)) for e in entries if e.kind == "cover")
    rows = [
        (e, coverage, facts.read(e.result.details.get("excerpts"), dict[str, Excerpt]) or {})
        for e, coverage in read
        if coverage
    ]
    return sorted(rows, key=lambda row: row[0].result.status.rank)


def _tuning(entries: list[_Entry]) -> dict[tuple[str, ...], Counter[str]]:
    """Count the verdicts by GPU, precision and pass."""
    groups: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for _, result, _, kind in entries:
        if kind == "tuning" and (verdict := result.details.get("verdict")) in _TUNING_VERDICTS:
            rest = (str(result.details.get(key, "")) for key in ("precision", "pass"))
            groups[(result.id.partition("/")[0], *rest)][verdict] += 1
    return dict(sorted(groups.items()))


@functools.cache
def _template() -> jinja2.Template:
    environment = templates.environment("opvet.report", "page")
    environment.globals |= {"legend": _LEGEND, "tuning_verdicts": _TUNING_VERDICTS}
    return environment.get_template("report.html", globals={"scripts": _SCRIPTS.split()})
