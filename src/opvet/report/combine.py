"""Several reports as one, and the parts of such a report."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from opvet.results import Report, Result, Status


class Part(msgspec.Struct):
    """An entry of `details["parts"]`: all about one report but its results."""

    command: str
    verdict: str
    created: str = ""
    seconds: float = 0.0
    counts: dict[Status, int] = {}
    notes: list[str] = []
    details: dict[str, Any] = {}

    @property
    def label(self) -> str:
        file = self.details.get("file")
        return f"{self.command} ({file})" if file else self.command


def combine(reports: Iterable[Report], command: str = "report") -> Report:
    """Join reports, keeping every result and its id.

    Each result gains `details["stage"]`, and `details["parts"]` describes each report. The whole
    passes only if every part does: one that judged nothing is listed in `missing`.
    """
    parts: list[dict[str, Any]] = []
    whole = Report(command=command, details={"parts": parts})
    for report in reports:
        whole.results += (_in_stage(result, report.command) for result in report.results)
        whole.seconds += report.seconds
        whole.interrupted |= report.interrupted
        whole.missing += report.missing
        if report.verdict == "nothing judged" and not report.missing:
            where = f" in {report.details['file']}" if "file" in report.details else ""
            whole.missing.append(f"{report.command} judged nothing{where}")
        parts.append(msgspec.structs.asdict(_describe(report)))
    return whole


def parts_of(report: Report) -> list[Part]:
    """The single commands behind a report: itself, unless it was combined."""
    return _leaves(_describe(report))


def stage_of(result: Result, report: Report) -> str:
    return str(result.details.get("stage", report.command))


def by_stage(report: Report) -> dict[str, list[Result]]:
    stages: dict[str, list[Result]] = {}
    for result in report.results:
        stages.setdefault(stage_of(result, report), []).append(result)
    return stages


def notes_of(report: Report) -> list[str]:
    """The notes of a report's parts, each under its stage's name, and then its own."""
    if "parts" not in report.details:
        return report.notes
    notes = (
        # A note of several lines may be a table, whose first line must not shift.
        part.command + (":\n" if "\n" in note else ": ") + note
        for part in parts_of(report)
        for note in part.notes
        if note not in report.notes
    )
    return list(dict.fromkeys([*notes, *report.notes]))


def _describe(report: Report) -> Part:
    return Part(
        report.command,
        report.verdict,
        report.created,
        report.seconds,
        report.counts(),
        report.notes,
        report.details,
    )


def _leaves(part: Part) -> list[Part]:
    inner = msgspec.convert(part.details.get("parts", []), list[Part])
    leaves = [leaf for each in inner for leaf in _leaves(each)]
    if "file" in part.details:
        leaves = [replace(p, details={"file": part.details["file"], **p.details}) for p in leaves]
    return leaves or [part]


def _in_stage(result: Result, stage: str) -> Result:
    if "stage" in result.details:
        return result
    return replace(result, details={**result.details, "stage": stage})
