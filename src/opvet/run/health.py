"""Which card is to blame for failures, from where tests failed and where they passed."""

from collections import defaultdict
from collections.abc import Sequence

from opvet.devices.cards import Card

_STRIKES = 3
"""Processes that must fail on a card, and pass on another, before the card is to blame."""
_STREAK = 5
"""As many in a row outweigh all that the card passed before."""


class Health:
    """Each card's passes and failures, by process start time. One failed test fails a process."""

    def __init__(self) -> None:
        self._passes: dict[Card, set[float]] = defaultdict(set)
        self._failures: dict[Card, set[float]] = defaultdict(set)
        self._strikes: dict[Card, set[float]] = defaultdict(set)

    def passed(self, cards: Sequence[Card], start: float) -> None:
        for card in cards:
            self._passes[card].add(start)

    def failed(self, cards: Sequence[Card], start: float) -> None:
        for card in cards:
            self._failures[card].add(start)

    def compare(
        self, failed: Sequence[Card], start: float, retried: Sequence[Card], passed: bool
    ) -> None:
        """Weigh a failure against its retry, if one card sets the two apart."""
        if len(suspects := {*failed} - {*retried}) == 1:
            if passed:
                self._strikes[suspects.pop()].add(start)
            else:
                self._failures[suspects.pop()].clear()

    def in_doubt(self, card: Card) -> bool:
        """Tell whether a card fails all that it is given, while another of its kind passes."""
        failures = self._failures[card]
        if not self._ends_in_streak(card, failures, _STRIKES):
            return False
        others = (other for other in self._passes if other.kind == card.kind and other != card)
        return any(self._passes[other] - self._failures[other] for other in others)

    def bad_cards(self) -> dict[Card, int]:
        """Return each card to retire, with the number of failures that it alone explains.

        Flaky tests also fail here and pass there, but a sound card passes more than they fail.
        """
        return {
            card: len(strikes)
            for card, strikes in self._strikes.items()
            if len(strikes) >= _STRIKES
            and (
                len(strikes) > self._passes_since(min(strikes), card, strikes)
                or self._ends_in_streak(card, strikes, _STREAK)
            )
        }

    def _ends_in_streak(self, card: Card, failures: set[float], length: int) -> bool:
        return len(failures) >= length and not self._passes_since(
            sorted(failures)[-length], card, failures
        )

    def _passes_since(self, start: float, card: Card, failures: set[float]) -> int:
        return sum(start <= other for other in self._passes[card] - failures)
