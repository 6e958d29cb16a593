"""Running a request's cells in reused workers, so that a crash costs one cell."""

import itertools
import signal
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass, field

from msgspec import UNSET
from msgspec.structs import replace

from opvet.cells import CheckDetails, FindingDetails, kinds_of
from opvet.checking.workers import messages
from opvet.checking.workers.heartbeat import Activity
from opvet.checking.workers.request import CellListing, Collector, Request
from opvet.devices.cards import CPU, Card, Host, Machine
from opvet.devices.names import card_kinds
from opvet.errors import UsageError
from opvet.processes.executor import MOST_LOSSES, Executor, HostChanges
from opvet.processes.needs import Need
from opvet.processes.pool import ProcessExit, describe, interrupts
from opvet.processes.scheduler import Lease, Scheduler, Task
from opvet.redaction import Secrets
from opvet.report.streams import relay
from opvet.results import Result, Status

TIMEOUT = 300.0
_SECOND_WORKER_DELAY = 0.3
"""A run this short is over before a second worker could load."""
_BAD_MEMORY = (-signal.SIGABRT, -signal.SIGSEGV)
_PER_CARD = 4
"""References keep a worker on the CPU most of the time, but each takes memory on its card."""


@dataclass
class _BatchProgress:
    ids: list[str]
    done: dict[str, list[str]] = field(default_factory=dict)
    """The cells that have a result, with the kinds of failure in each."""
    losses: int = 0
    """How many hosts were lost under its next cell."""

    @property
    def left(self) -> list[str]:
        return [name for name in self.ids if name not in self.done]


@dataclass(eq=False)
class _Worker:
    number: int
    card: Card
    """The CPU for a worker with no mask."""
    lease: Lease[_BatchProgress] | None = None
    since: float = 0.0
    """When its current cell began."""
    finished: list[str] = field(default_factory=list)
    """The cells that it has given a result for."""
    ready: bool = False
    dismissed: bool = False


