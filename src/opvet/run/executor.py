"""Where a run's processes start and are judged: this machine, or a cluster of such."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from opvet.devices.cards import Host, Machine
from opvet.processes.logs import Log
from opvet.processes.pool import Launch, Pool, ProcessExit
from opvet.run.model import Attempt, LaunchError, ProcessReport, Test

MOST_LOSSES = 3
"""Work that was running each time that so many hosts were lost is taken for the cause."""


class Ended(NamedTuple):
    exit: ProcessExit
    outcome: ProcessReport


class HostChanges(NamedTuple):
    """Hosts that are gone, with all that ran on them, and new ones. A name may be in both."""

    lost: Sequence[str] = ()
    joined: Sequence[Host] = ()


class Site(Protocol):
    """A process is known by the number that it was started under."""

    notes: list[str]

    def open(self) -> list[Host]: ...

    def expect(self, tests: Sequence[Test]) -> None:
        """Make sure that the hosts have what these tests are made of."""

    def start(self, number: int, host: str, test: Test, attempt: Attempt) -> None: ...

    def wait(self, seconds: float) -> list[tuple[int, Ended | LaunchError]]:
        """Return the processes that are over. Their logs are in place."""

    def so_far(self) -> Iterator[tuple[int, ProcessReport, Log, bool]]:
        """Yield what is certain of each running file, and whether it is warm."""

    def host_changes(self) -> HostChanges | None:
        """Tell how the hosts have changed since the last call."""

    def stop_all(self) -> None: ...

    def wake(self) -> None:
        """Make `wait` return. Safe in a signal handler or another thread."""

    def close(self) -> None:
        """End all that was started. A second call does nothing."""


class LocalSite:
    def __init__(
        self, machine: Machine, adapt: Callable[[int, Launch], None] | None = None
    ) -> None:
        """`adapt` may change each launch."""
        self.notes = list(machine.notes)
        self._host, self._adapt = Host("", machine, len(os.sched_getaffinity(0))), adapt
        self._running: dict[int, tuple[Test, Attempt]] = {}
        self._unstarted: list[tuple[int, Ended | LaunchError]] = []
        self._pool: Pool[int]

    def open(self) -> list[Host]:
        self._pool = Pool(templates=max(4, 2 * len(self._host.accelerators)))
        return [self._host]

    def expect(self, tests: Sequence[Test]) -> None:
        pass

    def start(self, number: int, host: str, test: Test, attempt: Attempt) -> None:
        try:
            launch = test.launch(attempt)
        except LaunchError as cause:
            self._unstarted.append((number, cause))
            return
        if self._adapt:
            self._adapt(number, launch)
        self._running[number] = test, attempt
        self._pool.start(number, launch)

    def wait(self, seconds: float) -> list[tuple[int, Ended | LaunchError]]:
        over, self._unstarted = self._unstarted, []
        for number, ended in self._pool.wait(0 if over else seconds):
            test, attempt = self._running.pop(number)
            cut_short = ended.stopped and not test.has_cases
            outcome = (
                ProcessReport([]) if cut_short else test.judge(attempt, ended, Log(attempt.log))
            )
            over.append((number, Ended(ended, outcome)))
        return over

    def so_far(self) -> Iterator[tuple[int, ProcessReport, Log, bool]]:
        for number, warm in self._pool.running():
            test, attempt = self._running[number]
            if test.has_cases:
                log = Log(attempt.log)
                yield number, test.so_far(attempt, log), log, warm

    def host_changes(self) -> None:
        return None

    def stop_all(self) -> None:
        self._pool.stop_all()

    def wake(self) -> None:
        self._pool.wake()

    def close(self) -> None:
        self._pool.close()
        self.notes += [f"{n} started cold: {why}" for why, n in self._pool.refusals.items()]
        self._pool.refusals.clear()
