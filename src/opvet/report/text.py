"""Wording that all writers share."""

import re

from opvet.results import Exit, Report, Status

# Control characters drive terminals and make XML parsers refuse a file.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

_COUNTED_AS = {
    Status.PASS: "passed",
    Status.FAIL: "failed",
    Status.ERROR: "with errors",
    Status.TIMEOUT: "timed out",
    Status.CRASH: "crashed",
}


def printable(text: str) -> str:
    """Spell out control characters, keeping tabs and line breaks."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def summary(report: Report) -> str:
    parts = [f"{n} {_COUNTED_AS.get(status, status)}" for status, n in report.counts().items()]
    if report.interrupted:
        parts.append("interrupted")
    elif report.exit_code() is Exit.NOTHING_JUDGED:
        parts.append("nothing was judged")
    return ", ".join(parts)
