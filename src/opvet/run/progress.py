"""What is running now: redrawn in place on a terminal, and a line now and then in a log."""

import os
import sys
import unicodedata
from collections.abc import Callable

from opvet.processes.scheduler import Lease
from opvet.report.text import inert, one_line
from opvet.run.dispatcher import RunDispatcher
from opvet.run.plan import Job

_LIVE_SECONDS = 0.1
_PLAIN_SECONDS = 60
"""Often enough for CI systems that end silent jobs."""


class Progress:
    def __init__(self, hide: Callable[[str], str]) -> None:
        """`hide` takes the secrets out of a line."""
        self._hide = hide
        dumb = os.environ.get("TERM") == "dumb" or os.environ.get("CI")
        self._live = sys.stderr.isatty() and sys.stdout.isatty() and not dumb
        self._due = 0.0 if self._live else _PLAIN_SECONDS
        self._lines: list[str] = []
        self._drawn = False

    def erase(self) -> None:
        """Make room for other output. The next update draws again."""
        if self._drawn:
            # Line by line, since tmux keeps in its history a screen that is cleared at once.
            self._write("\x1b[A\x1b[2K" * len(self._lines))
            self._drawn = False

    def update(self, dispatcher: RunDispatcher) -> None:
        if dispatcher.clock >= self._due:
            began = dispatcher.clock
            lines = [
                inert(one_line(self._hide(line))).replace("\t", " ")
                for line in describe(dispatcher)
            ]
            # With very many tests the estimate is slow to make, so make it less often.
            pause = max(
                _LIVE_SECONDS if self._live else _PLAIN_SECONDS, 20 * (dispatcher.clock - began)
            )
            self._due = began + pause
            if not self._live:
                self._write("".join(f"{line}\n" for line in lines))
                return
            self.erase()
            columns, rows = os.get_terminal_size(sys.stderr.fileno())
            self._lines = [
                _fit(line, (columns or 80) - 1) for line in lines[: max(1, (rows or 24) - 2)]
            ]
        if self._live and not self._drawn:
            self._write("".join(f"{line}\n" for line in self._lines))
            self._drawn = True

    def _write(self, text: str) -> None:
        sys.stderr.write(text)
        sys.stderr.flush()


def describe(dispatcher: RunDispatcher) -> list[str]:
    now, scheduler, total = dispatcher.clock, dispatcher.scheduler, len(dispatcher.plan.tests)
    left = _seconds_left(dispatcher)
    outlook = "" if left is None else f", about {_duration(left)} left"
    lines = [
        f"{'Running':>11} [{now:6.2f}s] {total - len(dispatcher.unfinished)}/{total} done{outlook}"
    ]

    def activity(leases: list[Lease[Job]]) -> str:
        return ", ".join(
            f"{lease.task.work.test.id} ({_duration(now - lease.started)})" for lease in leases
        )

    for card in (card for host in dispatcher.hosts.values() for card in host.machine.cards):
        leases = [lease for lease in scheduler.running if card in lease.allocation.shares]
        state = activity(leases) or ("idle" if card in scheduler.cards else "retired")
        label = "cpu" if card.id == "cpu" else f"{card.kind}:{card.id}"[:17]
        where = f"on {card.host}: " * bool(card.host)
        lines.append(f"{label:>11} {where}{state}")
    if cardless := [lease for lease in scheduler.running if not lease.cards]:
        lines.append(f"{'no card':>11} {activity(cardless)}")
    return lines


def _seconds_left(dispatcher: RunDispatcher) -> float | None:
    """Estimate from the remembered durations, scaled by how true they have proved so far."""
    plan, now, expected = dispatcher.plan, dispatcher.clock, dispatcher.finished_expected
    if not expected and not plan.informed:
        return None
    pace = dispatcher.finished_taken / expected if expected else 1.0
    spent = {lease.task.work.test: now - lease.started for lease in dispatcher.scheduler.running}
    return dispatcher.scheduler.lower_bound(
        (job.need, max(0.0, pace * plan.seconds(test) - spent.get(test, 0.0)))
        for test in dispatcher.unfinished
        if isinstance(job := plan.first[test], Job)
    )


def _duration(seconds: float) -> str:
    minutes, whole = divmod(round(seconds), 60)
    return f"{minutes} min {whole} s" if minutes else f"{whole} s"


def _fit(line: str, columns: int) -> str:
    """Cut a line so that it cannot wrap, which would spoil the redrawing."""
    for index, character in enumerate(line):
        columns -= 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if columns < 0:
            return line[:index]
    return line
