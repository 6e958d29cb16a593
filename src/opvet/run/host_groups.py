"""Tests that must share a host, since one leaves files or daemons for another."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field

from opvet.processes.executor import MOST_LOSSES
from opvet.processes.needs import Need, Unmet
from opvet.processes.scheduler import Scheduler
from opvet.run.executor import Judged, NotStarted
from opvet.run.model import Test, components
from opvet.run.plan import Job, Plan


@dataclass(eq=False)
class HostGroup:
    tests: list[Test]
    needs: set[Need]
    host: str | None = None
    to_restore: list[Test] = field(default_factory=list)
    """The setups that its new host lacks. The first is under way."""
    held: list[Job] = field(default_factory=list)
    """Jobs that wait for those."""


class HostGroups:
    """Ties each group to one host. If that is lost, it runs the setups again on another."""

    def __init__(
        self,
        plan: Plan,
        scheduler: Scheduler[Job],
        hosts: Collection[str],
        failed: set[Test],
        losses: Counter[Job],
    ) -> None:
        """The dispatcher keeps the last three up to date. A failed rerun is added to `failed`."""
        self._plan, self._scheduler, self._hosts = plan, scheduler, hosts
        self._failed, self._losses = failed, losses
        self.notes: list[str] = []
        self._load: dict[str, float] = defaultdict(float)
        self._passed: dict[Test, int] = {}
        self.of: dict[Test, HostGroup] = {}
        for group in self._split(plan.tests, lambda test: (*test.after, *_fixtures(test))):
            # DEPENDS may be for the order alone, so it gives way where no host suits all.
            together = any(not self._unmet_count(group, host) for host in hosts)
            for part in [group] if together else self._split(group.tests, _fixtures):
                self.of |= dict.fromkeys(part.tests, part)

    def host_for(self, group: HostGroup) -> str | None:
        """Keep a group where it is, or send it to the least busy host that suits it best."""
        if group.host is None and self._hosts:
            group.host = min(
                self._hosts, key=lambda host: (self._unmet_count(group, host), self._load[host])
            )
            self._load[group.host] += sum(map(self._plan.seconds, group.tests))
        return group.host

    def note_pass(self, test: Test) -> None:
        self._passed[test] = len(self._passed)

    def drop_hosts(self, lost: Container[str], unfinished: Container[Test]) -> list[HostGroup]:
        """Return the groups whose hosts are lost, each with the setups that it still needs."""
        moved = [group for group in dict.fromkeys(self.of.values()) if group.host in lost]
        for group in moved:
            users = [
                test
                for test in group.tests
                if any(step in unfinished for step in (test, *test.cleanups))
            ]
            needed: set[Test] = set()
            for user in users:
                fresh = [s for s in user.setups if s in self._passed and s not in needed]
                needed.update(fresh)
                users += fresh
            group.host, group.to_restore = None, sorted(needed, key=self._passed.__getitem__)
        return moved

    def queue_next_setup(
        self, group: HostGroup, queue: Callable[[Job, HostGroup], Unmet | None]
    ) -> bool:
        """Queue the first setup that the group's new host lacks, and tell if there was one."""
        while group.to_restore:
            first = self._plan.first[group.to_restore[0]]
            assert isinstance(first, Job)
            job = first._replace(again=True, restores=True)
            if self._losses[job] >= MOST_LOSSES:
                self._fail_setup(group, f"{MOST_LOSSES} workers were lost while it ran")
            elif not self._failed.isdisjoint(job.test.setups):
                self._fail_setup(group, "its own setup failed")
            elif unmet := queue(job, group):
                self._fail_setup(group, f"it {unmet.reason}")
            else:
                return True
        return False

    def end_setup(self, setup: Test, ending: Judged | NotStarted) -> HostGroup:
        """Take the end of a setup that ran again, and return its group."""
        group = self.of[setup]
        if isinstance(ending, NotStarted):
            self._fail_setup(group, ending.reason)
        elif failed := [verdict for verdict in ending.report.verdicts if verdict.status.fails]:
            self._fail_setup(group, failed[0].message)
        else:
            del group.to_restore[0]
        return group

    def _fail_setup(self, group: HostGroup, cause: str) -> None:
        setup = group.to_restore.pop(0)
        self._failed.add(setup)
        self.notes.append(f"{setup.id} failed when it was run again for a lost worker: {cause}")

    def are_on(self, host: str, unfinished: Iterable[Test]) -> bool:
        return any(test in self.of and self.of[test].host == host for test in unfinished)

    def _split(
        self, tests: Sequence[Test], links: Callable[[Test], Iterable[Test]]
    ) -> list[HostGroup]:
        joined = components(tests, links)
        sizes = Counter(joined.values())
        groups: dict[Test, HostGroup] = defaultdict(lambda: HostGroup([], set()))
        for test, leader in joined.items():
            if sizes[leader] > 1:
                groups[leader].tests.append(test)
                job = self._plan.first[test]
                if isinstance(job, Job) and not self._scheduler.unmet(job.need):
                    groups[leader].needs.add(job.need)
        return list(groups.values())

    def _unmet_count(self, group: HostGroup, host: str) -> int:
        return sum(self._scheduler.unmet(need, host) is not None for need in group.needs)


def _fixtures(test: Test) -> list[Test]:
    return [*test.setups, *test.cleanups]
