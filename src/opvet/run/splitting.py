"""Sharing a long file with helpers: further processes that claim its cases on idle cards.

The file's own process, its owner, runs as if alone and skips what a helper has claimed. A helper
claims only cases that it has under the same names and parameters, so one that cannot import the
file, or draws other parameters, costs no result.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field

from opvet.processes.executor import Event
from opvet.processes.logs import Log
from opvet.run.guest.board import Board
from opvet.run.model import Attempt, ProcessReport, Test, Verdict

_LEAST_BACKLOG = 1.5
"""Seconds of waiting cases below which a file is left alone."""
_LEAST_START = 0.2
_EVIDENCE = 0.04
"""With no history, the seconds for which cases must have run before their pace is believed."""


class Backlog(Event):
    """What a running file has yet to start."""

    board: str
    seconds: float
    groups: int
    """At most so many processes could share it."""
    start: float
    """The seconds that its process took to reach the first case."""
    report: ProcessReport | None
    """Its cases, in the first event."""

    def helpers_worth_starting(self) -> int:
        """Each must have more work to do than it takes to start."""
        return min(self.groups, int(self.seconds / max(self.start, _LEAST_START)) - 1)


class Pace:
    """Follows an owner's board, beside its process."""

    def __init__(self, test: Test, attempt: Attempt) -> None:
        self._test, self._attempt = test, attempt
        self._board = Board(attempt.board_path)
        self._launched = self._next_look = time.monotonic()
        self._began = 0.0
        self._planned: ProcessReport | None = None
        self._told = False

    def look(self) -> Backlog | None:
        if (now := time.monotonic()) < self._next_look:
            return None
        if not self._began:
            with suppress(OSError):
                self._began = now if os.path.getsize(self._board.path) else 0.0
            if not (self._began and self._attempt.seconds):
                return None
        if now - self._began < _EVIDENCE and not self._attempt.seconds:
            return None
        backlog = self._backlog(now)
        self._next_look = now + max(30 * (time.monotonic() - now), min(1, (now - self._began) / 4))
        return backlog

    def _backlog(self, now: float) -> Backlog | None:
        if self._planned is None:
            report = self._test.so_far(self._attempt, Log(self._attempt.log))
            self._planned = report._replace(verdicts=[])
        self._board.read()
        holders, prefix = self._board.holders, len(self._test.id) + 2
        waiting = [name for name in self._planned.planned if name[prefix:] not in holders]
        # Helpers' claims count too, at the pace of as many processes as have claimed.
        each = (now - self._began) * len(set(holders.values())) / max(len(holders), 1)
        begun = {_group(name) for name in holders}
        free = [name for name in waiting if _group(name[prefix:]) not in begun]
        seconds = sum((self._attempt.seconds or {}).get(name, each) for name in free)
        if self._board.closed or not free or (seconds < _LEAST_BACKLOG and not self._told):
            return None
        cases, self._told = None if self._told else self._planned, True
        groups = len({_group(name[prefix:]) for name in free})
        return Backlog(self._board.path, seconds, groups, self._began - self._launched, cases)


def _group(case: str) -> str:
    """Name a case's class, or else itself."""
    return case.partition("::")[0] if "::" in case.partition("[")[0] else case


@dataclass(eq=False)
class Split:
    """The dispatcher's account of an owner and its helpers."""

    board: str
    owed: dict[str, None]
    """The owner's cases that no process has yet answered for."""
    backlog: Backlog | None = None
    processes: int = 1
    helped: bool = False
    spent: bool = False
    """One of them has ended, so there is nothing more that a helper could claim."""
    cases: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.cases = tuple(self.owed)

    def add_helper(self) -> None:
        self.processes, self.helped = self.processes + 1, True

    def wants_help(self) -> float:
        """Return the seconds of work for each process, or 0 if another is not worth starting."""
        if self.spent or not self.backlog or self.processes > self.backlog.helpers_worth_starting():
            return 0.0
        return self.backlog.seconds / self.processes

    def strike_off(self, report: ProcessReport) -> None:
        for name in (*(verdict.id for verdict in report.verdicts), *report.unreached):
            self.owed.pop(name, None)


def note_failures(split: Split | None, verdicts: list[Verdict]) -> None:
    """Name splitting as a possible cause, since nothing else in a failure points to it."""
    for verdict in verdicts if split and split.helped else ():
        if verdict.status.fails and not verdict.note:
            verdict.note = (
                "failed in a file that was split over processes; if its tests depend on one"
                " another, give it a rule with `whole = true`"
            )
