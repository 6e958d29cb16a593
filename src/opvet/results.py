"""The result record that every command produces, and what it means for the exit code."""

from collections import Counter
from datetime import UTC, datetime
from enum import IntEnum, StrEnum
from typing import Any

from msgspec import Struct, field


class Status(StrEnum):
    PASS = "pass"
    FLAKY = "flaky"
    KNOWN = "known"
    FAIL = "fail"
    ERROR = "error"
    TIMEOUT = "timeout"
    CRASH = "crash"
    UNSUPPORTED = "unsupported"
    SKIPPED = "skipped"

    @property
    def fails(self) -> bool:
        return self in _FAILING

    @property
    def judged(self) -> bool:
        return self not in _UNJUDGED

    @property
    def rank(self) -> int:
        """A sort key that puts the worst first, and what was not judged last."""
        return _RANKS[self]


_FAILING = frozenset({Status.FAIL, Status.ERROR, Status.TIMEOUT, Status.CRASH})
_UNJUDGED = frozenset({Status.UNSUPPORTED, Status.SKIPPED})
_WORST_FIRST = "crash timeout error fail flaky known pass unsupported skipped"
_RANKS = {Status(name): rank for rank, name in enumerate(_WORST_FIRST.split())}


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    NOTHING_JUDGED = 5
    TESTS_FAILED = 8
    COVERAGE_LOW = 9
    INTERRUPTED = 130


class Result(Struct):
    """The verdict on one cell, test, component or problem."""

    id: str
    status: Status
    seconds: float = 0.0
    message: str = ""
    details: dict[str, Any] = {}


class Revision(Struct, omit_defaults=True):
    """What was judged, as a report's `details["revision"]`."""

    commit: str
    subject: str = ""
    edited: bool = False
    """Whether tracked files differed from the commit."""
    base: str = ""
    merge_base: str = ""


class Report(Struct, kw_only=True):
    """The results of one command."""

    schema: int = 1
    command: str
    created: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    seconds: float = 0.0
    interrupted: bool = False
    missing: list[str] = []
    """What was due and was not judged, such as a shard. Any entry keeps the run from passing."""
    notes: list[str] = []
    """What the user should know about the run as a whole."""
    details: dict[str, Any] = {}
    results: list[Result] = []

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status.fails]

    @property
    def ok(self) -> bool:
        """Whether something was judged and nothing failed."""
        return self.exit_code() is Exit.PASSED

    def __bool__(self) -> bool:
        # Otherwise `assert opvet.check(...)` would always pass.
        return self.ok

    def counts(self) -> dict[Status, int]:
        """Count the statuses that occur, in their order of declaration."""
        seen = Counter(result.status for result in self.results)
        return {status: seen[status] for status in Status if seen[status]}

    def exit_code(self, failure: Exit = Exit.FAILED) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        statuses = self.counts()
        if any(status.fails for status in statuses):
            return failure
        if self.missing or not any(status.judged for status in statuses):
            return Exit.NOTHING_JUDGED
        return Exit.PASSED

    @property
    def verdict(self) -> str:
        """passed, failed, nothing judged, incomplete or interrupted."""
        if (code := self.exit_code()) is Exit.NOTHING_JUDGED:
            judged = any(result.status.judged for result in self.results)
            return "incomplete" if judged else "nothing judged"
        return code.name.lower()
