"""One offline page. The template holds the verdict and the tables; scripts draw the rest."""

import base64
import functools
import hashlib
from collections import Counter, defaultdict
from importlib import metadata, resources
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from opvet.report import facts, json, templates, text, timeline
from opvet.report.changes import changes_of
from opvet.report.combine import notes_of, parts_of, stage_of
from opvet.results import Report, Result, Status

_SCRIPTS = ("core", "evidence", "lists", "matrix", "accuracy", "timeline", "main")
_LONGEST_MESSAGE = 20_000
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
    script = "\n".join(
        ["(() => {", '"use strict";', *(_asset(f"{s}.js") for s in _SCRIPTS), "})();"]
    )
    page = _template().render(
        report=report,
        verdict=report.verdict,
        summary=text.summary(report),
        counts={status: counts[status] for status in _LEGEND if status in counts},
        stages=list(dict.fromkeys(entry.stage for entry in entries)),
        parts=parts if "parts" in report.details else [],
        versions=_versions(entries),
        failures=sorted(report.failures, key=facts.badness),
        coverage=_coverage(entries),
        tuning=_tuning(entries),
        notes=notes_of(report),
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    data = {
        "statuses": [[status, *legend, status.fails] for status, legend in _LEGEND.items()],
        "results": list(map(_row, entries)),
        "changes": changes_of(report),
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
        return (*row, facts.ulp(result, "forward"), facts.ulp(result, "backward"))
    return row


def _versions(entries: list[_Entry]) -> list[str]:
    """The frameworks and cards that the results are about."""
    found: dict[str, None] = {}
    for _, result, _, kind in entries:
        match kind, result.details:
            case "check", {"evidence": {"version": str(version)}} if result.id.count("/") >= 4:
                found[f"{result.id.split('/')[-4]} {version}"] = None
            case "devices", {"name": str(name)}:
                found[name] = None
    return [*list(found)[:20], f"opvet {metadata.version('opvet')}"]


def _coverage(entries: list[_Entry]) -> list[tuple[_Entry, facts.Coverage]]:
    read = ((e, facts.read(e.result.details, facts.Coverage)) for e in entries if e.kind == "cover")
    rows = [(entry, coverage) for entry, coverage in read if coverage]
    return sorted(rows, key=lambda row: row[0].result.status.rank)


def _tuning(entries: list[_Entry]) -> dict[tuple[str, ...], Counter[str]]:
    """Count the verdicts by GPU, precision and pass."""
    groups: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for _, result, _, kind in entries:
        if kind == "tuning" and (verdict := result.details.get("verdict")) in _TUNING_VERDICTS:
            rest = (str(result.details.get(key, "")) for key in ("precision", "pass"))
            groups[(result.id.partition("/")[0], *rest)][verdict] += 1
    return dict(sorted(groups.items()))


def _spans(lines: list[int]) -> str:
    return text.clip(", ".join(facts.spans(lines)), 120)


@functools.cache
def _asset(name: str) -> str:
    return (resources.files("opvet.report") / "page" / name).read_text(encoding="utf-8")


@functools.cache
def _template() -> jinja2.Template:
    environment = templates.environment("opvet.report", "page")
    environment.filters["spans"] = _spans
    environment.globals |= {"legend": _LEGEND, "tuning_verdicts": _TUNING_VERDICTS}
    return environment.get_template("report.html")
