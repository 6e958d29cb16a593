"""Several reports as one: the stages of a gate, or the shards and machines of a job."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from opvet.results import Report, Result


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
            source = f" in {report.details['source']}" if "source" in report.details else ""
            whole.missing.append(f"{report.command} judged nothing{source}")
        parts.append(describe(report))
    return whole


def describe(report: Report) -> dict[str, Any]:
    """All about a report but its results."""
    return {
        "command": report.command,
        "verdict": report.verdict,
        "created": report.created,
        "seconds": report.seconds,
        "counts": {status.value: count for status, count in report.counts().items()},
        "notes": report.notes,
        "details": report.details,
    }


def _in_stage(result: Result, stage: str) -> Result:
    if "stage" in result.details:
        return result
    return replace(result, details={**result.details, "stage": stage})
