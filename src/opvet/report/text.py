"""Wording that all writers share."""

import re

from opvet.results import Report, Status

# Control characters drive terminals and make XML parsers refuse a file.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

# All that can begin markup in a line, with GitHub's mentions, emoji, mathematics and bare links.
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#!$@:]|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= |$)", re.IGNORECASE)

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


def one_line(text: str) -> str:
    """Spell out control characters and line breaks."""
    return printable(text).replace("\n", r"\n")


def markdown_text(text: str) -> str:
    """Escape text for a line or a table cell of Markdown. Line breaks become <br>."""
    lines = printable(text).strip().split("\n")
    return "<br>".join(_MARKUP.sub(r"\\\g<0>", line.strip()) for line in lines)


def csv_text(text: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. The csv module does the quoting."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def summary(report: Report) -> str:
    parts = [f"{n} {_COUNTED_AS.get(status, status)}" for status, n in report.counts().items()]
    if report.interrupted:
        parts.append("interrupted")
    elif report.verdict == "nothing judged":
        parts.append("nothing was judged")
    elif report.missing:
        parts.append("incomplete")
    return ", ".join(parts)
