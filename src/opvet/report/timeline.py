"""When each attempt at a test ran, and on which cards."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from opvet.report import facts
from opvet.report.combine import Part
from opvet.results import Result, Status

_NO_CARD = "CPU"
_SLACK = 0.002
"""Starts are rounded to milliseconds, so neighbours may seem to overlap by this much."""


class _Run(msgspec.Struct):
    start: float
    cards: list[str | int] = []
    status: Status | None = None
    seconds: float | None = None
    worker: str | int | None = None


class _Timed(_Run):
    attempts: int = 1
    runs: list[_Run] = []
    part: str = ""


class Bar(NamedTuple):
    start: float
    seconds: float
    status: Status
    result: int


class Lane(NamedTuple):
    card: str
    busy: float
    """Seconds in which it held a test."""
    rows: list[list[Bar]]
    """Tests that shared the card are in different rows."""


class Machine(NamedTuple):
    name: str
    seconds: float
    lanes: list[Lane]


def machines(results: Iterable[tuple[int, Result]], parts: list[Part]) -> list[Machine]:
    """Lay out numbered results, keeping the cards of each file and worker apart."""
    bars: defaultdict[tuple[str, str], dict[str, list[Bar]]] = defaultdict(dict)
    for index, result in results:
        for where, run, status, seconds in _attempts(result):
            bar = Bar(run.start, round(seconds, 4), status, index)
            for card in run.cards or [_NO_CARD]:
                bars[where].setdefault(str(card), []).append(bar)
    for part in parts:
        if lanes := bars.get((str(part.details.get("file", "")), "")):
            for device in facts.read(part.details.get("devices"), list[str]) or ():
                if not device.startswith("cpu"):
                    lanes.setdefault(device.partition(":")[2], [])  # An idle card is news too.
    return [_machine(where, bars[where]) for where in sorted(bars, key=_naturally)]


def _attempts(result: Result) -> Iterator[tuple[tuple[str, str], _Run, Status, float]]:
    others = facts.read(result.details["also"], list[Result]) if "also" in result.details else None
    for each in (result, *(others or ())):
        timed = facts.read(each.details, _Timed)
        if timed and timed.attempts:
            for run in timed.runs or [timed]:
                status = run.status or each.status
                seconds = each.seconds if run.seconds is None else run.seconds
                if each.status is Status.KNOWN and status.fails:
                    status = Status.KNOWN
                if 0 <= run.start < math.inf and 0 <= seconds < math.inf:
                    yield (timed.part, str(run.worker or timed.worker or "")), run, status, seconds


def _machine(where: tuple[str, str], cards: dict[str, list[Bar]]) -> Machine:
    end = max(bar.start + bar.seconds for bars in cards.values() for bar in bars)
    lanes = [_lane(card, sorted(cards[card])) for card in sorted(cards, key=_naturally)]
    return Machine(", ".join(filter(None, where)), end, lanes)


def _lane(card: str, bars: list[Bar]) -> Lane:
    rows: list[list[Bar]] = []
    taken: list[tuple[float, int]] = []
    free: list[int] = []
    busy = reached = 0.0
    for bar in bars:
        while taken and taken[0][0] <= bar.start + _SLACK:
            heapq.heappush(free, heapq.heappop(taken)[1])
        if not free:
            free.append(len(rows))
            rows.append([])
        row, end = heapq.heappop(free), bar.start + bar.seconds
        rows[row].append(bar)
        heapq.heappush(taken, (end, row))
        busy += max(0.0, end - max(reached, bar.start))
        reached = max(reached, end)
    return Lane(card, busy, rows)


def _naturally(name: object) -> str:
    """Sort card 10 after card 9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), str(name))
