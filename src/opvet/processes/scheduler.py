"""One queue of tasks over shared cards. It starts nothing and reads no clock.

Tasks start in order of priority. The first that finds no room reserves what it needs, and later
ones may borrow that only if they should be done before it could start, so none starves.

The cards may be on several hosts. A task stays within one, while locks and `alone` span them all.
"""

import bisect
import itertools
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from opvet.devices.cards import Card
from opvet.processes.needs import COUNTED, Need, Unmet, blocks, suitable
from opvet.processes.resources import WHOLE, Choices, choices_for, serve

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
    host: str | None = None
    """The only host that will do."""


class Allocation(NamedTuple):
    host: str
    shares: dict[Card, int]
    jobs: int
    run_share: int
    """WHOLE for a task that must run alone, and 1 for any other, so that the two never overlap."""
    served: Sequence[Card] = ()
    """The unit for each of its resource requests."""


@dataclass(eq=False, slots=True)
class Lease(Generic[T]):
    task: Task[T]
    allocation: Allocation
    started: float

    @property
    def host(self) -> str:
        return self.allocation.host

    @property
    def cards(self) -> list[Card]:
        return [card for card in self.allocation.shares if card.kind != COUNTED]

    @property
    def served(self) -> list[tuple[str, Card]]:
        names = (request.name for request in self.task.need.resources)
        return list(zip(names, self.allocation.served, strict=True))


@dataclass(slots=True)
class _Capacity:
    """The free shares of cards, job slots of hosts and share of the run."""

    shares: dict[Card, int]
    jobs: dict[str, int]
    run_share: int

    def copy(self) -> "_Capacity":
        return _Capacity(dict(self.shares), dict(self.jobs), self.run_share)

    def within(self, other: "_Capacity") -> "_Capacity":
        return _Capacity(
            {card: min(share, other.shares[card]) for card, share in self.shares.items()},
            {host: min(jobs, other.jobs[host]) for host, jobs in self.jobs.items()},
            min(self.run_share, other.run_share),
        )

    def change(self, allocation: Allocation, sign: int) -> None:
        self.jobs[allocation.host] += sign * allocation.jobs
        self.run_share += sign * allocation.run_share
        for card, share in allocation.shares.items():
            self.shares[card] += sign * share

    def emptiness(self, allocation: Allocation) -> tuple[int, int]:
        shares = (self.shares[card] for card in allocation.shares)
        return min(shares, default=0), self.jobs[allocation.host]


@dataclass(slots=True)
class _Fit:
    """A need, worked out for one host."""

    host: str
    groups: list[dict[Card, int]]
    """Sets of cards that go together, with the share taken of each."""
    width: int
    jobs: int
    run_share: int
    choices: Choices

    def place(self, room: _Capacity) -> Allocation | None:
        """Choose the emptiest cards with room."""
        if room.jobs[self.host] < self.jobs or room.run_share < self.run_share:
            return None
        for group in self.groups:
            free = [card for card, share in group.items() if room.shares[card] >= share]
            if len(free) >= self.width:
                chosen = sorted(free, key=room.shares.__getitem__, reverse=True)[: self.width]
                shares = {card: group[card] for card in free if card in chosen}
                return self._with_resources(shares, room)
        return None

    def _with_resources(self, shares: dict[Card, int], room: _Capacity) -> Allocation | None:
        served = serve(self.choices, room.shares) if self.choices else []
        if served is None:
            return None
        for unit, choices in zip(served, self.choices, strict=True):
            shares[unit] = shares.get(unit, 0) + choices[unit]
        return Allocation(self.host, shares, self.jobs, self.run_share, served)


@dataclass(slots=True)
class _Demand:
    """A need, worked out for each host that can meet it."""

    fits: list[_Fit]
    locks: frozenset[str]

    def place(self, room: _Capacity) -> Allocation | None:
        if len(self.fits) == 1:
            return self.fits[0].place(room)
        allocations = (allocation for fit in self.fits if (allocation := fit.place(room)))
        return max(allocations, key=room.emptiness, default=None)


_Entry = tuple[tuple[float, ...], Task[T]]
_Key = tuple[Need, frozenset[Card], str | None]
_NEAREST_FIRST = ("unknown", "too small", "other hardware")


