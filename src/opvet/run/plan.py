"""The chosen tests as jobs: what each process runs, what it needs, and how long it should take."""

import graphlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from opvet.devices.cards import Host
from opvet.errors import UsageError
from opvet.processes.needs import Need, Unmet
from opvet.processes.scheduler import Lease
from opvet.results import Status
from opvet.run.model import Attempt, FoundCase, Test, Verdict
from opvet.run.reach.model import Project
from opvet.run.roster import CaseRoster
from opvet.run.selection import Requirements, Rules, Selection
from opvet.run.settings import Settings
from opvet.run.splitting import Split


class Job(NamedTuple):
    """What one process is to run: a whole test, or some cases of a file."""

    test: Test
    need: Need
    timeout: float | None
    cases: tuple[str, ...] | None = None
    """None for a whole test. For a file, () only finds its cases."""
    again: bool = False
    restores: bool = False
    """A setup that has passed, and runs again because its host was lost."""
    helps: Split | None = None
    """For a helper, which runs those of `cases` that it can claim."""


def refusal(unmet: Unmet, loss: str, on_cluster: bool, allow_skip: bool) -> tuple[Status, str]:
    """Give the verdict of a job that can never run. `loss` says why, if once it could have."""
    if loss:  # Allowing the skip is about the machine, and does not cover a card lost on the way.
        return Status.ERROR, f"{loss} it {unmet.reason}"
    cure = "--allow-skip skips such tests"
    if on_cluster and not allow_skip:
        # One machine leaves other hardware's tests to the others. A cluster is all of them.
        return Status.ERROR, f"no worker can run it: it {unmet.reason}\n{cure}"
    if unmet.cause == "too small" and not allow_skip:
        return Status.ERROR, f"{unmet.reason}\n{cure}"
    return Status.ERROR if unmet.cause == "unknown" else Status.SKIPPED, unmet.reason


def not_reached(own: Verdict | None) -> tuple[Status, str]:
    """Give the verdict of cases whose process ran none, from its file's own."""
    status = Status.SKIPPED if own and not own.status.fails else Status.ERROR
    cause = own.message.partition("\n")[0] if own else "the process ended first"
    return status, f"not run: {cause}"


