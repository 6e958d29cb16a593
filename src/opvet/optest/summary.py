"""Gathering each test's entries from pytest's reports, which also arrive from xdist's workers."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from opvet.optest import PROPERTY
from opvet.optest.ledger import Entry
from opvet.results import Report, Result, Status

_SHOWN = 20


def gather(reports: list[Any]) -> Report:
    """Make one result for each test, from the reports of its phases."""
    results: dict[str, Result] = {}
    for report in reports:
        result = results.setdefault(report.nodeid, Result(report.nodeid, Status.PASS))
        result.seconds += getattr(report, "duration", 0.0)
        recorded = [v for k, v in getattr(report, "user_properties", ()) if k == PROPERTY]
        if recorded or not result.details:
            result.details["checks"] = [json.loads(each) for each in recorded]
        if report.failed and not result.status.fails:
            result.status = Status.FAIL if report.when == "call" else Status.ERROR
            crash = getattr(report.longrepr, "reprcrash", None)
            result.message = crash.message if crash else str(report.longrepr)
        elif report.skipped and result.status is Status.PASS and not hasattr(report, "context"):
            if hasattr(report, "wasxfail"):
                result.status, result.message = Status.KNOWN, report.wasxfail
            else:
                missed = any(each["status"] == "not run" for each in result.details["checks"])
                result.status = Status.UNSUPPORTED if missed else Status.SKIPPED
                result.message = report.longrepr[2].removeprefix("Skipped: ")
    return Report(command="optest", results=list(results.values()))


def lines(report: Report, everything: bool) -> Iterator[str]:
    entries = [
        (result.id, Entry(**each)) for result in report.results for each in result.details["checks"]
    ]
    judged = Counter((e.device, e.mode.partition(",")[0]) for _, e in entries if e.judged)
    counts = ", ".join(f"{count} {mode} on {device}" for (device, mode), count in judged.items())
    yield f"checks judged: {counts or 'none'}"
    yield from report.notes
    for status in ("not run", "no effect"):
        groups = defaultdict(list)
        for test, entry in entries:
            if entry.status == status:
                groups[str(entry)].append(test)
        ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
        for text, tests in ranked if everything else ranked[:_SHOWN]:
            others = f" and {len(set(tests)) - 1} more" if len(set(tests)) > 1 else ""
            yield f"{status.upper()} {text} [{tests[0]}{others}]"
        if len(ranked) > _SHOWN and not everything:
            yield f"{status.upper()} for {len(ranked) - _SHOWN} more reasons, which -v shows"
