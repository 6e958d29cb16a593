"""The loop that takes jobs from the scheduler to the pool, and their verdicts back."""

import graphlib
import itertools
import os
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from opvet.devices.cards import Machine
from opvet.results import Result, Status
from opvet.run.ledger import Ledger, Try
from opvet.run.logs import Log
from opvet.run.model import Attempt, NotRun, Outcome, Test, Verdict
from opvet.run.needs import Unmet, suitable
from opvet.run.plan import Job, Plan
from opvet.run.processes import Exit, Pool
from opvet.run.scheduler import Lease, Scheduler, Task


@dataclass
class _Process:
    lease: Lease[Job]
    attempt: Attempt
    settled: int = 0
    """How many of its verdicts have been dealt with."""
    again: list[str] = field(default_factory=list)


class Listener(Protocol):
    def result(self, job: Job, result: Result) -> Result:
        """Take a final result, and return it as it was reported."""

    def over(self, test: Test, seconds: float, failed: bool) -> None: ...

    def tick(self, runner: "Runner") -> None: ...


class Runner:
    def __init__(self, plan: Plan, machine: Machine, logs: Path, listener: Listener) -> None:
        self.plan, self.machine = plan, machine
        self._settings, self._logs, self._listener = plan.settings, str(logs), listener
        cards = [card for card in machine.cards if card.kind != "cpu"]
        enough = max(len(os.sched_getaffinity(0)), len(cards) * (self._settings.slots or 1))
        jobs = self._settings.jobs or enough
        self.scheduler = Scheduler[Job](machine.cards, jobs, self._settings.slots)
        self.notes: list[str] = []
        self.interrupted = False
        self.unfinished = {test: position for position, test in enumerate(plan.tests)}
        self._ledger = Ledger(self._settings)
        self._order = graphlib.TopologicalSorter(plan.after)
        self._open_jobs: Counter[Test] = Counter()
        self._seconds: dict[Test, float] = defaultdict(float)
        self._failed: set[Test] = set()
        self._expected = self._taken = 0.0
        self._next_look = 0.0
        self._numbers = itertools.count(1)
        self._started = time.monotonic()
        self._pool = Pool[_Process](templates=max(4, 2 * len(cards)))

    @property
    def clock(self) -> float:
        return time.monotonic() - self._started

    def interrupt(self) -> None:
        """Stop the run. Safe in a signal handler."""
        self.interrupted = True
        self._pool.wake()

    def seconds_left(self) -> float | None:
        """Estimate from the remembered durations, scaled by how true they have proved so far."""
        if not self._expected and not self.plan.informed:
            return None
        pace = self._taken / self._expected if self._expected else 1.0
        spent = {
            lease.task.work.test: self.clock - lease.started for lease in self.scheduler.running
        }
        return self.scheduler.lower_bound(
            (job.need, max(0.0, pace * self.plan.seconds(test) - spent.get(test, 0.0)))
            for test in self.unfinished
            if isinstance(job := self.plan.first[test], Job)
        )

    def run(self) -> None:
        jobs = (step for step in self.plan.first.values() if isinstance(step, Job))
        self.scheduler.expect((job.need, self.plan.seconds(job.test)) for job in jobs)
        self._order.prepare()
        with self._pool as pool:
            while self.unfinished and not self.interrupted:
                self._start_all()
                self._listener.tick(self)
                for process, ended in pool.wait(0.1) if self.scheduler.running else ():
                    self._finish(process, ended)
                self._look_into_files()
            pool.stop_all()
            while self.scheduler.running:
                for process, ended in pool.wait(1):
                    self._finish(process, ended)
        for task in self.scheduler.clear():
            self._close_open(task.work)
        self.notes += [f"{n} started cold: {why}" for why, n in pool.refusals.items()]
        if self._ledger.retries_withheld:
            self.notes.append(
                f"retries stopped: {self._settings.retry_limit} tests failed theirs, so the build"
                f" looks broken; {self._ledger.retries_withheld} were not retried"
            )

    def _start_all(self) -> None:
        while ready := self._order.get_ready():
            for test in sorted(ready, key=self.unfinished.__getitem__):
                self._admit(test)
        for lease in self.scheduler.start(self.clock):
            job = lease.task.work
            name = re.sub(r"[^\w.-]+", "_", job.test.id, flags=re.ASCII)[-80:]
            attempt = Attempt(
                lease.cards,
                self.machine.environment(lease.cards),
                f"{self._logs}/{next(self._numbers):04}-{name}.log",
                job.timeout,
                self._settings.warm and not job.again,
                job.cases,
            )
            try:
                self._pool.start(_Process(lease, attempt), job.test.launch(attempt))
            except NotRun as cause:
                self.scheduler.finish(lease)
                self._refuse(job, Status.ERROR, f"not run: {cause}")
                self._release(job.test)
                self._pool.wake()  # There is room again.

    def _admit(self, test: Test) -> None:
        step = self.plan.first[test]
        blocked = next((setup for setup in test.setups if setup in self._failed), None)
        if blocked and isinstance(step, Job):
            step = Verdict(test.id, Status.ERROR, message=f"not run: its setup {blocked.id} failed")
        self._open_jobs[test] += 1
        self._take(Job(test, test.need, None), step)
        self._release(test)

    def _take(self, parent: Job, step: Job | Verdict) -> None:
        if isinstance(step, Verdict):
            self._conclude(parent, step)
            return
        task = Task(
            step,
            step.need,
            self.plan.seconds(step.test, step.cases),
            self.plan.later[step.test],
            # Early retries find a bad card or a broken build early.
            urgent=step.again or step.cases == (),
            avoid=self._ledger.failed_on((step.test.id, *(step.cases or ()))),
        )
        if unmet := self.scheduler.add(task):
            self._give_up(step, unmet)
        else:
            self._open_jobs[step.test] += 1

    def _look_into_files(self) -> None:
        """Report the finished cases of running files, unless later output could yet fail them."""
        began = self.clock
        if began >= self._next_look and not self._settings.fail_on:
            for process, warm in self._pool.running():
                if (test := process.lease.task.work.test).has_cases:
                    log = Log(process.attempt.log)
                    self._settle(process, Outcome(test.so_far(process.attempt, log)), log, warm)
            self._next_look = began + max(0.5, 30 * (self.clock - began))

    def _finish(self, process: _Process, ended: Exit) -> None:
        self.scheduler.finish(process.lease)
        job, log = process.lease.task.work, Log(process.attempt.log)
        test = job.test
        cut_short = ended.stopped and not test.has_cases
        outcome = Outcome([]) if cut_short else test.judge(process.attempt, ended, log)
        self._seconds[test] += 0 if job.again else ended.seconds
        self._settle(process, outcome, log, ended.warm)
        if ended.stopped:
            self._close_open(job._replace(cases=(*(job.cases or ()), *process.again)))
            return
        if test.has_cases:
            self._follow_up(job, outcome, process.again)
        elif process.again:
            self._take(job, job._replace(again=True))
        self._retire_bad_cards()
        self._release(test)

    def _settle(self, process: _Process, outcome: Outcome, log: Log, warm: bool) -> None:
        lease, job = process.lease, process.lease.task.work
        self._ledger.read_output(
            outcome._replace(verdicts=outcome.verdicts[process.settled :]), log
        )
        for verdict in outcome.verdicts[process.settled :]:
            process.settled += 1
            run = Try(verdict, lease.cards, lease.started, log.path if log.size else None, warm)
            # Running a file again for its own fault would give its cases second results.
            alone = len(outcome.verdicts) == 1 and not outcome.found
            repeatable = verdict.id != job.test.id or alone
            if self._ledger.add(run, self.plan.is_new(job.test, verdict.id), repeatable):
                process.again.append(verdict.id)
            else:
                self._publish(job, verdict.id)

    def _follow_up(self, job: Job, outcome: Outcome, again: list[str]) -> None:
        """Queue what one process of a file left to do."""
        file = job.test.id
        cases = [verdict.id for verdict in outcome.verdicts if verdict.id != file]
        self.plan.note_run([*cases, *outcome.unreached])
        own = next((verdict for verdict in outcome.verdicts if verdict.id == file), None)
        if file in again:
            self._take(job, job._replace(again=True))
            return
        if job.again and not own and file in self._ledger.open:
            self._conclude(job, Verdict(file, Status.PASS), ran=True)
        if again:
            self._take(job, job._replace(cases=tuple(again), again=True))
        rest = job._replace(cases=tuple(outcome.unreached))
        if rest.cases and cases:
            self._take(job, rest)
        elif rest.cases:
            status = Status.SKIPPED if own and not own.status.fails else Status.ERROR
            cause = own.message.partition("\n")[0] if own else "the process ended first"
            self._refuse(rest, status, f"not run: {cause}")
        if outcome.found or not own:
            for step in self.plan.steps_for(job, outcome.found):
                self._take(job, step)

    def _retire_bad_cards(self) -> None:
        for card, strikes in self._ledger.health.bad_cards().items():
            if card in self.scheduler.cards and any(
                other.kind == card.kind and other != card for other in self.scheduler.cards
            ):
                note = f"retired {card}: {strikes} times, tests failed on it and passed elsewhere"
                if not self._settings.retries:
                    note += "; without --retries, its first failures stand"
                self.notes.append(note)
                for task, unmet in self.scheduler.retire(card):
                    self._give_up(task.work, unmet)
                    self._release(task.work.test)

    def _give_up(self, job: Job, unmet: Unmet) -> None:
        # Allowing the skip is about the machine, and does not cover a card lost on the way.
        retired = len(self.scheduler.cards) < len(self.machine.cards)
        if retired and not isinstance(suitable(job.need, self.machine.cards), Unmet):
            self._refuse(job, Status.ERROR, f"a card was retired, and it {unmet.reason}")
        elif unmet.cause == "too small" and not self._settings.allow_skip:
            self._refuse(job, Status.ERROR, f"{unmet.reason}\n--allow-skip skips such tests")
        else:
            self._refuse(
                job, Status.ERROR if unmet.cause == "unknown" else Status.SKIPPED, unmet.reason
            )

    def _refuse(self, job: Job, status: Status, reason: str) -> None:
        for name in job.cases or [job.test.id]:
            self._conclude(job, Verdict(name, status, message=reason))

    def _conclude(self, job: Job, verdict: Verdict, ran: bool = False) -> None:
        """Give a final verdict that no process of its own stands behind."""
        self._ledger.note(Try(verdict, (), self.clock, None, False, ran))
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
        self._ledger.count(self._listener.result(job, result))

    def _release(self, test: Test) -> None:
        self._open_jobs[test] -= 1
        if not self._open_jobs[test]:
            del self.unfinished[test]
            self._order.done(test)
            if seconds := self._seconds.pop(test, 0.0):
                self._expected += self.plan.seconds(test)
                self._taken += seconds
            self._listener.over(test, seconds, test in self._failed)