class CheckDispatcher:
    """Owns the workers and the queue of batches, and gives their results to the collector.

    The first worker lists the cells. A worker that crashes or times out fails the cell that it was
    on, and the rest of its batch goes to another. After `run`, every listed cell has exactly one
    result, unless the report is marked as interrupted.
    """

    def __init__(
        self,
        request: Request,
        collector: Collector,
        jobs: int | None,
        timeout: float | None,
        executor: Executor[messages.Order],
    ) -> None:
        """`jobs` is for each host."""
        self._request, self._collector = request, collector
        self._jobs, self._timeout = jobs, timeout
        self._notes = collector.report.notes
        self._executor = executor
        self._accelerators: set[str] = set()
        """The devices other than the CPU, as the user named them."""
        self._hosts: dict[str, Host] = {}
        """Those in use, each with only the cards that get workers."""
        self._require_devices = False
        """Whether a host must have the accelerators."""
        self._scheduler = Scheduler[_BatchProgress]([], {})
        self._workers: dict[int, _Worker] = {}
        self._numbers = itertools.count(1)
        self._unserved: list[Lease[_BatchProgress]] = []
        self._ids: set[str] | None = None
        self._listed_at = 0.0
        self._limits: dict[Card, tuple[int, str]] = {}
        """Where a worker failed to start, how many were left there, and the cause."""
        self._usage_errors: dict[str | None, UsageError] = {}
        self._interrupted = False
        self._secrets = Secrets()

    @property
    def _active(self) -> list[_Worker]:
        return [worker for worker in self._workers.values() if not worker.dismissed]

    def run(self) -> None:
        self._executor.open()
        with closing(self._executor):
            self._executor.require(self._request.files)
            # Closing can take seconds, which a second Ctrl-C must not cut short.
            with interrupts(self._interrupt), closing(self._executor):
                self._work()
        self._notes += self._executor.notes
        if self._interrupted and (self._ids is None or self._collector.awaited):
            self._collector.interrupt()

    def _interrupt(self) -> None:
        self._interrupted = True
        self._executor.wake()

    def _work(self) -> None:
        self._choose_hosts(self._request.devices)
        self._start_first()
        while (self._ids is None or self._collector.awaited) and not self._interrupted:
            self._listen()
            # Of several errors, the first in the listing is raised, whichever happened first.
            if error := self._usage_errors.get(self._collector.awaited):
                raise error
            self._dispatch()
            self._collector.checkpoint()
        for worker in self._active:
            self._dismiss(worker)
        while self._workers and not self._interrupted:
            self._listen()

    def _choose_hosts(self, devices: Collection[str]) -> None:
        self._accelerators = {name for name in devices if name.partition(":")[0] != "cpu"}
        hosts = self._executor.hosts(with_cards=self._to_spread() is not None)
        # If no host is seen to have the devices, use them all and let the framework decide.
        self._require_devices = any(map(self._has_devices, hosts))
        self._hosts.clear()
        self._add_hosts(hosts)

    def _to_spread(self) -> str | None:
        """Name the one accelerator, if it has no index, as a mask would change an index."""
        name = min(self._accelerators, default="")
        return name if len(self._accelerators) == 1 and ":" not in name else None

    def _has_devices(self, host: Host) -> bool:
        kinds = {card.kind for card in host.accelerators}
        return all(kinds.intersection(card_kinds(name)) for name in self._accelerators)

    def _add_hosts(self, hosts: Iterable[Host]) -> list[Host]:
        taken = []
        for host in sorted(hosts, key=lambda host: -len(host.accelerators)):
            if self._require_devices and not self._has_devices(host):
                continue
            name, found = self._to_spread(), host.machine
            kinds = card_kinds(name) if name else []
            cards = [card for card in host.accelerators if card.kind in kinds]
            machine = Machine([replace(CPU, host=host.name)])
            if cards and found.masks[cards[0].kind].variable:
                machine = Machine([c for c in cards if c.kind == cards[0].kind], found.masks)
            elif problems := [found.problems[kind] for kind in kinds if kind in found.problems]:
                self._note(f"only the default {name} device was used: {'; '.join(problems)}")
            taken.append(Host(host.name, machine, host.cores))
        self._hosts |= {host.name: host for host in taken}
        return taken

    def _start_first(self) -> None:
        if not self._hosts:
            raise UsageError("every worker of the cluster was lost before the cells were listed")
        self._start(next(iter(self._hosts.values())).machine.cards[0])

    def _jobs_on(self, host: Host) -> int:
        cards = len(host.machine.cards)
        jobs = max(host.cores, cards)
        return self._jobs or (min(jobs, _PER_CARD * cards) if self._accelerators else jobs)

    def _plan(self, listing: CellListing) -> None:
        self._ids, self._listed_at = set(listing.ids), time.monotonic()
        self._collector.expect(listing)
        if not self._request.devices:
            self._choose_hosts(listing.devices)
        hosts = self._hosts.values()
        cards = [card for host in hosts for card in host.machine.cards]
        for worker in self._active:
            if worker.card not in cards:
                self._dismiss(worker)
        jobs = {host.name: self._jobs_on(host) for host in hosts}
        slots = max((-(-jobs[h.name] // len(h.machine.cards)) for h in hosts), default=1)
        self._scheduler = Scheduler(cards, jobs, slots)
        for batch in listing.batches:
            self._queue(Task(_BatchProgress(batch.ids), Need(exclusive=batch.huge)))

    def _queue(self, task: Task[_BatchProgress]) -> None:
        if unmet := self._scheduler.add(task):
            self._refuse(task.work.left, f"a worker was lost, and it {unmet.reason}")

    def _refuse(self, names: Iterable[str], cause: str) -> None:
        for name in names:
            details = {} if "" in self._hosts else {"worker": None}
            self._collector.add(Result(name, Status.ERROR, 0, f"not run: {cause}", details))

    def _change_hosts(self, host_changes: HostChanges) -> None:
        """Go on with each batch of a lost host from its first cell that has no result."""
        lost = host_changes.lost
        self._hosts = {name: host for name, host in self._hosts.items() if name not in lost}
        self._limits = {card: most for card, most in self._limits.items() if card.host not in lost}
        served = {worker.lease for worker in self._workers.values()}
        self._workers = {n: w for n, w in self._workers.items() if w.card.host not in lost}
        self._unserved = [lease for lease in self._unserved if lease.host not in lost]
        joined = self._add_hosts(host_changes.joined)
        if self._ids is None:
            if not self._workers:
                self._start_first()
            return
        cards = [card for host in joined for card in host.machine.cards]
        jobs = {host.name: self._jobs_on(host) for host in joined}
        leases, waiting = self._scheduler.change_hosts(lost, cards, jobs)
        for lease in leases:
            progress = lease.task.work
            progress.losses += lease in served
            if progress.losses == MOST_LOSSES:
                self._refuse(progress.left[:1], f"{MOST_LOSSES} workers were lost while it ran")
                progress.done[progress.left[0]], progress.losses = [], 0
            if progress.left:
                self._queue(Task(progress, lease.task.need, urgent=True))
        for task in waiting:
            self._queue(task)

    def _dispatch(self) -> None:
        """Give each lease to the first free worker on its card, and start more if needed."""
        now, active = time.monotonic(), self._active
        self._unserved += self._scheduler.start(now)
        for worker in active:
            lease = next((each for each in self._unserved if worker.card in each.cards), None)
            if lease and worker.ready and not worker.lease:
                self._unserved.remove(lease)
                worker.lease, worker.since = lease, now
                self._send(worker, messages.RunBatch(lease.task.work.ids, lease.task.work.done))
        present = Counter(worker.card for worker in active)
        for card, wanted in Counter(lease.cards[0] for lease in self._scheduler.running).items():
            most, cause = self._limits.get(card, (wanted, ""))
            if not most:
                self._abandon(card, cause)
            elif not active or now > self._listed_at + _SECOND_WORKER_DELAY:
                for _ in range(min(wanted, most) - present[card]):
                    self._start(card)

    def _start(self, card: Card) -> None:
        worker = _Worker(next(self._numbers), card)
        self._workers[worker.number] = worker
        masks = {} if card.kind == "cpu" else self._hosts[card.host].machine.environment([card])
        self._send(worker, messages.StartWorker(masks, self._timeout or TIMEOUT, self._ids is None))

    def _send(self, worker: _Worker, order: messages.Order) -> None:
        self._executor.send(worker.card.host, worker.number, order)

    def _dismiss(self, worker: _Worker) -> None:
        worker.dismissed = True
        self._send(worker, messages.Dismiss())

    def _listen(self) -> None:
        for number, event in self._executor.wait(0.1):
            worker = self._workers[number]
            match event:
                case messages.Printed(stream, lines):
                    relay(lines, getattr(sys, stream), self._secrets)
                case messages.Ready(listing):
                    worker.ready = True
                    self._take_listing(worker, listing)
                case messages.CellFinished(result, retiring):
                    self._take_result(worker, result, retiring)
                case messages.BadInput(error):
                    self._take_usage_error(worker, error)
                case messages.WorkerExited(ended, activity):
                    self._take_end(worker, ended, activity)
                    del self._workers[number]
        if host_changes := self._executor.host_changes():
            self._change_hosts(host_changes)

    def _take_listing(self, worker: _Worker, listing: CellListing) -> None:
        if self._ids is None:
            self._plan(listing)
        elif set(listing.ids) != self._ids:
            self._failed_to_start(worker, "it lists other cells than the first worker did")

    def _take_result(self, worker: _Worker, result: Result, retiring: bool) -> None:
        assert worker.lease
        progress = worker.lease.task.work
        progress.done[result.id], progress.losses = kinds_of(result), 0
        worker.finished.append(result.id)
        worker.since = time.monotonic()
        if worker.card.kind != "cpu":
            result.details["cards"] = [worker.card.id]
        if worker.card.host:
            result.details["worker"] = worker.card.host
        if retiring:
            self._dismiss(worker)
        if retiring or not progress.left:
            self._release(worker)
        self._collector.add(result)

    def _take_usage_error(self, worker: _Worker, error: UsageError) -> None:
        if self._ids is None:
            raise error
        if worker.lease:
            self._usage_errors[worker.lease.task.work.left[0]] = error
            self._dismiss(worker)
            self._release(worker, again=False)
        else:
            self._failed_to_start(worker, error.message)

    def _take_end(self, worker: _Worker, ended: ProcessExit, last: Activity) -> None:
        cell, reproduce, step, findings = last
        if worker.dismissed:
            if ended.code and ended.timed_out is None and worker.finished:
                self._note_end(cell, ended)
            return
        if self._ids is None:
            raise UsageError(f"the worker ended {step or 'while starting'}: {_describe_end(ended)}")
        # It may have been tracing a later cell ahead.
        if worker.lease and cell in worker.lease.task.work.left:
            status = Status.CRASH if ended.timed_out is None else Status.TIMEOUT
            if self._timeout and status is Status.TIMEOUT:
                reproduce += f" --timeout {self._timeout:g}"
            earlier = "".join(f"\nbefore that, {kind}: {summary}" for kind, summary in findings)
            message = f"{_describe_end(ended)} {step}{earlier}\nreproduce: {reproduce}"
            found = [FindingDetails(*each) for each in findings]
            details = CheckDetails(found or UNSET, case=step, reproduce=reproduce).encode()
            result = Result(cell, status, time.monotonic() - worker.since, message, details)
            self._doubt_the_blame(worker, cell, ended)
            self._take_result(worker, result, retiring=True)
            return
        self._dismiss(worker)
        self._release(worker)
        if worker.finished:
            self._note_end(cell, ended)
        else:
            self._failed_to_start(worker, f"{_describe_end(ended)} {step}".rstrip())

    def _doubt_the_blame(self, worker: _Worker, cell: str, ended: ProcessExit) -> None:
        """A damaged heap ends the process that next touches it, whichever kernel that is in."""
        if ended.code not in _BAD_MEMORY or Status.CRASH in self._request.known_kinds(cell):
            return
        kernel = cell.rsplit("/", 3)[0]
        if others := [name for name in worker.finished if not name.startswith(f"{kernel}/")]:
            self._notes.append(
                f"if {cell} does not crash alone, another kernel may have damaged its worker's"
                f" memory; the last to run there was {others[-1]}"
            )

    def _note_end(self, cell: str, ended: ProcessExit) -> None:
        self._notes.append(f"a worker ended after {cell}: {_describe_end(ended)}")

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)

    def _release(self, worker: _Worker, again: bool = True) -> None:
        if lease := worker.lease:
            worker.lease = None
            self._end(lease, again)

    def _end(self, lease: Lease[_BatchProgress], again: bool) -> None:
        self._scheduler.finish(lease)
        if again and lease.task.work.left:
            self._queue(Task(lease.task.work, lease.task.need, urgent=True))

    def _failed_to_start(self, worker: _Worker, cause: str) -> None:
        self._dismiss(worker)
        where = "" if worker.card == CPU else f" on {worker.card}"
        cause = f"a worker could not start{where}: {cause}"
        self._limits[worker.card] = (
            sum(other.card == worker.card for other in self._active),
            cause,
        )
        self._note(cause)

    def _abandon(self, card: Card, cause: str) -> None:
        """No worker starts on this card, so its work goes to the others or is not run."""
        for lease in [lease for lease in self._unserved if card in lease.cards]:
            self._unserved.remove(lease)
            self._end(lease, again=True)
        for task, _ in self._scheduler.retire(card):
            self._refuse(task.work.left, cause)


def _describe_end(ended: ProcessExit) -> str:
    return describe(ended)[1] or "exit code 0"
