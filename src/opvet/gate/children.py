"""The gate's child processes: one at a time, shown as they print, and never outliving it."""

import codecs
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from opvet.processes.pool import Launch, Pool, ProcessExit, interrupts
from opvet.processes.quarantine import Quarantine, quarantine
from opvet.redaction import Secrets
from opvet.report.text import printable, uncoloured

_TAIL = 16_384
"""The characters of output that are kept for a message."""


class Children:
    def __init__(self, pool: Pool[None], echo: Callable[[str], None]) -> None:
        self._pool, self._echo = pool, echo
        self.interrupted = False

    def interrupt(self) -> None:
        self.interrupted = True
        self._pool.wake()

    def run(
        self, launch: Launch, before_stop: Callable[[], None] = lambda: None, ours: bool = True
    ) -> tuple[ProcessExit, str]:
        """Run a process to its end. Return how it ended, and its last output."""
        # The gate's settings may give it secrets that this process lacks.
        environment, log = os.environ | {k: v for k, v in launch.env.items() if v}, Path(launch.log)
        with quarantine(log.parent, environment) as logs:
            launch = replace(launch, log=str(logs.raw / log.name))
            return self._follow(launch, logs, Secrets(environment), before_stop, ours)

    def _follow(
        self,
        launch: Launch,
        logs: Quarantine,
        secrets: Secrets,
        before_stop: Callable[[], None],
        ours: bool,
    ) -> tuple[ProcessExit, str]:
        self._pool.start(None, launch)

        def echo(text: str) -> None:
            # Our own commands have made their text harmless already, and may colour it.
            self._echo(secrets.hide(text) if ours else printable(secrets.hide(uncoloured(text))))

        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        read, pending, tail, stopping = 0, "", "", False
        while True:
            if self.interrupted and not stopping:
                stopping = True
                before_stop()
                self._pool.stop_all()
            ended = self._pool.wait(0.1)
            logs.show(launch.log)
            # The log is made only once there is output.
            with suppress(FileNotFoundError), open(launch.log, "rb") as log:
                log.seek(read)
                while chunk := log.read(1 << 20):
                    read += len(chunk)
                    text = decode(chunk)
                    tail = (tail + text)[-_TAIL:]
                    lines, newline, pending = (pending + text).rpartition("\n")
                    if len(pending) > _TAIL:
                        lines, newline, pending = lines + newline + pending, "\n", ""
                    if newline:
                        echo(lines)
            if ended:
                if pending:
                    echo(pending)
                return ended[0][1], secrets.hide(tail)


@contextmanager
def children(echo: Callable[[str], None]) -> Iterator[Children]:
    with Pool[None]() as pool:
        running = Children(pool, echo)
        with interrupts(running.interrupt):
            yield running
