"""The near end of a machine's workers: their pipes, their output and their clocks."""

import os
import pickle
import resource
import signal
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from opvet.checking.workers import heartbeat
from opvet.checking.workers.request import Request
from opvet.config import Config
from opvet.devices.cards import CPU, Changes, Host, Machine
from opvet.processes.guest.wire import Wire
from opvet.processes.pool import Launch, Pool
from opvet.run.executor import HostChanges

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:];"
    " from opvet.checking.workers.worker import main; main(sys.argv[1])"
)
_TO_LOAD = 1800.0
"""The least seconds allowed for imports, which may compile an extension."""
_TO_LEAVE = 10.0
_PIPE = 1 << 20
"""At least what a pipe holds."""

Event = tuple[int, str, Any]
"""A worker's number, then one of its replies, its "output", or how it "ended"."""


class Workshop(Protocol):
    """Where workers run: this machine, or a cluster of such."""

    notes: list[str]

    def open(self) -> None: ...

    def hosts(self, with_cards: bool) -> Collection[Host]:
        """Without `with_cards`, the cards need not be looked for."""

    def start(self, number: int, host: str, masks: Changes, timeout: float, first: bool) -> None:
        """What users' files print as they load is passed on for the `first` worker only."""

    def order(self, number: int, ids: Sequence[str], done: Mapping[str, Sequence[str]]) -> None: ...

    def rest(self, number: int) -> None: ...

    def dismiss(self, number: int) -> None: ...

    def wait(self, seconds: float) -> list[Event]: ...

    def host_changes(self) -> HostChanges | None: ...

    def wake(self) -> None: ...

    def close(self) -> None: ...


class LocalWorkers:
    """This machine's workers. An order for one that has ended is dropped."""

    def __init__(
        self, request: Request, adapt: Callable[[int, Launch], None] | None = None
    ) -> None:
        """`adapt` may change each launch."""
        self.notes: list[str] = []
        self._request, self._adapt = request, adapt
        self._links: dict[int, WorkerChannel] = {}
        self._pool: Pool[int]

    def open(self) -> None:
        self._pool = Pool()
        # Each worker takes five descriptors here. The workers themselves keep the old limit.
        with suppress(ValueError, OSError):
            ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))

    def hosts(self, with_cards: bool) -> list[Host]:
        machine = Machine([CPU])
        if with_cards:
            from opvet.devices import discovery

            machine = discovery.discover(Config.find())
        return [Host("", machine, len(os.sched_getaffinity(0)))]

    def start(self, number: int, host: str, masks: Changes, timeout: float, first: bool) -> None:
        link = self._links[number] = WorkerChannel(self._request, timeout, first)
        self._pool.watch(link.inputs)
        launch = link.launch(masks)
        if self._adapt:
            self._adapt(number, launch)
        self._pool.start(number, launch)

    def order(self, number: int, ids: Sequence[str], done: Mapping[str, Sequence[str]]) -> None:
        if link := self._links.get(number):
            link.order(ids, done)

    def rest(self, number: int) -> None:
        if link := self._links.get(number):
            link.busy = False

    def dismiss(self, number: int) -> None:
        if link := self._links.get(number):
            link.dismiss()

    def wait(self, seconds: float) -> list[Event]:
        exits = dict(self._pool.wait(seconds))
        events = [
            (number, *reply)
            for number, link in self._links.items()
            for reply in link.receive(last=number in exits)
        ]
        for number, ended in exits.items():
            link = self._links.pop(number)
            events.append((number, "ended", (ended, link.activity)))
            self._pool.unwatch(link.inputs)
            link.close()
        return events

    def host_changes(self) -> None:
        return None

    def wake(self) -> None:
        self._pool.wake()

    def close(self) -> None:
        self._pool.close()
        while self._links:
            self._links.popitem()[1].close()


class WorkerChannel:
    def __init__(self, request: Request, timeout: float, first: bool) -> None:
        self.ready = self.busy = self.dismissed = False
        self._timeout, self._first = timeout, first
        self._folder = tempfile.TemporaryDirectory(prefix="opvet-")
        folder = Path(self._folder.name)

        def pipe(name: str, flags: int = os.O_NONBLOCK) -> int:
            os.mkfifo(folder / name)
            return os.open(folder / name, os.O_RDWR | flags)

        (folder / "request").write_bytes(pickle.dumps((request, sys.argv)))
        (folder / "activity").write_bytes(bytes(heartbeat.SIZE))
        self._activity = os.open(folder / "activity", os.O_RDONLY)
        self._orders, self._replies = Wire(pipe("orders", 0)), Wire(pipe("replies"))
        self._streams = {pipe(name): name for name in ("stdout", "stderr")}
        self._partial_lines = dict.fromkeys(self._streams, b"")
        self._state: object = None
        self.inputs = [self._replies.fd, *self._streams]

    def launch(self, env: Changes) -> Launch:
        folder = self._folder.name
        return Launch(
            [sys.executable, "-u", "-c", _PROGRAM, folder, *sys.path],
            os.getcwd(),
            env,
            log=f"{folder}/stderr",
            stop_signal=signal.SIGUSR1,  # The worker prints its stack first.
            restart_clock=self._restart_clock,
        )

    @property
    def activity(self) -> heartbeat.Activity:
        return heartbeat.read(self._activity)

    def order(self, ids: Sequence[str], done: Mapping[str, Sequence[str]]) -> None:
        self.busy = True
        self._orders.send(ids, done)

    def receive(self, last: bool) -> list[tuple[str, Any]]:
        """Return what the worker has printed, and then its replies."""
        replies: list[tuple[Any, ...]] = []
        with suppress(BlockingIOError):
            while True:
                replies += self._replies.receive() or ()
        output = self._output(whole=last or bool(replies))
        if replies and not self.ready:
            self.ready = True
            # Both ends have their files open, and a killed opvet must leave nothing behind.
            self._folder.cleanup()
        return output + [(verb, pickle.loads(value)) for verb, value in replies]

    def dismiss(self) -> None:
        if not self.dismissed:
            self.dismissed = True
            os.close(self._orders.fd)

    def close(self) -> None:
        self.dismiss()
        for fd in (self._activity, *self.inputs):
            os.close(fd)
        self._folder.cleanup()

    def _output(self, whole: bool) -> list[tuple[str, Any]]:
        output = []
        for fd, stream in self._streams.items():
            text = self._partial_lines[fd]
            with suppress(BlockingIOError):
                text += os.read(fd, _PIPE)
            # Whole lines, so that workers do not cut into each other's.
            end = len(text) if whole or len(text) > _PIPE else text.rfind(b"\n") + 1
            self._partial_lines[fd] = text[end:]
            if end and (self.ready or self._first):
                output.append(("output", (stream, text[:end].removesuffix(b"\n") + b"\n")))
        return output

    def _restart_clock(self) -> float | None:
        if self.dismissed:
            state: object = "leaving"
            limit = _TO_LEAVE if self.ready else 0
        elif not self.ready:
            state, limit = "loading", max(self._timeout, _TO_LOAD)
        elif self.busy:
            state, limit = heartbeat.progress(self._activity), self._timeout
        else:
            state, limit = "idle", float("inf")
        changed, self._state = state != self._state, state
        return limit if changed else None
