"""What writers read from a result's details. A stored report may hold anything there."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec

from opvet.cells import BACKWARD
from opvet.results import Result, Status

T = TypeVar("T")

_COMMANDS = {"cover": "cover gate", "tuning": "tuning audit"}
KINDS = ("check", "support", "run", "cover", "tuning", "devices", "shadow")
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
_ULP_OFF = re.compile(r"\((\S+) ulp off")

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Coverage(msgspec.Struct):
    measured: Count
    covered: Count
    missing: dict[str, list[Count]] = {}
    threshold: float | None = None

    def by_misses(self) -> list[tuple[str, list[int]]]:
        return sorted(self.missing.items(), key=lambda file: -len(file[1]))


class Call(msgspec.Struct):
    """A distinct call of a model, in the details of its operator's result."""

    number: Count
    operator: str
    status: Status
    step: Count = 0
    pass_: str = msgspec.field(default="", name="pass")
    module: str = ""
    source: str = ""
    shapes: list[list[int]] = []
    made: Count = 1
    judged: Count = 0
    reason: str = ""


class _Finding(msgspec.Struct):
    kind: str
    summary: str = ""
    worst: dict[str, Any] = {}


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
    """A cell's largest error in the cases that passed, `forward` or `backward`."""
    try:
        value = float(result.details["evidence"][direction]["ulp"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return value if value >= 0 else None


def errors(result: Result) -> Iterator[tuple[str, float, bool]]:
    """For each direction that has one, a cell's error in ulp and whether that is a wrong value.

    A direction that failed is never told by its passing cases, which would make it look accurate.
    """
    findings = result.details.get("findings")
    findings = (read(findings, list[_Finding]) or []) if findings else []
    for direction, backward in (("forward", False), ("backward", True)):
        passing = ulp(result, direction)
        if not (own := [each for each in findings if each.kind.startswith(BACKWARD) == backward]):
            if passing is not None:
                yield direction, passing, False
        elif wrong := [error for error in map(_ulp_off, own) if error is not None]:
            yield direction, max(wrong), True


def _ulp_off(finding: _Finding) -> float | None:
    if finding.kind.endswith("non-finite"):
        return math.inf
    with suppress(TypeError, ValueError, OverflowError):
        # Earlier versions gave it only in words.
        told = _ULP_OFF.search(finding.summary)
        said: Any = finding.worst.get("ulp", told and told[1])
        if (error := float(said)) >= 0:
            return error
    return math.inf if str(finding.worst.get("got")) in ("nan", "inf", "-inf") else None


def spans(lines: list[int]) -> list[str]:
    """Write line numbers as 1-3 and 7."""
    return [f"{a}-{b}" if b > a else str(a) for a, b in line_ranges(lines)]


def line_ranges(lines: list[int]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for line in sorted(set(lines)):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == line - 1 else line
        ranges.append((first, line))
    return ranges
