"""One queue of tasks over shared cards. It starts nothing and reads no clock.

Tasks start in order of priority. The first that finds no room reserves what it needs, and later
ones may borrow that only if they should be done before it could start, so none starves.
"""

import bisect
import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from opvet.devices.cards import Card
from opvet.run.needs import Need, Unmet, blocks, suitable

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Task(Generic[T]):
    work: T
    need: Need
    seconds: float = 1.0
    """How long it should take."""
    later: float = 0.0
    """How long the chain of tasks that wait for it should take."""
    urgent: bool = False
    avoid: frozenset[Card] = frozenset()
    """Cards to stay off, if that leaves enough."""


@dataclass(eq=False, slots=True)
class Lease(Generic[T]):
    task: Task[T]
    shares: dict[Card, int]
    jobs: int
    started: float

    @property
    def cards(self) -> list[Card]:
        return list(self.shares)


@dataclass(slots=True)
class _Room:
    """What is free."""

    shares: dict[Card, int]
    jobs: int

    def copy(self) -> "_Room":
        return _Room(dict(self.shares), self.jobs)

    def change(self, shares: dict[Card, int], jobs: int, sign: int) -> None:
        self.jobs += sign * jobs
        for card, share in shares.items():
            self.shares[card] += sign * share


@dataclass(slots=True)
class _Shape:
    """A need, worked out for this machine."""

    groups: list[dict[Card, int]]
    """Sets of cards that go together, with the share taken of each."""
    width: int
    jobs: int
    locks: frozenset[str]

    def place(self, room: _Room) -> dict[Card, int] | None:
        """Choose the emptiest cards with room."""
        if room.jobs < self.jobs:
            return None
        for group in self.groups:
            free = [card for card, share in group.items() if room.shares[card] >= share]
            if len(free) >= self.width:
                chosen = sorted(free, key=room.shares.__getitem__, reverse=True)[: self.width]
                return {card: group[card] for card in free if card in chosen}
        return None


_Entry = tuple[tuple[float, ...], Task[T]]
_WHOLE = 1 << 40
"""A card's capacity. Shares are integers so that they add up exactly."""


