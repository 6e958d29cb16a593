"""Tests that must share a host, since one leaves files or daemons for another."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field

from opvet.processes.needs import Need
from opvet.processes.scheduler import Scheduler
from opvet.run.model import Test, connected_components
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
    def __init__(self, plan: Plan, scheduler: Scheduler[Job], hosts: Collection[str]) -> None:
        """`hosts` is kept up to date by its owner."""
        self._plan, self._scheduler, self._hosts = plan, scheduler, hosts
        self._load: dict[str, float] = defaultdict(float)
        self._passed: dict[Test, int] = {}
        self.of: dict[Test, HostGroup] = {}
        for group in self._split(plan.tests, lambda test: (*test.after, *_fixtures(test))):
            # DEPENDS may be for the order alone, so it gives way where no host suits all.
            together = any(not self._unmet_count(group, host) for host in hosts)
            for part in [group] if together else self._split(group.tests, _fixtures):
                self.of |= dict.fromkeys(part.tests, part)

    def host_for(self, group: HostGroup) -> str | None:
        """Keep a team where it is, or send it to the least busy host that suits it best."""
        if group.host is None and self._hosts:
            group.host = min(
                self._hosts, key=lambda host: (self._unmet_count(group, host), self._load[host])
            )
            self._load[group.host] += sum(map(self._plan.seconds, group.tests))
        return group.host

    def note_pass(self, test: Test) -> None:
        self._passed[test] = len(self._passed)

    def drop_hosts(self, lost: Container[str], unfinished: Container[Test]) -> list[HostGroup]:
        """Return the teams whose hosts are lost, each with the setups that it still needs."""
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

    def are_on(self, host: str, unfinished: Iterable[Test]) -> bool:
        return any(test in self.of and self.of[test].host == host for test in unfinished)

    def _split(
        self, tests: Sequence[Test], links: Callable[[Test], Iterable[Test]]
    ) -> list[HostGroup]:
        joined = connected_components(tests, links)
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
