"""The loop that takes jobs from the scheduler to an executor, and their verdicts back."""

import graphlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from opvet.devices.cards import Host
from opvet.processes.executor import MOST_LOSSES, Executor, HostChanges
from opvet.processes.logs import Log
from opvet.processes.needs import Unmet
from opvet.processes.quarantine import Quarantine
from opvet.processes.scheduler import Lease, Scheduler, Task
from opvet.results import Result, Status
from opvet.run.executor import Judged, NotStarted, PartlyJudged, StartTest
from opvet.run.host_groups import HostGroup, HostGroups
from opvet.run.model import Attempt, ProcessReport, Test, Verdict
from opvet.run.plan import Job, Plan, not_reached, refusal
from opvet.run.reach.model import Reach
from opvet.run.retries import AttemptRecord, RetryLedger
from opvet.run.splitting import Backlog, Split, note_failures


@dataclass
class _Running:
    lease: Lease[Job]
    attempt: Attempt
    settled: int = 0
    """How many of its verdicts have been dealt with."""
    again: list[str] = field(default_factory=list)
    split: Split | None = None


class Listener(Protocol):
    def result(self, job: Job, result: Result) -> Result:
        """Take a final result, and return it as it was reported."""

    def reached(self, test: Test, reach: Reach) -> None: ...

    def over(self, test: Test, seconds: float, failed: bool) -> None: ...

    def tick(self, dispatcher: "RunDispatcher") -> None: ...


