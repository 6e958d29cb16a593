"""Running a request's cells in reused workers, on the runner's scheduler and pool."""

import itertools
import os
import resource
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from opvet.checking.link import Link
from opvet.checking.request import Batch, Collector, Listing, Request, kinds_of
from opvet.config import Config
from opvet.devices.cards import CPU, Card, Machine
from opvet.errors import UsageError
from opvet.results import Result, Status
from opvet.run.model import describe
from opvet.run.needs import Need
from opvet.run.processes import Exit, Pool, interrupts
from opvet.run.scheduler import Lease, Scheduler, Task

TIMEOUT = 300.0
_PATIENCE = 0.3
"""A run this short is over before a second worker could load."""
_PER_CARD = 4
"""References keep a worker on the CPU most of the time, but each takes memory on its card."""
_KINDS = {
    "cuda": ("cuda", "hip"),
    "gpu": ("cuda", "hip"),
    "rocm": ("hip",),
    "dcu": ("hip",),
    "xpu": ("intel", "kunlun"),
    "npu": ("ascend",),
}
"""The kinds of card behind a framework's name for a device, where the two differ."""


@dataclass
class _Turn:
    batch: Batch
    done: dict[str, list[str]] = field(default_factory=dict)
    """The cells that have a result, with the kinds of failure in each."""

    @property
    def left(self) -> list[str]:
        return self.batch.ids[len(self.done) :]


@dataclass(eq=False)
class _Worker:
    link: Link
    card: Card
    """The CPU for a worker with no mask."""
    lease: Lease[_Turn] | None = None
    since: float = 0.0
    """When its current cell began."""
    proven: bool = False
    """Whether it has given a result."""


