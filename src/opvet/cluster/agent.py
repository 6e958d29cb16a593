"""opvet on a cluster's worker, for one run. It does what the client would do on one machine.

It ends when its socket closes or the client falls silent, and then its pool ends every child.
"""

import os
import pickle
import queue
import select
import shutil
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol

from opvet.cluster import environment, manifest
from opvet.cluster.counters import CoverageSpool
from opvet.config import Config
from opvet.devices import discovery
from opvet.devices.cards import Machine
from opvet.errors import UsageError
from opvet.processes.guest.wire import Wire

Event = tuple[int, str, Any]
"""The number of a process, or 0, with a verb and a value."""


class Desk(Protocol):
    """The work of one command. The client calls its other methods by name."""

    notes: list[str]

    def wait(self, seconds: float) -> Iterator[Iterable[Event]]:
        """Yield runs of events, which another thread goes through in order."""

    def wake(self) -> None: ...

    def close(self) -> None: ...


class AgentSetup(NamedTuple):
    cwd: str
    argv: Sequence[str]
    environ: dict[str, str]
    coverage_settings: dict[str, bytes]
    config: Config
    choices: Sequence[str]
    desk: Callable[[Machine, CoverageSpool, Path], Desk]


class _Agent:
    def __init__(self, wire: Wire, patience: float, folder: Path) -> None:
        self._wire, self._patience, self._folder = wire, patience, folder
        self._inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Iterable[Event]] = queue.SimpleQueue()
        self._pinged = threading.Event()
        self._writing = threading.Lock()
        self._desk: Desk | None = None

    def run(self) -> NoReturn:
        # Each has a thread, so that neither a slow disk nor a large log looks like a lost worker.
        for job in (self._listen, self._answer_pings, self._send):
            threading.Thread(target=self._or_quit, args=[job], daemon=True).start()
        self._or_quit(self._work)

    def _or_quit(self, job: Callable[[], None]) -> NoReturn:
        try:
            job()
        except BaseException:
            traceback.print_exc()
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)

    def _listen(self) -> None:
        while select.select([self._wire.fd], [], [], self._patience)[0]:
            if (messages := self._wire.receive()) is None:
                return
            for verb, *value in messages:
                if verb == "ping":
                    self._pinged.set()
                else:
                    self._inbox.put((verb, value[0]))
                    if self._desk:
                        self._desk.wake()
        print(f"the client was silent for {self._patience:g} s", file=sys.stderr)

    def _answer_pings(self) -> None:
        while self._pinged.wait():
            self._pinged.clear()
            with self._writing:
                self._wire.send("pong")

    def _send(self) -> None:
        while True:
            for event in self._outbox.get():
                with self._writing:
                    self._wire.send("event", pickle.dumps(event))

    def _say(self, verb: str, value: Any) -> None:
        self._outbox.put([(0, verb, value)])

    def _work(self) -> None:
        try:
            self._serve(pickle.loads(self._inbox.get()[1]))
        except UsageError as error:
            self._say("unfit", UsageError(error.message, error.hint))
        threading.Event().wait()  # Until the client has read all, and hangs up.

    def _serve(self, setup: AgentSetup) -> None:
        try:
            os.chdir(setup.cwd)
        except OSError as error:
            cause = f"it lacks the folder {setup.cwd}: {error.strerror}"
            raise UsageError(cause, manifest.CURE) from error
        os.environ["PWD"], sys.argv = setup.cwd, list(setup.argv)
        environment.adopt(setup.environ)
        gatherer = CoverageSpool(self._folder / "coverage", setup.coverage_settings)
        machine = discovery.of_worker(setup.config, setup.choices)
        desk = self._desk = setup.desk(machine, gatherer, self._folder)
        self._say("host", (machine, Path("/proc/sys/kernel/random/boot_id").read_text()))
        while True:
            while not self._inbox.empty():
                verb, value = self._inbox.get()
                arguments = pickle.loads(value)
                if verb == "compare":
                    self._say("compared", manifest.digest_changed(*arguments))
                elif verb == "leave":
                    desk.close()
                    self._outbox.put((0, "coverage", data) for data in gatherer.take_rest())
                    self._say("left", desk.notes)
                    return
                else:
                    getattr(desk, verb)(*arguments)
            for events in desk.wait(1):
                self._outbox.put(events)


def main(fd: str, patience: str, folder: str) -> None:
    os.set_inheritable(int(fd), False)
    os.mkdir(folder)
    tempfile.tempdir = folder
    _Agent(Wire(int(fd)), float(patience), Path(folder)).run()
