"""Starting `check`'s workers on one machine, and talking to them through named pipes."""

import os
import pickle
import resource
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from opvet.checking.workers import heartbeat, messages
from opvet.checking.workers.request import Request
from opvet.config import Config
from opvet.devices.cards import CPU, Changes, Host, Machine
from opvet.processes.executor import Event, LocalExecutor, Spool
from opvet.processes.guest.wire import Wire
from opvet.processes.pool import Launch

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:];"
    " from opvet.checking.workers.worker import main; main(sys.argv[1])"
)
_TO_LOAD = 1800.0
"""The least seconds allowed for imports, which may compile an extension."""
_TO_LEAVE = 10.0
_PIPE = 1 << 20
"""At least what a pipe holds."""


class LocalWorkers(LocalExecutor[messages.Order]):
    """This machine's workers. An order for one that has ended is dropped."""

    def __init__(
        self, request: Request, machine: Machine | None = None, spool: Spool | None = None
    ) -> None:
        super().__init__(machine or Machine([CPU]), spool)
        self._request = request
        self._channels: dict[int, WorkerChannel] = {}

    def open(self) -> None:
        super().open()
        # Each worker takes five descriptors here. The workers themselves keep the old limit.
        with suppress(ValueError, OSError):
            ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (ceiling, ceiling))

    def hosts(self, with_cards: bool = True) -> Sequence[Host]:
        if not with_cards:
            return [self._host]
        from opvet.devices import discovery

        return [Host("", discovery.discover(Config.find()), self._host.cores)]

    def send(self, host: str, number: int, order: messages.Order) -> None:
        match order, self._channels.get(number):
            case messages.StartWorker(masks, timeout, first), _:
                started = self._channels[number] = WorkerChannel(self._request, timeout, first)
                self._pool.watch(started.inputs)
                self._launch(number, started.launch(masks))
            case messages.RunBatch(ids, done), WorkerChannel() as channel:
                channel.run(ids, done)
            case messages.Dismiss(), WorkerChannel() as channel:
                channel.dismiss()

    def wait(self, seconds: float) -> list[tuple[int, Event]]:
        exits = dict(self._pool.wait(seconds))
        events = [
            (number, self._with_scripts(event))
            for number, channel in self._channels.items()
            for event in channel.receive(last=number in exits)
        ]
        for number, ended in exits.items():
            channel = self._channels.pop(number)
            events.append((number, messages.WorkerExited(ended, channel.activity)))
            self._pool.unwatch(channel.inputs)
            channel.close()
        return events

    def close(self) -> None:
        super().close()
        while self._channels:
            self._channels.popitem()[1].close()

    def _with_scripts(self, event: Event) -> Event:
        if isinstance(event, messages.CellFinished) and (folder := self._request.scripts):
            for finding in event.result.details.get("findings", ()):
                if script := finding.get("script"):
                    event.files[script] = str(folder / Path(script).name)
        return event


class WorkerChannel:
    """Owns one worker's pipes and heartbeat file, and tells the pool which time limit applies."""

    def __init__(self, request: Request, timeout: float, first: bool) -> None:
        self.ready = self.dismissed = False
        self._cells_left = 0
        self._timeout, self._first = timeout, first
        self._folder = tempfile.TemporaryDirectory(prefix="opvet-")
        folder = Path(self._folder.name)
        # A worker that is killed with a solution cannot remove what the two have written.
        self._scratch = request.submission and tempfile.TemporaryDirectory(
            prefix="opvet-", ignore_cleanup_errors=True
        )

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
            env | ({"TMPDIR": self._scratch.name} if self._scratch else {}),
            log=f"{folder}/stderr",
            stop_signal=signal.SIGUSR1,  # The worker prints its stack first.
            restart_clock=self._restart_clock,
        )

    @property
    def activity(self) -> heartbeat.Activity:
        return heartbeat.read(self._activity)

    def run(self, ids: Sequence[str], done: Mapping[str, Sequence[str]]) -> None:
        self._cells_left = len(ids) - len(done)
        self._orders.send(ids, done)

    def receive(self, last: bool) -> list[Event]:
        """Return what the worker has printed, and then its own events."""
        replies: list[tuple[bytes]] = []
        with suppress(BlockingIOError):
            while True:
                replies += self._replies.receive() or ()
        output = self._output(whole=last or bool(replies))
        if replies and not self.ready:
            self.ready = True
            # Both ends have their files open, and a killed opvet must leave nothing behind.
            self._folder.cleanup()
        events = [pickle.loads(event) for (event,) in replies]
        self._cells_left -= sum(isinstance(event, messages.CellFinished) for event in events)
        return output + events

    def dismiss(self) -> None:
        if not self.dismissed:
            self.dismissed = True
            os.close(self._orders.fd)

    def close(self) -> None:
        self.dismiss()
        for fd in (self._activity, *self.inputs):
            os.close(fd)
        self._folder.cleanup()
        if self._scratch:
            self._scratch.cleanup()

    def _output(self, whole: bool) -> list[Event]:
        output: list[Event] = []
        for fd, stream in self._streams.items():
            text = self._partial_lines[fd]
            with suppress(BlockingIOError):
                text += os.read(fd, _PIPE)
            # Whole lines, so that workers do not cut into each other's.
            end = len(text) if whole or len(text) > _PIPE else text.rfind(b"\n") + 1
            self._partial_lines[fd] = text[end:]
            if end and (self.ready or self._first):
                output.append(messages.Printed(stream, text[:end].removesuffix(b"\n") + b"\n"))
        return output

    def _restart_clock(self) -> float | None:
        if self.dismissed:
            state: object = "leaving"
            limit = _TO_LEAVE if self.ready else 0
        elif not self.ready:
            state, limit = "loading", max(self._timeout, _TO_LOAD)
        elif self._cells_left:
            state, limit = heartbeat.progress(self._activity), self._timeout
        else:
            state, limit = "idle", float("inf")
        changed, self._state = state != self._state, state
        return limit if changed else None
