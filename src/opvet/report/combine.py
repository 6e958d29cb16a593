"""Several reports as one, and the parts of such a report."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from opvet.report.facts import UNNAMED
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

    @property
    def blocked(self) -> str:
        """Why a gate never started this stage."""
        return str(self.details.get("blocked", ""))

    @property
    def outcome(self) -> str:
        return "not run" if self.blocked else self.verdict

    @property
    def judged_nothing(self) -> str:
        """The line that the combined report lists under `missing` if this part judged nothing."""
        file = self.details.get("file")
        return f"{self.command} judged nothing" + (f" in {file}" if file else "")


def combine(reports: Iterable[Report], command: str = "report") -> Report:
    """Join reports, keeping every result and its id.

    Each result gains `details["stage"]`, and `details["parts"]` describes each report. The whole
    passes only if every part does: one that judged nothing is listed in `missing`.
    """
    parts: list[dict[str, Any]] = []
    whole = Report(command=command, details={"parts": parts})
    for report in reports:
        part = _describe(report)
        whole.results += (_in_stage(result, report.command) for result in report.results)
        whole.seconds += report.seconds
        whole.interrupted |= report.interrupted
        whole.missing += report.missing
        if report.verdict == "nothing judged" and not report.missing:
            whole.missing.append(part.judged_nothing)
        parts.append(msgspec.structs.asdict(part))
    return whole


def parts_of(report: Report) -> list[Part]:
    """The single commands behind a report: itself, unless it was combined."""
    return _leaves(_describe(report))


def stage_of(result: Result, report: Report) -> str:
    return str(result.details.get("stage", report.command))


def name_stages(*reports: Report) -> None:
    """Where a file names no command, copy each result's stage from another with the same id."""
    staged = [(result, stage_of(result, report)) for report in reports for result in report.results]
    if unnamed := [result for result, stage in staged if stage == UNNAMED]:
        known = {result.id: stage for result, stage in staged if stage != UNNAMED}
        for result in unnamed:
            result.details["stage"] = known.get(result.id, UNNAMED)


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
