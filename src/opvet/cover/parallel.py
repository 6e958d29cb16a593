"""Writing a long run of pieces with several processes.

A process pool would send the output through pipes, and its workers would wait for ever once the
command is killed.
"""

import marshal
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import BinaryIO, TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")

_MOST_PROCESSES = 4


def cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shares(items: list[T], most: int) -> list[list[T]]:
    """Divide them in order, among as many processes as would help."""
    count = max(min(cores(), _MOST_PROCESSES, most), 1)
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]


def write(shares: Sequence[T], work: Callable[[T, BinaryIO], R], stream: BinaryIO) -> list[R]:
    """Have `work` write each share to the stream, in order. Its results must be plain data.

    Forks work ahead on the later shares. What one fails at is done again here, so that an error
    is raised as if there were no forks.
    """
    with ExitStack() as stack:
        forks: dict[int, _Fork] = {}
        for index, share in enumerate(shares):
            if index and threading.active_count() == 1:
                with suppress(OSError):
                    forks[index] = _Fork(lambda out, share=share: work(share, out), stack)
        return [
            cast(R, fork.hand_over(stream))
            if (fork := forks.get(index)) and fork.succeeded()
            else work(share, stream)
            for index, share in enumerate(shares)
        ]


class _Fork:
    def __init__(self, work: Callable[..., object], stack: ExitStack) -> None:
        self._output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._result = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = os.fork()
        if not self._process:
            try:
                marshal.dump(work(self._output), self._result)  # type: ignore[arg-type]
                self._output.flush()
                self._result.flush()
                os._exit(0)
            finally:
                os._exit(1)
        stack.callback(self._stop)

    def succeeded(self) -> bool:
        try:
            failed = os.waitpid(self._process, 0)[1]
        except ChildProcessError:  # Whoever started this process may have SIGCHLD ignored.
            failed = 1
        self._process = 0
        return not failed

    def hand_over(self, stream: BinaryIO) -> object:
        self._output.seek(0)
        self._result.seek(0)
        shutil.copyfileobj(self._output, stream, 1 << 20)
        return marshal.load(self._result)

    def _stop(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.kill(self._process, signal.SIGKILL)
            self.succeeded()