class Crew:
    def __init__(
        self, request: Request, collector: Collector, jobs: int | None, timeout: float | None
    ) -> None:
        self._request, self._collector = request, collector
        self._jobs, self._timeout = jobs, timeout
        self._notes = collector.report.notes
        self._machine = Machine([CPU])
        self._scheduler = Scheduler[_Turn]([CPU], 1)
        self._pool = Pool[_Worker]()
        self._workers: list[_Worker] = []
        self._unserved: list[Lease[_Turn]] = []
        self._ids: set[str] | None = None
        self._listed_at = 0.0
        self._most: dict[Card, tuple[int, str]] = {}
        """Where a worker failed to start, how many were left there, and the cause."""
        self._mistakes: dict[str | None, UsageError] = {}
        self._interrupted = False

    @property
    def _staff(self) -> list[_Worker]:
        return [worker for worker in self._workers if not worker.link.dismissed]

    def run(self) -> None:
        # Each worker takes five descriptors here. The workers themselves keep the old limit.
        with suppress(ValueError, OSError):
            ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))
        try:
            with self._pool, interrupts(self._interrupt):
                self._work()
        finally:
            for worker in self._workers:
                worker.link.close()
        if self._interrupted and (self._ids is None or self._collector.awaited):
            self._collector.interrupt()

    def _interrupt(self) -> None:
        self._interrupted = True
        self._pool.wake()

    def _work(self) -> None:
        self._find_cards(self._request.devices)
        self._start(self._machine.cards[0])
        while (self._ids is None or self._collector.awaited) and not self._interrupted:
            self._listen()
            # Of several mistakes, the first in the listing is told, whichever was met first.
            if mistake := self._mistakes.get(self._collector.awaited):
                raise mistake
            self._dispatch()
            self._collector.checkpoint()
        for worker in self._workers:
            worker.link.dismiss()
        while self._workers and not self._interrupted:
            self._listen()

    def _find_cards(self, devices: Collection[str]) -> None:
        """Use masks if the one accelerator has no index, as a mask would change an index."""
        names = {name for name in devices if name.partition(":")[0] != "cpu"}
        if len(names) != 1 or ":" in (name := names.pop()):
            return
        from opvet.devices import discovery

        machine, kinds = discovery.discover(Config.find()), _KINDS.get(name, (name,))
        cards = [card for card in machine.cards if card.kind in kinds and card.kind != "cpu"]
        if cards and machine.masks[cards[0].kind].variable:
            machine.cards = [card for card in cards if card.kind == cards[0].kind]
            self._machine = machine
        elif problems := [machine.problems[kind] for kind in kinds if kind in machine.problems]:
            self._notes.append(f"only the default {name} device was used: {'; '.join(problems)}")

    def _plan(self, listing: Listing) -> None:
        self._ids, self._listed_at = set(listing.ids), time.monotonic()
        self._collector.expect(listing)
        if not self._request.devices:
            self._find_cards(listing.devices)
        cards = self._machine.cards
        for worker in self._workers:
            if worker.card not in cards:
                worker.link.dismiss()
        jobs = max(len(os.sched_getaffinity(0)), len(cards))
        if any(name.partition(":")[0] != "cpu" for name in listing.devices):
            jobs = min(jobs, _PER_CARD * len(cards))
        jobs = self._jobs or jobs
        self._scheduler = Scheduler(cards, jobs, slots=-(-jobs // len(cards)))
        for batch in listing.batches:
            self._scheduler.add(Task(_Turn(batch), Need(exclusive=batch.huge)))

    def _dispatch(self) -> None:
        """Give each lease to the first worker on its card that is free, and start what lacks."""
        now, staff = time.monotonic(), self._staff
        self._unserved += self._scheduler.start(now)
        for worker in staff:
            lease = next((each for each in self._unserved if worker.card in each.shares), None)
            if lease and worker.link.ready and not worker.lease:
                self._unserved.remove(lease)
                worker.lease, worker.since = lease, now
                worker.link.order(lease.task.work.batch.ids, lease.task.work.done)
        present = Counter(worker.card for worker in staff)
        for card, wanted in Counter(lease.cards[0] for lease in self._scheduler.running).items():
            most, cause = self._most.get(card, (wanted, ""))
            if not most:
                self._abandon(card, cause)
            elif not staff or now > self._listed_at + _PATIENCE:
                for _ in range(min(wanted, most) - present[card]):
                    self._start(card)

    def _start(self, card: Card) -> None:
        link = Link(self._request, self._timeout or TIMEOUT, first=self._ids is None)
        self._workers.append(worker := _Worker(link, card))
        self._pool.watch(link.inputs)
        masks = {} if card is CPU else self._machine.environment([card])
        self._pool.start(worker, link.launch(masks))

    def _listen(self) -> None:
        exits = self._pool.wait(0.1)
        for worker in list(self._workers):
            for verb, value in worker.link.receive():
                if verb == "ready":
                    self._welcome(worker, value)
                elif verb == "mistake":
                    self._take_mistake(worker, value)
                else:
                    self._take_result(worker, value, last=verb == "last result")
        for worker, ended in exits:
            if not worker.link.dismissed:
                self._take_death(worker, ended)
            elif ended.code and ended.timed_out is None and worker.proven:
                self._note_end(worker, ended)
            self._workers.remove(worker)
            self._pool.unwatch(worker.link.inputs)
            worker.link.close()

    def _welcome(self, worker: _Worker, listing: Listing) -> None:
        if self._ids is None:
            self._plan(listing)
        elif set(listing.ids) != self._ids:
            self._failed_to_start(worker, "it lists other cells than the first worker did")

    def _take_result(self, worker: _Worker, result: Result, last: bool) -> None:
        assert worker.lease
        turn = worker.lease.task.work
        turn.done[result.id] = kinds_of(result)
        worker.proven, worker.since = True, time.monotonic()
        if worker.card is not CPU:
            result.details["cards"] = [worker.card.id]
        if last:
            worker.link.dismiss()
        if last or not turn.left:
            self._release(worker)
        self._collector.add(result)

    def _take_mistake(self, worker: _Worker, mistake: UsageError) -> None:
        if self._ids is None:
            raise mistake
        if worker.lease:
            self._mistakes[worker.lease.task.work.left[0]] = mistake
            worker.link.dismiss()
            self._release(worker, again=False)
        else:
            self._failed_to_start(worker, mistake.message)

    def _take_death(self, worker: _Worker, ended: Exit) -> None:
        cell, reproduce, step = worker.link.activity
        if self._ids is None:
            raise UsageError(f"the worker ended {step or 'while starting'}: {_fate(ended)}")
        if worker.lease and cell == worker.lease.task.work.left[0]:
            status = Status.CRASH if ended.timed_out is None else Status.TIMEOUT
            if self._timeout and status is Status.TIMEOUT:
                reproduce += f" --timeout {self._timeout:g}"
            message = f"{_fate(ended)} {step}\nreproduce: {reproduce}"
            details = {"case": step, "reproduce": reproduce}
            result = Result(cell, status, time.monotonic() - worker.since, message, details)
            self._take_result(worker, result, last=True)
            return
        worker.link.dismiss()
        self._release(worker)
        if worker.proven:
            self._note_end(worker, ended)
        else:
            self._failed_to_start(worker, f"{_fate(ended)} {step}".rstrip())

    def _note_end(self, worker: _Worker, ended: Exit) -> None:
        self._notes.append(f"a worker ended after {worker.link.activity.cell}: {_fate(ended)}")

    def _release(self, worker: _Worker, again: bool = True) -> None:
        if lease := worker.lease:
            worker.lease, worker.link.busy = None, False
            self._end(lease, again)

    def _end(self, lease: Lease[_Turn], again: bool) -> None:
        self._scheduler.finish(lease)
        if again and lease.task.work.left:
            self._scheduler.add(Task(lease.task.work, lease.task.need, urgent=True))

    def _failed_to_start(self, worker: _Worker, cause: str) -> None:
        worker.link.dismiss()
        where = "" if worker.card is CPU else f" on {worker.card}"
        cause = f"a worker could not start{where}: {cause}"
        self._most[worker.card] = sum(other.card is worker.card for other in self._staff), cause
        if cause not in self._notes:
            self._notes.append(cause)

    def _abandon(self, card: Card, cause: str) -> None:
        """No worker starts on this card, so its work goes to the others or is not run."""
        for lease in [lease for lease in self._unserved if card in lease.shares]:
            self._unserved.remove(lease)
            self._end(lease, again=True)
        if len(self._scheduler.cards) > 1:
            self._scheduler.retire(card)
            return
        for name in itertools.chain(*(task.work.left for task in self._scheduler.clear())):
            self._collector.add(Result(name, Status.ERROR, message=f"not run: {cause}"))


def _fate(ended: Exit) -> str:
    return describe(ended)[1] or "exit code 0"
