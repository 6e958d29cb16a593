"""Retries: when to run a test again, and the result that its attempts add up to.

A retry runs at once and cold. If a later process has no case with a test's parameters, a failure
stands. A new test's repeat then runs the case of that id on its new values. Output from importing a
Python file counts against all its tests for --fail-on.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from opvet.devices.cards import Card
from opvet.processes.logs import Log
from opvet.report.text import some, uncoloured
from opvet.results import Result, Status
from opvet.run.health import Health
from opvet.run.model import ProcessReport, Test, Verdict
from opvet.run.settings import Settings, output_pattern

_BARE_ENDING = re.compile(r"exit code \d+|killed by signal \d+ \(.*\)")


class AttemptRecord(NamedTuple):
    verdict: Verdict
    cards: Sequence[Card]
    start: float
    """When its process started, in seconds into the run."""
    log: str | None
    warm: bool
    ran: bool = True
    host: str = ""

    def details(self) -> dict[str, Any]:
        cards = [card.id for card in self.cards if card.kind != "cpu"]
        start = round(self.start + self.verdict.offset, 3)
        details = {"cards": cards, "start": start, "warm": self.warm}
        if self.log:
            details["log"] = self.log
        if self.host:
            details["worker"] = self.host
        return details


class RetryLedger:
    """Owns the attempts at each id, from the first until `close` turns them into one result."""

    def __init__(self, settings: Settings, tests: Sequence[Test]) -> None:
        self.open: dict[str, list[AttemptRecord]] = {}
        """The attempts at each id that has no result yet."""
        self._settings = settings
        self._failed_retries = 0
        self._retries_withheld = 0
        self._forbidden = list(map(output_pattern, settings.fail_on))
        self.health = Health()
        self._remarks: dict[str, dict[str, None]] = defaultdict(dict)
        """For each note, the ids that it is about."""
        for test in tests:
            for note in test.notes:
                self._remarks[note][test.id] = None

    def notes(self) -> Iterator[str]:
        yield from (f"{note} ({some(list(ids))})" for note, ids in self._remarks.items())
        if self._retries_withheld:
            yield (
                f"retries stopped: {self._settings.retry_limit} tests failed theirs, so the build"
                f" looks broken; {self._retries_withheld} were not retried"
            )

    def read_output(self, report: ProcessReport, log: Log) -> None:
        """Fail the tests that printed what is forbidden, and quote each failure's output."""
        find = functools.cache(lambda p, span: log.search([p], span)) if self._forbidden else None
        for verdict in report.verdicts:
            if find and verdict.status is Status.PASS:
                spans = (verdict.span, *report.shared)
                matches = (find(pattern, span) for pattern in self._forbidden for span in spans)
                if match := next(filter(None, matches), None):
                    found = match[0][:200].decode(errors="replace")
                    verdict.status = Status.FAIL
                    verdict.message = f'its output has "{found}", which fail-on forbids'
            if verdict.status.fails:
                cause, output = log.explain(verdict.span)
                # Lists show only the first line, and an exit code alone says little.
                if cause and _BARE_ENDING.fullmatch(verdict.message):
                    verdict.message += f": {cause}"
                verdict.message = "\n".join(filter(None, [uncoloured(verdict.message), output]))

    def note(self, attempt: AttemptRecord) -> list[AttemptRecord]:
        """Record an attempt, and return all at its id."""
        tries = self.open.setdefault(attempt.verdict.id, [])
        tries.append(attempt)
        if attempt.verdict.note:
            self._remarks[attempt.verdict.note][attempt.verdict.id] = None
        return tries

    def lose(self, name: str, now: float) -> None:
        """Record that a later process of a case's file does not have it. Its attempts stand."""
        cause = "a second process has no test of this name and these parameters"
        if tries := self.open.get(name):
            note, last = f"cannot be run again: {cause}", tries[-1].verdict
            self._remarks[note][name] = None
            last.message = f"{last.message}\n{note}".lstrip()
        else:
            verdict = Verdict(name, Status.ERROR, message=f"cannot be run: {cause}")
            self.note(AttemptRecord(verdict, (), now, None, warm=False, ran=False))

    def add(self, attempt: AttemptRecord, new: bool, may_repeat: bool) -> bool:
        """Record an attempt, and tell whether another is due."""
        verdict, settings = attempt.verdict, self._settings
        tries = self.note(attempt)
        self._weigh_cards(tries)
        if new:
            if verdict.status is Status.PASS and verdict.seconds > settings.new_test_timeout:
                verdict.status, verdict.message = Status.TIMEOUT, f"it took {verdict.seconds:.1f} s"
            elif verdict.status is Status.FLAKY:
                verdict.status = Status.FAIL
            if verdict.status.fails:
                terms = f"{settings.new_test_runs} times running in {settings.new_test_timeout:g} s"
                verdict.message = (
                    f"a new test must pass {terms} each; run {len(tries)}: {verdict.message}"
                )
            return verdict.status is Status.PASS and len(tries) < settings.new_test_runs
        if not verdict.status.fails or not may_repeat:
            return False
        # Even without retries, a run on another card tells a bad card from a bad build.
        if len(tries) > (settings.retries or any(map(self.health.in_doubt, attempt.cards))):
            return False
        broken = self._failed_retries >= settings.retry_limit
        self._retries_withheld += broken
        return not broken

    def close(self, name: str) -> Result:
        """Sum up the attempts at an id."""
        tries = self.open.pop(name)
        failures = [attempt for attempt in tries if attempt.verdict.status.fails]
        last = tries[-1]
        # Only a pass makes up for a failure: a skip on the retry does not.
        decisive = failures[-1] if failures and last.verdict.status is not Status.PASS else last
        status, message = decisive.verdict.status, decisive.verdict.message
        if failures and status is Status.PASS:
            status = Status.FLAKY
            message = f"passed at attempt {len(tries)}, after: {failures[0].verdict.message}"
        details = {"attempts": sum(attempt.ran for attempt in tries), **decisive.details()}
        if len(tries) > 1:
            details["runs"] = [
                {"status": run.verdict.status, "seconds": run.verdict.seconds, **run.details()}
                for run in tries
            ]
        return Result(name, status, round(decisive.verdict.seconds, 4), message, details)

    def count(self, result: Result) -> None:
        """Count a result towards the retry limit, after the quarantine has been applied."""
        self._failed_retries += result.status.fails and result.details["attempts"] > 1

    def failed_on(self, names: Sequence[str]) -> frozenset[Card]:
        tries = (attempt for name in names for attempt in self.open.get(name, ()))
        return frozenset(card for run in tries if run.verdict.status.fails for card in run.cards)

    def _weigh_cards(self, tries: list[AttemptRecord]) -> None:
        *earlier, last = tries
        passed = last.verdict.status is Status.PASS
        if not passed and not last.verdict.status.fails:
            return
        if passed:
            self.health.passed(last.cards, last.start)
        elif not earlier:
            self.health.failed(last.cards, last.start)
        for run in earlier:
            if run.verdict.status.fails:
                self.health.compare(run.cards, run.start, last.cards, passed)
