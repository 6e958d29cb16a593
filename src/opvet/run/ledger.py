"""What attempts add up to: when to run a test again, its final result, and which card is bad."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from opvet.devices.cards import Card
from opvet.results import Result, Status
from opvet.run.logs import Log
from opvet.run.model import Outcome, Verdict
from opvet.run.settings import Settings, output_pattern

_STRIKES = 3
"""Processes that must fail on a card, and pass on another, before the card is to blame."""


class Try(NamedTuple):
    verdict: Verdict
    cards: Sequence[Card]
    start: float
    """Seconds into the run."""
    log: str | None
    warm: bool
    ran: bool = True

    def details(self) -> dict[str, Any]:
        cards = [card.id for card in self.cards if card.kind != "cpu"]
        details = {"cards": cards, "start": round(self.start, 3), "warm": self.warm}
        return details | {"log": self.log} if self.log else details


class Ledger:
    def __init__(self, settings: Settings) -> None:
        self.open: dict[str, list[Try]] = {}
        """The attempts at each id that has no result yet."""
        self._settings = settings
        self._failed_retries = 0
        self.retries_withheld = 0
        self._forbidden = list(map(output_pattern, settings.fail_on))
        # The start of each process that failed or passed on a card.
        self._strikes: dict[Card, set[float]] = defaultdict(set)
        self._passes: dict[Card, set[float]] = defaultdict(set)

    def read_output(self, outcome: Outcome, log: Log) -> None:
        """Fail the tests that printed what is forbidden, and quote each failure's last lines."""
        find = functools.cache(lambda p, span: log.search([p], span)) if self._forbidden else None
        for verdict in outcome.verdicts:
            if find and verdict.status is Status.PASS:
                spans = (verdict.span, *outcome.shared)
                matches = (find(pattern, span) for pattern in self._forbidden for span in spans)
                if match := next(filter(None, matches), None):
                    found = match[0][:200].decode(errors="replace")
                    verdict.status = Status.FAIL
                    verdict.message = f'its output has "{found}", which fail-on forbids'
            if verdict.status.fails and (tail := log.tail(verdict.span)):
                verdict.message += f"\n{tail}"

    def note(self, attempt: Try) -> list[Try]:
        """Record an attempt, and return all at its id."""
        tries = self.open.setdefault(attempt.verdict.id, [])
        tries.append(attempt)
        return tries

    def add(self, attempt: Try, new: bool, may_repeat: bool) -> bool:
        """Record an attempt, and tell whether another is due."""
        verdict, settings = attempt.verdict, self._settings
        tries = self.note(attempt)
        if verdict.status is Status.PASS:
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
        if not verdict.status.fails or not may_repeat or len(tries) > settings.retries:
            return False
        broken = self._failed_retries >= settings.retry_limit
        self.retries_withheld += broken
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
        """Note a result as it was reported, when a quarantine has had its say."""
        self._failed_retries += result.status.fails and result.details["attempts"] > 1

    def failed_on(self, names: Sequence[str]) -> frozenset[Card]:
        tries = (attempt for name in names for attempt in self.open.get(name, ()))
        return frozenset(card for run in tries if run.verdict.status.fails for card in run.cards)

    def bad_cards(self) -> dict[Card, int]:
        """Return each card to retire, with the number of failures that it alone explains.

        Flaky tests also fail here and pass there, but a sound card passes more than they fail.
        """
        return {
            card: len(strikes)
            for card, strikes in self._strikes.items()
            if len(strikes) >= _STRIKES
            and len(strikes) > sum(map(min(strikes).__le__, self._passes[card] - strikes))
        }

    def _weigh_cards(self, tries: list[Try]) -> None:
        passed = tries[-1]
        for card in passed.cards:
            self._passes[card].add(passed.start)
        for run in tries[:-1]:
            if run.verdict.status.fails and len(suspects := {*run.cards} - {*passed.cards}) == 1:
                self._strikes[suspects.pop()].add(run.start)