class RunDispatcher:
    """Owns a run's queue: it admits tests in dependency order, and queues retries and leftovers.

    Each test counts its open jobs, and is over when none is left. After `run`, every chosen test
    has had its results given to the listener once, or is in `unfinished` because of an interrupt.
    """

    def __init__(
        self,
        plan: Plan,
        executor: Executor[StartTest],
        hosts: Sequence[Host],
        logs: Quarantine,
        listener: Listener,
    ) -> None:
        self.plan, self._executor = plan, executor
        self.hosts = {host.name: host for host in hosts}
        self._settings, self._logs, self._listener = plan.settings, logs, listener
        cards = [card for host in hosts for card in host.machine.cards]
        self.scheduler = Scheduler[Job](cards, self._settings.jobs_on(hosts), self._settings.slots)
        self._intact = Scheduler[Job](cards, self._settings.jobs_on(hosts))
        """Knows what could run, had no card or host been lost."""
        self._any_retired = False
        self._processes: dict[int, _Running] = {}
        self._losses: Counter[Job] = Counter()
        self.notes: list[str] = []
        self.interrupted = False
        self.unfinished = {test: position for position, test in enumerate(plan.tests)}
        self._ledger = RetryLedger(self._settings, plan.tests)
        self._order = graphlib.TopologicalSorter(plan.after)
        self._open_jobs: Counter[Test] = Counter()
        self._seconds: dict[Test, float] = defaultdict(float)
        self._failed: set[Test] = set()
        self.finished_expected = self.finished_taken = 0.0
        """The seconds that the finished tests should have taken, and did."""
        self._numbers = itertools.count(1)
        self._started = time.monotonic()
        self._next_showing = 0.0
        self._groups: HostGroups | None = None
        if "" not in self.hosts:
            self._groups = HostGroups(plan, self.scheduler, self.hosts, self._failed, self._losses)

    @property
    def clock(self) -> float:
        return time.monotonic() - self._started

    def interrupt(self) -> None:
        """Stop the run. Safe in a signal handler."""
        self.interrupted = True
        self._executor.wake()

    def run(self) -> None:
        jobs = (step for step in self.plan.first.values() if isinstance(step, Job))
        self.scheduler.expect((job.need, self.plan.seconds(job.test)) for job in jobs)
        self._order.prepare()
        while self.unfinished and not self.interrupted:
            self._start_all()
            self._start_helpers()
            self._listener.tick(self)
            if self.scheduler.running:
                self._wait(0.1)
        self._executor.stop_all()
        while self.scheduler.running:
            self._wait(1)
        for task in self.scheduler.clear():
            self._close_open(task.work)
        self.notes += self._groups.notes if self._groups else ()
        self.notes += self._ledger.notes()

    def _wait(self, seconds: float) -> None:
        for number, event in self._executor.wait(seconds):
            process = self._processes[number]
            match event:
                case PartlyJudged(report, warm):
                    self._settle(process, report, Log(process.attempt.log), warm)
                case Backlog():
                    self._note_backlog(process, event)
                case Judged() | NotStarted():
                    self._finish(process, event)
                    self._logs.release(self._processes.pop(number).attempt.log)
        if self.clock >= self._next_showing:
            for process in self._processes.values():
                self._logs.show(process.attempt.log)
            self._next_showing = self.clock + 0.5
        if host_changes := self._executor.host_changes():
            self._change_hosts(host_changes)

    def _start_all(self) -> None:
        while ready := self._order.get_ready():
            for test in sorted(ready, key=self.unfinished.__getitem__):
                self._open_jobs[test] += 1
                self._take(Job(test, test.need, None), self.plan.first[test])
                self._release(test)
        for lease in self.scheduler.start(self.clock):
            job, number = lease.task.work, next(self._numbers)
            log_prefix = f"{self._logs.raw}/{number:04}"
            attempt = self.plan.attempt(lease, self.hosts[lease.host], log_prefix)
            self._processes[number] = _Running(lease, attempt, split=job.helps)
            test = job.test.unlinked() if lease.host else job.test
            self._executor.send(lease.host, number, StartTest(test, attempt))

    def _note_backlog(self, owner: _Running, backlog: Backlog) -> None:
        job = owner.lease.task.work
        if report := backlog.report:
            self.plan.rosters[job.test].learn(report)
            owner.split = Split(backlog.board, dict.fromkeys(report.planned))
            # Not left to the owner's end, since a split file is not started again if it is lost.
            for step in self.plan.steps_for(job, report.found):
                self._take(job, step)
        assert owner.split
        owner.split.backlog = backlog

    def _start_helpers(self) -> None:
        """Give idle cards to the files that have most left to do."""
        owners = {
            p.split: p.lease for p in self._processes.values() if p.split and not p.attempt.helps
        }
        while owners and (split := max(owners, key=Split.wants_help)).wants_help():
            job, host = owners[split].task.work, owners[split].host
            if not self.scheduler.has_room_for(job.need, host):
                del owners[split]
                continue
            helper = job._replace(cases=split.cases, helps=split)
            self.scheduler.add(Task(helper, job.need, split.wants_help(), host=host))
            split.add_helper()
            self._open_jobs[job.test] += 1
            self._start_all()

    def _leave_split(self, split: Split, job: Job) -> None:
        """After the last of a split file's processes, queue what none of them answered for."""
        split.processes, split.spent = split.processes - 1, True
        if not split.processes and split.owed:
            rest = job._replace(cases=tuple(split.owed), helps=None)
            self._losses[rest] += 1
            if self._losses[rest] < MOST_LOSSES:
                self._take(rest, rest)
            else:
                self._refuse(rest, Status.ERROR, f"its process was lost {MOST_LOSSES} times")

    def _take(self, parent: Job, step: Job | Verdict) -> None:
        if isinstance(step, Verdict):
            self._conclude(parent, step)
            return
        if blocked := next((setup for setup in step.test.setups if setup in self._failed), None):
            self._refuse(step, Status.ERROR, f"not run: its setup {blocked.id} failed")
            return
        group = self._groups.of.get(step.test) if self._groups else None
        if group and group.to_restore:
            group.held.append(step)
        elif unmet := self._queue(step, group):
            self._give_up(step, unmet)
            return
        self._open_jobs[step.test] += 1

    def _queue(self, step: Job, group: HostGroup | None) -> Unmet | None:
        task = Task(
            step,
            step.need,
            self.plan.seconds(step.test, step.cases),
            self.plan.later[step.test],
            # Early retries find a bad card or a broken build early.
            urgent=step.again or step.cases == () or step in self._losses,
            avoid=self._ledger.failed_on((step.test.id, *(step.cases or ()))),
            host=self._groups.host_for(group) if self._groups and group else None,
        )
        return self.scheduler.add(task)

    def _change_hosts(self, host_changes: HostChanges) -> None:
        """Queue again the jobs of lost hosts, which left no verdict, and those that waited."""
        lost, joined = host_changes
        for name in lost:
            del self.hosts[name]
        self.hosts.update((host.name, host) for host in joined)
        cards = [card for host in joined for card in host.machine.cards]
        leases, waiting = self.scheduler.change_hosts(lost, cards, self._settings.jobs_on(joined))
        self._intact.change_hosts(
            [host.name for host in joined], cards, self._settings.jobs_on(joined)
        )
        splits = {p.lease: p.split for p in self._processes.values() if p.split}
        self._processes = {n: p for n, p in self._processes.items() if p.lease.host not in lost}
        cut = [lease.task.work for lease in leases if lease not in splits]
        self._losses.update(cut)
        if cut and not self.interrupted:
            self.notes.append(f"queued again: {', '.join(job.test.id for job in cut)}")
        assert self._groups
        moved = self._groups.drop_hosts(lost, self.unfinished)
        for job in (*cut, *(task.work for task in waiting)):
            if job.restores:
                if (group := self._groups.of[job.test]) not in moved:
                    moved.append(group)
                continue
            if self._losses[job] < MOST_LOSSES:
                self._take(job, job)
            else:
                self._refuse(job, Status.ERROR, f"{MOST_LOSSES} workers were lost while it ran")
            self._release(job.test)
        for lease in filter(splits.__contains__, leases):
            self._leave_split(splits[lease], lease.task.work)
            self._release(lease.task.work.test)
        for group in moved:
            self._restore(group)

    def _restore(self, group: HostGroup) -> None:
        """Run a group's next setup on its new host or, with none left, queue its held jobs."""
        assert self._groups
        if not self._groups.queue_next_setup(group, self._queue):
            held, group.held = group.held, []
            for job in held:
                self._take(job, job)
                self._release(job.test)

    def _finish(self, process: _Running, ending: Judged | NotStarted) -> None:
        self.scheduler.finish(process.lease)
        job, test = process.lease.task.work, process.lease.task.work.test
        if job.restores:
            assert self._groups
            self._restore(self._groups.end_setup(test, ending))
            return
        if isinstance(ending, NotStarted):
            if job.helps:
                self._leave_split(job.helps, job)
            else:
                self._refuse(job, Status.ERROR, f"not run: {ending.reason}")
            self._release(test)
            return
        ended, report, log = ending.exit, ending.report, Log(process.attempt.log)
        self._seconds[test] += 0 if job.again else ended.seconds
        if ending.reach:
            self._listener.reached(test, ending.reach)
        self._settle(process, report, log, ended.warm)
        if ended.stopped:
            self._close_open(job._replace(cases=(*(job.cases or ()), *process.again)))
            return
        if test.has_cases:
            self._follow_up(job._replace(helps=None), report, process.again)
        elif process.again:
            self._take(job, job._replace(again=True))
        if process.split:
            process.split.strike_off(report)
            self._leave_split(process.split, job)
        self._retire_bad_cards()
        self._release(test)

    def _settle(self, process: _Running, report: ProcessReport, log: Log, warm: bool) -> None:
        lease, job = process.lease, process.lease.task.work
        if job.test.has_cases:
            self.plan.rosters[job.test].learn(report)
        self._ledger.read_output(report._replace(verdicts=report.verdicts[process.settled :]), log)
        note_failures(process.split, report.verdicts[process.settled :])
        for verdict in report.verdicts[process.settled :]:
            process.settled += 1
            path = self._logs.place_of(log.path) if log.size else None
            run = AttemptRecord(verdict, lease.cards, lease.started, path, warm, host=lease.host)
            # Running a file again for its own fault would give its cases second results.
            alone = len(report.verdicts) == 1 and not report.found
            repeatable = verdict.id != job.test.id or alone
            if self._ledger.add(run, self.plan.is_new(job.test, verdict.id), repeatable):
                process.again.append(verdict.id)
            else:
                self._publish(job, verdict.id)

    def _follow_up(self, job: Job, report: ProcessReport, again: list[str]) -> None:
        """Queue what one process of a file left to do."""
        file = job.test.id
        own = next((verdict for verdict in report.verdicts if verdict.id == file), None)
        if report.needs_pytest or file in again:
            self._take(job, job._replace(again=job.again or file in again))
            return
        for name in report.lost:
            self._ledger.lose(name, self.clock)
            self._publish(job, name)
        if job.again and not own and file in self._ledger.open:
            self._conclude(job, Verdict(file, Status.PASS), ran=True)
        if again:
            self._take(job, job._replace(cases=tuple(again), again=True))
        rest = job._replace(cases=tuple(report.unreached))
        if rest.cases and any(verdict.id != file for verdict in report.verdicts):
            self._take(job, rest)
        elif rest.cases:
            self._refuse(rest, *not_reached(own))
        if report.found or not own:
            for step in self.plan.steps_for(job, report.found):
                self._take(job, step)

    def _retire_bad_cards(self) -> None:
        for card, strikes in self._ledger.health.bad_cards().items():
            if card not in self.scheduler.cards:
                continue
            others = [c for c in self.scheduler.cards if c.kind == card.kind and c != card]
            if self._groups and self._groups.are_on(card.host, self.unfinished):
                others = [other for other in others if other.host == card.host]
            if others:
                note = f"retired {card}: {strikes} times, tests failed on it and passed elsewhere"
                if not self._settings.retries:
                    note += "; without --retries, its first failures stand"
                self.notes.append(note)
                self._any_retired = True
                for task, unmet in self.scheduler.retire(card):
                    if self._groups and task.work.restores:
                        self._restore(self._groups.of[task.work.test])
                    else:
                        self._give_up(task.work, unmet)
                        self._release(task.work.test)

    def _give_up(self, job: Job, unmet: Unmet) -> None:
        cause = ""
        if not self._intact.unmet(job.need):
            cause = "a card was retired, and" if self._any_retired else "a worker was lost, and"
            if not self.scheduler.unmet(job.need):
                cause = "it must stay with its fixtures, and on their worker"
        self._refuse(job, *refusal(unmet, cause, bool(self._groups), self._settings.allow_skip))

    def _refuse(self, job: Job, status: Status, reason: str) -> None:
        for name in job.cases or [job.test.id]:
            self._conclude(job, Verdict(name, status, message=reason))

    def _conclude(self, job: Job, verdict: Verdict, ran: bool = False) -> None:
        """Give a final verdict that does not come from running a process."""
        self._ledger.note(AttemptRecord(verdict, (), self.clock, None, False, ran))
        self._publish(job, verdict.id)

    def _close_open(self, job: Job) -> None:
        """On an interrupt, report the failures that were waiting for a retry."""
        for name in (job.test.id, *(job.cases or ())):
            if (tries := self._ledger.open.get(name)) and tries[-1].verdict.status.fails:
                self._publish(job, name)

    def _publish(self, job: Job, name: str) -> None:
        result = self._ledger.close(name)
        if self.plan.is_new(job.test, name):
            result.details["new"] = True
        if result.status.fails:
            self._failed.add(job.test)
            if stamp := self.plan.rosters[job.test].stamps.get(name):
                result.details["stamp"] = stamp
        self._ledger.count(self._listener.result(job, result))

    def _release(self, test: Test) -> None:
        self._open_jobs[test] -= 1
        if not self._open_jobs[test]:
            del self.unfinished[test]
            self._order.done(test)
            if seconds := self._seconds.pop(test, 0.0):
                self.finished_expected += self.plan.seconds(test)
                self.finished_taken += seconds
                if self._groups and test not in self._failed:
                    self._groups.note_pass(test)
            self._listener.over(test, seconds, test in self._failed)
