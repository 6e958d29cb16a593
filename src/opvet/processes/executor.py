"""The interface between a command's loop and the hosts that its processes run on."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from msgspec import Struct

from opvet.devices.cards import Host, Machine
from opvet.processes.pool import Launch, Pool, ProcessExit

OrderT = TypeVar("OrderT", contravariant=True)

MOST_LOSSES = 3
"""Work that was running each time that so many hosts were lost is taken for the cause."""


class Event(Struct, kw_only=True):
    """Something that happened to a process. Each command defines its own kinds."""

    files: dict[str, str] = {}
    """Files to copy from a cluster's worker first: each path there, and its path on the client."""


class Exited(Event):
    """The last event of a process that was launched."""

    exit: ProcessExit


class HostChanges(NamedTuple):
    """Hosts that are gone, with all that ran on them, and new ones. A name may be in both."""

    lost: Sequence[str] = ()
    joined: Sequence[Host] = ()


class Executor(Protocol[OrderT]):
    """Runs a command's processes, on this machine or on a cluster.

    The caller numbers the processes, sends orders about them, and gets each one's events in
    order. Once a host is reported lost, its processes are dead and no more of their events come.
    """

    notes: list[str]
    """For the report."""

    def open(self) -> None: ...

    def hosts(self, with_cards: bool = True) -> Sequence[Host]:
        """Without `with_cards`, the cards need not be looked for."""

    def require(self, paths: Iterable[str]) -> None:
        """Make sure that every host has these files. Call it once, before the first order."""
        return

    def send(self, host: str, number: int, order: OrderT) -> None: ...

    def wait(self, seconds: float) -> Sequence[tuple[int, Event]]:
        """Return the new events with their processes' numbers, waiting at most `seconds`."""

    def host_changes(self) -> HostChanges | None:
        """Tell how the hosts have changed since the last call."""
        return None

    def stop_all(self) -> None:
        """Ask every process to end. Their events still come."""

    def wake(self) -> None:
        """Make `wait` return. Safe in a signal handler or another thread."""

    def close(self) -> None:
        """End all that was started. A second call does nothing."""


class Spool(Protocol):
    """Where processes on a cluster's worker leave what is to be sent to the client."""

    folder: Path

    def redirect(self, number: int, launch: Launch, keep: bool) -> None:
        """Make a process write its coverage data here. It is sent only with `keep`."""


class LocalExecutor(Executor[OrderT]):
    """An executor for this machine, which owns one pool. On a cluster, each agent has one."""

    def __init__(self, machine: Machine, spool: Spool | None) -> None:
        self.notes: list[str] = []
        self._host, self._spool = Host("", machine, len(os.sched_getaffinity(0))), spool
        self._pool: Pool[int]

    def open(self) -> None:
        self._pool = Pool(templates=max(4, 2 * len(self._host.accelerators)))

    def hosts(self, with_cards: bool = True) -> Sequence[Host]:
        return [self._host]

    def stop_all(self) -> None:
        self._pool.stop_all()

    def wake(self) -> None:
        self._pool.wake()

    def close(self) -> None:
        self._pool.close()
        self.notes += [f"{n} started cold: {why}" for why, n in self._pool.refusals.items()]
        self._pool.refusals.clear()

    def _launch(self, number: int, launch: Launch, keep_coverage: bool = True) -> None:
        if self._spool:
            self._spool.redirect(number, launch, keep_coverage)
        self._pool.start(number, launch)
