"""What writers read from a result's details. A stored report may hold anything there."""

import re
from typing import Annotated, Any, TypeVar

import msgspec

from opvet.results import Result

T = TypeVar("T")

_COMMANDS = {"cover": "cover gate", "tuning": "tuning audit"}
KINDS = ("check", "support", "run", "cover", "tuning", "devices")
UNNAMED = "results"
"""The command of a stored report that names none."""
_TELLING_KEYS = {
    "claimed": "support",
    "evidence": "check",
    "attempts": "run",
    "cards": "run",
    "measured": "cover",
    "verdict": "tuning",
    "memory": "devices",
}
_CELL = re.compile(r".+/[^/]+/[^/]+/[^/]+/(?:eager|graph|decomposed|compiled)")

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Coverage(msgspec.Struct):
    measured: Count
    covered: Count
    missing: dict[str, list[Count]] = {}
    threshold: float | None = None


class _Reach(msgspec.Struct):
    ordinary: bool = True


def read(details: Any, shape: type[T]) -> T | None:
    """The details as a record of this shape, if they have it."""
    try:
        return msgspec.convert(details, shape)
    except msgspec.ValidationError:
        return None


def kind_of(result: Result, stage: str) -> str:
    """Which command gave this result; its details tell, if the report does not."""
    if (word := stage.partition(" ")[0]) in KINDS:
        return word
    for key, kind in _TELLING_KEYS.items():
        if key in result.details:
            return kind
    return "check" if _CELL.fullmatch(result.id[-500:]) else ""


def badness(result: Result) -> tuple[int, bool]:
    """A sort key: the worst status first, and there what shows on ordinary inputs."""
    findings = read(result.details.get("findings"), list[_Reach])
    return result.status.rank, bool(findings) and not any(each.ordinary for each in findings or ())


def command_of(kind: str) -> str:
    return _COMMANDS.get(kind, kind)


def ulp(result: Result, direction: str) -> float | None:
    """A cell's largest error, `forward` or `backward`."""
    try:
        value = float(result.details["evidence"][direction]["ulp"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return value if value >= 0 else None


def spans(lines: list[int]) -> list[str]:
    """Write line numbers as 1-3 and 7."""
    return [f"{a}-{b}" if b > a else str(a) for a, b in line_ranges(lines)]


def line_ranges(lines: list[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for line in sorted(set(lines)):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == line - 1 else line
        ranges.append((first, line))
    return ranges
