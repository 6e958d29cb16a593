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
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from opvet.cluster import environment, manifest, messages
from opvet.cluster.counters import CoverageSpool
from opvet.devices import discovery
from opvet.errors import UsageError
from opvet.processes.executor import Event, Executor, Exited
from opvet.processes.guest.wire import Wire
from opvet.redaction import Secrets

_PIECE = 1 << 20


class _Agent:
    def __init__(self, wire: Wire, patience: float, folder: Path) -> None:
        self._wire, self._patience, self._folder = wire, patience, folder
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Iterable[object]] = queue.SimpleQueue()
        """Runs of messages. They may be lazy, so that files are read only as they are sent."""
        self._pinged = threading.Event()
        self._writing = threading.Lock()
        self._executor: Executor[Any] | None = None
        self._secrets = Secrets()
        """The worker's own, of which the client's filter knows nothing."""

    def run(self) -> NoReturn:
        # Each has a thread, so that neither a slow disk nor a large log looks like a lost worker.
        for function in (self._listen, self._answer_pings, self._send):
            threading.Thread(target=self._or_quit, args=[function], daemon=True).start()
        self._or_quit(self._work)

    def _or_quit(self, function: Callable[[], None]) -> NoReturn:
        try:
            function()
        except BaseException:
            traceback.print_exc()
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)

    def _listen(self) -> None:
        while select.select([self._wire.fd], [], [], self._patience)[0]:
            if (received := self._wire.receive()) is None:
                return
            for (message,) in received:
                if message == "ping":
                    self._pinged.set()
                else:
                    self._inbox.put(message)
                    if self._executor:
                        self._executor.wake()
        print(f"the client was silent for {self._patience:g} s", file=sys.stderr)

    def _answer_pings(self) -> None:
        while self._pinged.wait():
            self._pinged.clear()
            with self._writing:
                self._wire.send("pong")

    def _send(self) -> None:
        while True:
            for message in self._outbox.get():
                with self._writing:
                    self._wire.send(messages.pack(message, self._secrets))

    def _work(self) -> None:
        try:
            self._serve(pickle.loads(self._inbox.get()))
        except UsageError as error:
            self._outbox.put([messages.Unusable(UsageError(error.message, error.hint))])
        threading.Event().wait()  # Until the client has read all, and hangs up.

    def _serve(self, setup: messages.AgentSetup) -> None:
        try:
            os.chdir(setup.cwd)
        except OSError as error:
            cause = f"it lacks the folder {setup.cwd}: {error.strerror}"
            raise UsageError(cause, manifest.CURE) from error
        os.environ["PWD"], sys.argv = setup.cwd, list(setup.argv)
        environment.adopt(setup.environ)
        spool = CoverageSpool(self._folder, setup.coverage_settings)
        machine = discovery.of_worker(setup.config, setup.choices)
        executor = setup.make_executor(machine, spool)
        executor.open()
        self._executor = executor
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text()
        self._outbox.put([messages.Described(machine, boot_id)])
        while True:
            while not self._inbox.empty():
                match pickle.loads(self._inbox.get()):
                    case messages.CompareFiles(stamps):
                        self._outbox.put([messages.Compared(manifest.digest_changed(stamps))])
                    case messages.StopAll():
                        executor.stop_all()
                    case messages.Leave():
                        executor.close()
                        self._outbox.put(spool.take_rest())
                        self._outbox.put([messages.Left(executor.notes)])
                        return
                    case (number, order):
                        executor.send("", number, order)
            for number, event in executor.wait(1):
                self._outbox.put(self._with_files(number, event, spool))

    def _with_files(self, number: int, event: Event, spool: CoverageSpool) -> Iterator[object]:
        for source, target in event.files.items():
            # One descriptor for all pieces: on a shared disk, the client replaces this very file.
            with suppress(FileNotFoundError), open(source, "rb") as stream:
                offset, size = 0, os.fstat(stream.fileno()).st_size
                # To the end of a line, so that no secret is cut in two.
                while offset < size and (piece := stream.read(_PIECE) + stream.readline(_PIECE)):
                    yield messages.FilePiece(target, offset, self._secrets.blank(piece))
                    offset += len(piece)
                if Path(source).is_relative_to(self._folder):
                    os.unlink(source)
        if isinstance(event, Exited):
            yield from spool.take(number)
        yield number, event


def main(fd: str, patience: str, folder: str) -> None:
    os.set_inheritable(int(fd), False)
    os.mkdir(folder)
    tempfile.tempdir = folder
    _Agent(Wire(int(fd)), float(patience), Path(folder)).run()