class Plan:
    """The chosen tests and their dependencies, each with its first job or its verdict."""

    def __init__(
        self,
        tests: Sequence[Test],
        selection: Selection,
        rules: Rules,
        settings: Settings,
        remembered: Mapping[str, float],
        is_new: Callable[[Test, str], bool] | None = None,
        only_list: bool = False,
    ) -> None:
        self.tests = selection.choose(tests)
        self.selection, self.settings = selection, settings
        self._rules, self._remembered = rules, remembered
        self._is_new, self._only_list = is_new, only_list
        self.project: Project | None = None
        """Set to record what each test reaches."""
        self.rosters: dict[Test, CaseRoster] = defaultdict(CaseRoster)
        known = [seconds for test in self.tests if (seconds := self._known_seconds(test))]
        self.informed = bool(known)
        self._usual = sum(known) / len(known) if known else 1.0
        chosen = set(self.tests)
        self.after = {test: [t for t in test.after if t in chosen] for test in self.tests}
        self.later: dict[Test, float] = defaultdict(float)
        """The seconds of the longest chain of tests that waits for each."""
        self._measure_chains()
        self._whole = {test for test in self.tests if test.has_cases and rules.keeps_whole(test)}
        self.first = {test: self._first_step(test) for test in self.tests}

    def is_new(self, test: Test, name: str) -> bool:
        names_a_test = not test.auxiliary and test.has_cases != (name == test.id)
        return self._is_new is not None and names_a_test and self._is_new(test, name)

    def seconds(self, test: Test, cases: Sequence[str] | None = None) -> float:
        whole = self._known_seconds(test) or self._usual
        if cases is None:
            return whole
        return sum(self._remembered.get(case, whole / len(cases)) for case in cases)

    def attempt(self, lease: Lease[Job], host: Host, log_prefix: str) -> Attempt:
        job = lease.task.work
        name = re.sub(r"[^\w.-]+", "_", job.test.id, flags=re.ASCII)[-80:]
        return Attempt(
            lease.cards,
            host.machine.environment(lease.cards),
            f"{log_prefix}-{name}.log",
            job.timeout,
            self.settings.warm and not job.again,
            job.cases,
            keep_coverage=not job.restores,
            served=lease.served,
            history=self.rosters[job.test].history(job.cases),
            rendezvous=len(lease.cards) > 1 or job.need.width not in (0, 1),
            seconds=self._case_seconds(job),
            helps=job.helps.board if job.helps else "",
            project=self.project,
        )

    def _case_seconds(self, job: Job) -> Mapping[str, float] | None:
        """Return what is remembered of a job's cases, or None if it is not to be split."""
        if not job.test.has_cases or job.cases == () or job.again or job.test in self._whole:
            return None
        return self._remembered_by_file.get(job.test.id, {})

    @cached_property
    def _remembered_by_file(self) -> dict[str, dict[str, float]]:
        files: dict[str, dict[str, float]] = defaultdict(dict)
        for name, seconds in self._remembered.items():
            if "::" in name:
                files[name.partition("::")[0]][name] = seconds
        return files

    def steps_for(self, finder: Job, cases: Sequence[FoundCase]) -> list[Job | Verdict]:
        """Group the cases that a process found but did not run, by what they need."""
        test, roster = finder.test, self.rosters[finder.test]
        if finder.cases:
            may_add = not finder.again and roster.is_first_with(finder.need)
            cases = [case for case in cases if may_add and case.id not in roster.stamps]
        if self._rules.keeps_whole(test, cases):
            self._whole.add(test)
        if test in self._whole:
            self.selection.keep_together(test, cases)
        steps: list[Job | Verdict] = []
        groups: dict[Requirements, list[str]] = defaultdict(list)
        for case in self.selection.among(test, cases):
            if case.id in roster.queued:
                continue
            try:
                requirements = self._requirements(test, case)
            except UsageError as error:
                steps.append(Verdict(case.id, Status.ERROR, message=error.message))
            else:
                # Cases may be made for each visible card, and so exist only for this need.
                if finder.cases and requirements.need != finder.need:
                    continue
                groups[requirements].append(case.id)
            roster.queue(case)
        for requirements, names in groups.items():
            if skip := "listed" if self._only_list else requirements.skip:
                steps += [Verdict(name, Status.SKIPPED, message=skip) for name in names]
            else:
                steps.append(Job(test, requirements.need, requirements.timeout, tuple(names)))
        named = (name for name in test.only if not finder.cases)
        for name in named:
            if not any(case.is_under(name) for case in cases):
                steps.append(Verdict(name, Status.ERROR, message="the file has no such test"))
        return steps

    def _first_step(self, test: Test) -> Job | Verdict:
        need, timeout, skip = self._requirements(test)
        if self._only_list:
            need, skip = Need(), None if test.has_cases else "listed"
        if skip:
            return Verdict(test.id, Status.SKIPPED, message=skip)
        look_first = test.has_cases and (
            self._only_list
            or self._is_new is not None
            or not self.selection.takes_whole(test)
            or self._rules.may_single_out(test)
        )
        return Job(test, need, timeout, () if look_first else None)

    def _requirements(self, test: Test, case: FoundCase | None = None) -> Requirements:
        need, timeout, skip = self._rules.requirements(test, case)
        timeout = timeout or self.settings.timeout or math.inf
        if self.is_new(test, case.id if case else test.id):
            timeout = min(timeout, self.settings.new_test_timeout)
        return Requirements(need, timeout if timeout < math.inf else None, skip)

    def _known_seconds(self, test: Test) -> float | None:
        return self._remembered.get(test.id) or test.cost

    def _measure_chains(self) -> None:
        linked = {test: earlier for test, earlier in self.after.items() if earlier}
        try:
            order = list(graphlib.TopologicalSorter(linked).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(test.id for test in error.args[1])
            raise UsageError(f"tests depend on each other in a cycle: {cycle}") from error
        for test in reversed(order):
            for earlier in self.after[test]:
                self.later[earlier] = max(
                    self.later[earlier], self.later[test] + self.seconds(test)
                )