class Scheduler(Generic[T]):
    def __init__(self, cards: Sequence[Card], jobs: int, slots: int | None = None) -> None:
        """Without `slots`, only tasks that name their memory share a card."""
        self.cards = list(cards)
        self.running: dict[Lease[T], None] = {}
        self._jobs, self._slots = jobs, slots
        self._room = _Room(dict.fromkeys(cards, _WHOLE), jobs)
        self._locks: set[str] = set()
        # Tasks with equal needs wait in one line, best last, so only its ends are looked at.
        self._lines: dict[Hashable, tuple[_Shape, list[_Entry[T]]]] = {}
        self._shapes: dict[Hashable, _Shape | Unmet] = {}
        self._count = itertools.count()
        self._long = float("inf")

    @property
    def waiting(self) -> list[Task[T]]:
        return [task for _, line in self._lines.values() for _, task in line]

    @property
    def idle(self) -> bool:
        return not self.running and not self._lines

    def unmet(self, need: Need) -> Unmet | None:
        shape = self._shape(need, frozenset())
        return shape if isinstance(shape, Unmet) else None

    def lower_bound(self, work: Iterable[tuple[Need, float]]) -> float:
        """Return the time that this work would take if it packed perfectly."""
        on_cards = on_cpus = longest = 0.0
        for need, seconds in work:
            if not isinstance(shape := self._shape(need, frozenset()), Unmet):
                on_cards += seconds * shape.width * min(shape.groups[0].values(), default=0)
                on_cpus += seconds * shape.jobs
                longest = max(longest, seconds)
        return max(on_cards / _WHOLE / len(self.cards), on_cpus / self._jobs, longest)

    def expect(self, work: Iterable[tuple[Need, float]]) -> None:
        """Learn of all the work to come, so that tasks that would end the run late start first."""
        self._long = self.lower_bound(work) / 3

    def add(self, task: Task[T]) -> Unmet | None:
        """Queue a task, or say why it can never run."""
        shape = self._shape(task.need, task.avoid)
        if isinstance(shape, Unmet):
            return shape
        span = task.seconds + task.later
        # Wide tasks pack badly late in a run. Only on shared cards can a long one run beside them.
        full = _WHOLE in shape.groups[0].values()
        blocking = shape.jobs == self._jobs or (full and shape.width > 1)
        width = len(self.cards) + 1 if shape.jobs == self._jobs else max(shape.width, 1)
        critical = not full and span > self._long
        priority = (task.urgent, blocking, critical, width, span, -next(self._count))
        _, line = self._lines.setdefault((task.need, task.avoid), (shape, []))
        bisect.insort(line, (priority, task))
        return None

    def start(self, now: float) -> list[Lease[T]]:
        """Lease cards to every task that should start now."""
        started: list[Lease[T]] = []

        def best(key: Hashable) -> tuple[float, ...]:
            return self._lines[key][1][-1][0]

        keys = sorted(self._lines, key=best) if self._has_room() else []
        wanted_locks: set[str] = set()
        spare: _Room | None = None  # What the reserving task leaves when its time comes.
        reserved_for = now
        while keys:
            key = keys.pop()
            shape, line = self._lines[key]
            shares, end = None, -1
            if shape.locks.isdisjoint(self._locks) and shape.locks.isdisjoint(wanted_locks):
                shares = shape.place(self._room)
                if shares is None and spare is None:
                    reserved_for, spare = self._reserve(shape, now)
                elif shares is not None and spare is not None:
                    shares, end = self._borrow(shape, line, shares, spare, reserved_for - now)
            if shares is None:
                wanted_locks |= shape.locks
                continue
            lease = Lease(line.pop(end)[1], shares, shape.jobs, now)
            self._room.change(shares, shape.jobs, -1)
            self._locks |= shape.locks
            self.running[lease] = None
            started.append(lease)
            if line:
                bisect.insort(keys, key, key=best)
            else:
                del self._lines[key]
            if not self._has_room():
                break
        return started

    def finish(self, lease: Lease[T]) -> None:
        del self.running[lease]
        self._room.change(lease.shares, lease.jobs, +1)
        self._locks -= lease.task.need.locks

    def retire(self, card: Card) -> list[tuple[Task[T], Unmet]]:
        """Give a card no more work. Return the waiting tasks that now can never run."""
        self.cards.remove(card)
        waiting = self.clear()
        self._shapes.clear()
        return [(task, unmet) for task in waiting if (unmet := self.add(task))]

    def clear(self) -> list[Task[T]]:
        """Take every waiting task off the queue, best first."""
        entries = sorted((e for _, line in self._lines.values() for e in line), reverse=True)
        self._lines.clear()
        return [task for _, task in entries]

    def _has_room(self) -> bool:
        return self._room.jobs > 0 and (
            any(self._room.shares.values()) or any(not s.width for s, _ in self._lines.values())
        )

    def _reserve(self, shape: _Shape, now: float) -> tuple[float, _Room]:
        """Return when a blocked task should have room, and what will be left beside it."""
        room, time = self._room.copy(), now
        for lease in sorted(self.running, key=lambda lease: lease.started + lease.task.seconds):
            room.change(lease.shares, lease.jobs, +1)
            time = lease.started + lease.task.seconds
            if (shares := shape.place(room)) is not None:
                room.change(shares, shape.jobs, -1)
                break
        return time, room

    def _borrow(
        self,
        shape: _Shape,
        line: list[_Entry[T]],
        shares: dict[Card, int],
        spare: _Room,
        gap: float,
    ) -> tuple[dict[Card, int] | None, int]:
        """Pick the best of a line if it leaves the reservation whole, or else one short enough."""
        free = {card: min(share, spare.shares[card]) for card, share in self._room.shares.items()}
        if (beside := shape.place(_Room(free, min(self._room.jobs, spare.jobs)))) is not None:
            spare.change(beside, shape.jobs, -1)
            return beside, -1
        for end in (-1, 0):
            if line[end][1].seconds <= gap:
                return shares, end
        return None, -1

    def _shape(self, need: Need, avoid: frozenset[Card]) -> _Shape | Unmet:
        if (need, avoid) not in self._shapes:
            self._shapes[need, avoid] = self._work_out(need, avoid)
        return self._shapes[need, avoid]

    def _work_out(self, need: Need, avoid: frozenset[Card]) -> _Shape | Unmet:
        cards = suitable(need, self.cards)
        if isinstance(cards, Unmet):
            return cards
        width = len(cards) if need.cards == "all" else need.cards
        others = [card for card in cards if card not in avoid]
        if len(others) >= width and blocks(width, others) != []:
            cards = others
        groups = [cards] if need.cards in (0, "all") else blocks(width, cards) or [cards]
        on_cpu = not cards or cards[0].kind == "cpu"
        alone = need.alone or (need.exclusive and (on_cpu or need.cards == "all"))
        shares = [{card: self._share(need, card) for card in group} for group in groups]
        return _Shape(
            shares, width, self._jobs if alone else min(need.cpus, self._jobs), need.locks
        )

    def _share(self, need: Need, card: Card) -> int:
        if card.kind == "cpu":
            return 0
        by_slots = _WHOLE * need.slots // (self._slots or 1)
        by_memory = _WHOLE * need.memory // card.memory if card.memory else 0
        if by_memory and not self._slots:
            by_slots = 0
        return _WHOLE if need.exclusive else min(_WHOLE, max(by_slots, by_memory))
