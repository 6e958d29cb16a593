"""Wording that all writers share."""

import math
import re
from collections.abc import Mapping, Sequence

from opvet.results import Report, Status

# Control characters drive terminals and make XML parsers refuse a file. Those for direction
# can make one name read as another.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)

# Colours, the erasing that GCC and grep send with them, and the links in GCC's diagnostics.
_COLOUR = re.compile(r"\x1b(?:\[[\d;:]*[mK]|\(B|\]8;[^\x07\x1b\n]*(?:\x07|\x1b\\))")

# What GitHub Actions, Azure Pipelines and TeamCity obey when they see it in a log.
_LOG_COMMAND = re.compile(r"^[^\S\n]*(?=::)|##(?:vso|teamcity)?(?=\[)", re.MULTILINE)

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


def uncoloured(text: str) -> str:
    """Drop colour codes. Do so before hiding secrets, since a code may stand within one."""
    return _COLOUR.sub("", text) if "\x1b" in text else text


def one_line(text: str) -> str:
    """Spell out control characters and line breaks."""
    return printable(text).replace("\n", r"\n")


def inert(text: str) -> str:
    """Put a backslash into each command for a CI system, so that a log only shows it."""
    return _LOG_COMMAND.sub(r"\g<0>\\", text) if "::" in text or "##" in text else text


def clip(text: str, limit: int) -> str:
    """Shorten text to about `limit` characters. Its end stays, since that says how to reproduce."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[len(text) - half :]}"


def headline(text: str) -> str:
    return clip(text.lstrip().partition("\n")[0], 300)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[str]) -> str:
    """List the first few, and count the rest."""
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def duration(seconds: float) -> str:
    if not 60 <= seconds < math.inf:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def markdown_text(text: str) -> str:
    """Escape text for a line or a table cell of Markdown. Line breaks become <br>."""
    lines = printable(text).strip().split("\n")
    return "<br>".join(_MARKUP.sub(r"\\\g<0>", line.strip()) for line in lines)


def csv_text(text: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. The csv module does the quoting."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def tally(counts: Mapping[Status, int]) -> str:
    return ", ".join(f"{n} {_COUNTED_AS.get(status, status)}" for status, n in counts.items())


def summary(report: Report) -> str:
    parts = [tally(report.counts())] if report.results else []
    if report.interrupted:
        parts.append("interrupted")
    elif report.verdict == "nothing judged":
        parts.append("nothing was judged")
    elif report.missing:
        parts.append("incomplete")
    return ", ".join(parts)


def percent(part: int, whole: int) -> str:
    """Round down, so that what falls short of a threshold never seems to reach it."""
    return f"{part * 10000 // whole / 100:g}%" if whole else "-"
