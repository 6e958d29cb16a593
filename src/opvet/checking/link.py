"""The command's end of one worker: its pipes, its output and its clock."""

import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from opvet.checking import activity
from opvet.checking.request import Request
from opvet.devices.cards import Changes
from opvet.run.guest.wire import Wire
from opvet.run.processes import Launch

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:];"
    " from opvet.checking.worker import main; main(sys.argv[1])"
)
_TO_LOAD = 1800.0
"""The least seconds allowed for imports, which may compile an extension."""
_TO_LEAVE = 10.0
_PIPE = 1 << 20
"""At least what a pipe holds."""


class Link:
    def __init__(self, request: Request, timeout: float, first: bool) -> None:
        """What users' files print as they load is shown for the `first` worker only."""
        self.ready = self.busy = self.dismissed = False
        self._timeout, self._first = timeout, first
        self._folder = tempfile.TemporaryDirectory(prefix="opvet-")
        folder = Path(self._folder.name)

        def pipe(name: str, flags: int = os.O_NONBLOCK) -> int:
            os.mkfifo(folder / name)
            return os.open(folder / name, os.O_RDWR | flags)

        (folder / "request").write_bytes(pickle.dumps((request, sys.argv)))
        (folder / "activity").write_bytes(bytes(activity.SIZE))
        self._activity = os.open(folder / "activity", os.O_RDONLY)
        self._orders, self._replies = Wire(pipe("orders", 0)), Wire(pipe("replies"))
        self._streams = {pipe("stdout"): sys.stdout, pipe("stderr"): sys.stderr}
        self._unshown = dict.fromkeys(self._streams, b"")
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
    def activity(self) -> activity.Activity:
        return activity.read(self._activity)

    def order(self, ids: Sequence[str], done: Mapping[str, Sequence[str]]) -> None:
        self.busy = True
        self._orders.send(ids, done)

    def receive(self) -> list[tuple[str, Any]]:
        """Return the worker's replies, having passed on what it printed before them."""
        replies: list[tuple[Any, ...]] = []
        with suppress(BlockingIOError):
            while True:
                replies += self._replies.receive() or ()
        self._relay(whole=bool(replies))
        if replies and not self.ready:
            self.ready = True
            # Both ends have their files open, and a killed opvet must leave nothing behind.
            self._folder.cleanup()
        return [(verb, pickle.loads(value)) for verb, value in replies]

    def dismiss(self) -> None:
        if not self.dismissed:
            self.dismissed = True
            os.close(self._orders.fd)

    def close(self) -> None:
        self.dismiss()
        try:
            self._relay(whole=True)
        finally:
            for fd in (self._activity, *self.inputs):
                os.close(fd)
            self._folder.cleanup()

    def _relay(self, whole: bool) -> None:
        for fd, stream in self._streams.items():
            text = self._unshown[fd]
            with suppress(BlockingIOError):
                text += os.read(fd, _PIPE)
            # Whole lines, so that workers do not cut into each other's.
            end = len(text) if whole or len(text) > _PIPE else text.rfind(b"\n") + 1
            self._unshown[fd] = text[end:]
            if end and (self.ready or self._first):
                stream.buffer.write(text[:end].removesuffix(b"\n") + b"\n")
                stream.flush()

    def _restart_clock(self) -> float | None:
        if self.dismissed:
            state: object = "leaving"
            limit = _TO_LEAVE if self.ready else 0
        elif not self.ready:
            state, limit = "loading", max(self._timeout, _TO_LOAD)
        elif self.busy:
            state, limit = activity.progress(self._activity), self._timeout
        else:
            state, limit = "idle", float("inf")
        changed, self._state = state != self._state, state
        return limit if changed else None