class Scheduler(Generic[T]):
    """Owns the waiting tasks and the leases, which never overfill a card or a host."""

    def __init__(
        self, cards: Sequence[Card], jobs: int | Mapping[str, int], slots: int | None = None
    ) -> None:
        """`jobs` is for each host. Without `slots`, only tasks that name their memory share."""
        self.cards = list(cards)
        self.running: dict[Lease[T], None] = {}
        self._jobs, self._slots = {"": jobs} if isinstance(jobs, int) else dict(jobs), slots
        self._room = _Capacity(dict.fromkeys(cards, WHOLE), dict(self._jobs), WHOLE)
        self._locks: set[str] = set()
        # Tasks with equal needs wait in one queue, best last, so only its ends are looked at.
        self._queues: dict[Hashable, tuple[_Demand, list[_Entry[T]]]] = {}
        self._demands: dict[_Key, _Demand | Unmet] = {}
        self._count = itertools.count()
        self._long = float("inf")
        self._accelerated = any(card.kind != "cpu" for card in cards)

    @property
    def waiting(self) -> list[Task[T]]:
        return [task for _, queue in self._queues.values() for _, task in queue]

    @property
    def idle(self) -> bool:
        return not self.running and not self._queues

    def unmet(self, need: Need, host: str | None = None) -> Unmet | None:
        demand = self._demand((need, frozenset(), host))
        return demand if isinstance(demand, Unmet) else None

    def has_room_for(self, need: Need, host: str) -> bool:
        """Tell whether a task could start on a host now, with no other kept waiting."""
        demand = self._demand((need, frozenset(), host))
        if self._queues or isinstance(demand, Unmet) or not demand.locks.isdisjoint(self._locks):
            return False
        return demand.place(self._room) is not None

    def lower_bound(self, work: Iterable[tuple[Need, float]]) -> float:
        """Return the time that this work would take if it packed perfectly."""
        on_cards = on_cpus = longest = 0.0
        for need, seconds in work:
            if not isinstance(demand := self._demand((need, frozenset(), None)), Unmet):
                fit = demand.fits[0]
                on_cards += seconds * fit.width * min(fit.groups[0].values(), default=0)
                on_cpus += seconds * fit.jobs
                longest = max(longest, seconds)
        return longest and max(
            on_cards / WHOLE / len(self.cards), on_cpus / sum(self._jobs.values()), longest
        )

    def expect(self, work: Iterable[tuple[Need, float]]) -> None:
        """Learn of all the work to come, so that tasks that would end the run late start first."""
        self._long = self.lower_bound(work) / 3

    def add(self, task: Task[T]) -> Unmet | None:
        """Queue a task, or say why it can never run."""
        demand = self._demand(key := (task.need, task.avoid, task.host))
        if isinstance(demand, Unmet):
            return demand
        span, fit = task.seconds + task.later, demand.fits[0]
        # Wide tasks pack badly late in a run. Only on shared cards can a long one run beside them.
        full, fills_host = WHOLE in fit.groups[0].values(), fit.jobs == self._jobs[fit.host]
        blocking = fills_host or (full and fit.width > 1)
        hosts = len(self._jobs) if task.need.alone else 1
        width = len(self.cards) + hosts if fills_host else max(fit.width, 1)
        critical = not full and span > self._long
        # A task that is tied to a host cannot be left for whichever is free at the end.
        tied = task.host is not None
        priority = (task.urgent, blocking, critical, width, tied, span, -next(self._count))
        _, queue = self._queues.setdefault(key, (demand, []))
        bisect.insort(queue, (priority, task))
        return None

    def start(self, now: float) -> list[Lease[T]]:
        """Lease cards to every task that should start now."""
        started: list[Lease[T]] = []

        def best(key: Hashable) -> tuple[float, ...]:
            return self._queues[key][1][-1][0]

        keys = sorted(self._queues, key=best) if self._has_room() else []
        wanted_locks: set[str] = set()
        spare: _Capacity | None = None  # What the reserving task leaves when its time comes.
        reserved_for = now
        while keys:
            key = keys.pop()
            demand, queue = self._queues[key]
            allocation, end = None, -1
            if demand.locks.isdisjoint(self._locks) and demand.locks.isdisjoint(wanted_locks):
                allocation = demand.place(self._room)
                if allocation is None and spare is None:
                    reserved_for, spare = self._reserve(demand, now)
                elif allocation is not None and spare is not None:
                    allocation, end = self._borrow(
                        demand, queue, allocation, spare, reserved_for - now
                    )
            if allocation is None:
                wanted_locks |= demand.locks
                continue
            lease = Lease(queue.pop(end)[1], allocation, now)
            self._room.change(allocation, -1)
            self._locks |= demand.locks
            self.running[lease] = None
            started.append(lease)
            if queue:
                bisect.insort(keys, key, key=best)
            else:
                del self._queues[key]
            if not self._has_room():
                break
        return started

    def finish(self, lease: Lease[T]) -> None:
        del self.running[lease]
        self._room.change(lease.allocation, +1)
        self._locks -= lease.task.need.locks

    def retire(self, card: Card) -> list[tuple[Task[T], Unmet]]:
        """Give a card no more work. Return the waiting tasks that now can never run."""
        self.cards.remove(card)
        waiting = self.clear()
        self._demands.clear()
        return [(task, unmet) for task in waiting if (unmet := self.add(task))]

    def change_hosts(
        self, gone: Collection[str], cards: Sequence[Card], jobs: Mapping[str, int]
    ) -> tuple[list[Lease[T]], list[Task[T]]]:
        """Drop some hosts and add others. Return the leases that ended, and all that waited."""
        lost = [lease for lease in self.running if lease.host in gone]
        for lease in lost:
            self.finish(lease)
        self.cards = [*(card for card in self.cards if card.host not in gone), *cards]
        self._accelerated |= any(card.kind != "cpu" for card in cards)
        room = self._room
        room.shares = {card: free for card, free in room.shares.items() if card.host not in gone}
        room.shares |= dict.fromkeys(cards, WHOLE)
        for counts in (self._jobs, room.jobs):
            for host in gone:
                counts.pop(host, None)
            counts.update(jobs)
        self._demands.clear()
        return lost, self.clear()

    def clear(self) -> list[Task[T]]:
        """Take every waiting task off the queue, best first."""
        entries = sorted((e for _, queue in self._queues.values() for e in queue), reverse=True)
        self._queues.clear()
        return [task for _, task in entries]

    def _has_room(self) -> bool:
        return any(self._room.jobs.values()) and (
            any(self._room.shares.values())
            or any(not demand.fits[0].width for demand, _ in self._queues.values())
        )

    def _reserve(self, demand: _Demand, now: float) -> tuple[float, _Capacity]:
        """Return when a blocked task should have room, and what will be left beside it."""
        room, time = self._room.copy(), now
        for lease in sorted(self.running, key=lambda lease: lease.started + lease.task.seconds):
            room.change(lease.allocation, +1)
            time = lease.started + lease.task.seconds
            if (allocation := demand.place(room)) is not None:
                room.change(allocation, -1)
                break
        return time, room

    def _borrow(
        self,
        demand: _Demand,
        queue: list[_Entry[T]],
        allocation: Allocation,
        spare: _Capacity,
        gap: float,
    ) -> tuple[Allocation | None, int]:
        """Pick the best of a queue if it leaves the reservation whole, or else one short enough."""
        if (beside := demand.place(self._room.within(spare))) is not None:
            spare.change(beside, -1)
            return beside, -1
        for end in (-1, 0):
            if queue[end][1].seconds <= gap:
                return allocation, end
        return None, -1

    def _demand(self, key: _Key) -> _Demand | Unmet:
        if key not in self._demands:
            self._demands[key] = self._work_out(*key)
        return self._demands[key]

    def _work_out(self, need: Need, avoid: frozenset[Card], only: str | None) -> _Demand | Unmet:
        hosts: dict[str, list[Card]] = {}
        for card in self.cards:
            if only in (None, card.host):
                hosts.setdefault(card.host, []).append(card)
        if self._accelerated and need.cards and not need.vendor:
            # Where there are cards, a host without any must not quietly stand in for one.
            hosts = {h: cards for h, cards in hosts.items() if any(c.kind != "cpu" for c in cards)}
        answers = [self._fit(need, avoid, cards) for cards in hosts.values()]
        if fits := [fit for fit in answers if isinstance(fit, _Fit)]:
            clear = [fit for fit in fits if all(map(avoid.isdisjoint, fit.groups))]
            return _Demand(clear or fits, need.locks)
        refusals = [unmet for unmet in answers if isinstance(unmet, Unmet)]
        if not refusals:
            return Unmet("too small", "has nowhere to run")
        cause = min((unmet.cause for unmet in refusals), key=_NEAREST_FIRST.index)
        reasons = dict.fromkeys(unmet.reason for unmet in refusals if unmet.cause == cause)
        return Unmet(cause, " | ".join(reasons))

    def _fit(self, need: Need, avoid: frozenset[Card], present: list[Card]) -> _Fit | Unmet:
        cards, host = suitable(need, present), present[0].host
        if isinstance(cards, Unmet):
            return cards
        if isinstance(choices := choices_for(need, present, avoid), Unmet):
            return choices
        for unit in itertools.chain(*choices):
            self._room.shares.setdefault(unit, WHOLE)
        width = len(cards) if need.cards == "all" else need.cards
        others = [card for card in cards if card not in avoid]
        if len(others) >= width and blocks(width, others) != []:
            cards = others
        groups = [cards] if need.cards in (0, "all") else blocks(width, cards) or [cards]
        on_cpu = not need.width or present[0].kind == "cpu"
        fills_host = need.alone or (need.exclusive and (on_cpu or need.cards == "all"))
        shares = [{card: self._share(need, card) for card in group} for group in groups]
        jobs = self._jobs[host] if fills_host else min(need.cpus, self._jobs[host])
        return _Fit(host, shares, width, jobs, WHOLE if need.alone else 1, choices)

    def _share(self, need: Need, card: Card) -> int:
        if card.kind == "cpu":
            return 0
        by_slots = WHOLE * need.slots // (self._slots or 1)
        by_memory = WHOLE * need.memory // card.memory if card.memory else 0
        if by_memory and not self._slots:
            by_slots = 0
        return WHOLE if need.exclusive else min(WHOLE, max(by_slots, by_memory))
