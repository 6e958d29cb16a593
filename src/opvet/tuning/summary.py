"""The closing notes of an audit."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from opvet.results import Report
from opvet.tuning.problem import PASSES, PRECISIONS

_VERDICTS = ("tuned", "untunable", "missing", "unlisted", "unsupported")
_GROUP = itemgetter("precision", "pass", "arch", "verdict")
_CERTAINTY = (
    "certain: which records exist. Inferred: that MIOpen, in its default find mode, takes the"
    " quickest listed solver, and that the solver applies and its parameters are still valid"
)


def sum_up(report: Report, archs: Iterable[str]) -> None:
    """Say what is uncertain, and count the verdicts by precision, pass and GPU."""
    details = [result.details for result in report.results]
    if not details:
        return
    notes = report.notes
    doubts = Counter(d["uncertain"] for d in details if "uncertain" in d)
    notes += [f"uncertain for {count} of the results: {doubt}" for doubt, count in doubts.items()]
    notes.append(_CERTAINTY)
    groups: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for (precision, name, arch, verdict), count in Counter(map(_GROUP, details)).items():
        groups[precision, name, arch][verdict] = count
    order = [*PRECISIONS, *PASSES.values(), *archs]
    rows = [
        [*group, *(groups[group][verdict] for verdict in _VERDICTS)]
        for group in sorted(groups, key=lambda g: [[*order, word].index(word) for word in g])
    ]
    head = ["precision", "pass", "arch", *_VERDICTS]
    report.details["summary"] = [dict(zip(head, row, strict=True)) for row in rows]
    notes.append(_table([head, *rows]))


def _table(rows: list[list[Any]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    aligns = "<<<" + ">" * len(_VERDICTS)
    return "\n".join(
        "  ".join(f"{cell:{a}{w}}" for cell, a, w in zip(row, aligns, widths, strict=True))
        for row in rows
    )
