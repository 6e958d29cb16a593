"""Processes with time limits and logs, none of which outlives opvet.

opvet starts none itself. It asks a launcher (`guest.launcher`), or for a warm start a template
(`guest.template`). So a pool needs no signal handler, and works in any thread.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, Self, TypeVar

from opvet.devices.cards import Changes
from opvet.errors import UsageError
from opvet.processes.guest import launcher, tree
from opvet.processes.guest.wire import Wire
from opvet.results import Status

T = TypeVar("T")

BOOT = str(Path(__file__).parent / "guest" / "boot.py")
GRACE = 2.0
"""Seconds between TERM and KILL."""


class WarmStart(NamedTuple):
    """How to start a Python program by forking an interpreter that has done its imports."""

    interpreter: tuple[str, ...]
    """The executable and its options. The launch's other arguments name the program."""
    first_folder: str
    """What a cold start puts first in sys.path."""
    modules: tuple[str, ...]
    host: tuple[str, ...] = ()
    """A guest module, and its arguments, that does more of the common work before the fork."""
    guests: str = ""
    """The folder of the guest modules that `modules` and `host` name."""


@dataclass(slots=True)
class Launch:
    argv: Sequence[str]
    cwd: str
    env: Changes
    log: str
    """The file for both output streams. It is made only if there is output."""
    timeout: float | None = None
    stop_signal: int = signal.SIGTERM
    grace: float = GRACE
    restart_clock: Callable[[], float | None] | None = None
    """Polled. It may return a new limit in seconds, which counts from then."""
    warm: WarmStart | None = None
    own_env: dict[str, str] = field(default_factory=dict)
    """More variables, which no import reads, so that they need no template of their own."""
    portable: frozenset[str] = frozenset()
    """Variables of `env` that may be set after the fork, if no framework was imported ahead."""


class ProcessExit(NamedTuple):
    code: int | None
    """Minus the signal that killed it, or None if it did not start or would not die."""
    seconds: float
    error: str = ""
    timed_out: float | None = None
    """The limit that it ran into."""
    stopped: bool = False
    warm: bool = False


@dataclass(eq=False)
class _Server:
    process: subprocess.Popen[bytes]
    wire: Wire
    key: Hashable = None
    ready: bool = True
    portable: Launch | None = None
    """For a template that has read nothing about its cards, the launch that it was made for."""


@dataclass(slots=True)
class _Child(Generic[T]):
    tag: T
    launch: Launch
    server: _Server
    limit: float | None
    since: float = field(default_factory=time.monotonic)
    timed_out: float | None = None
    stopped: bool = False
    refused: bool = False


class Pool(Generic[T]):
    """Owns the launcher and the templates. Each started child gives one exit from `wait`."""

    def __init__(self, templates: int = 8) -> None:
        """At most `templates` idle interpreters are kept for warm starts."""
        if sys.platform != "linux":
            raise UsageError("running processes needs Linux")
        self.refusals: Counter[str] = Counter()
        """How often each cause turned a warm start into a cold one."""
        self._marks = tree.new_marks()
        self._unused_marks = iter(self._marks)
        self._most_templates = templates
        self._children: dict[int, _Child[T]] = {}
        self._exits: list[tuple[T, ProcessExit]] = []
        self._servers: dict[int, _Server] = {}
        self._templates: dict[Hashable, _Server] = {}
        self._refused: dict[Hashable, str] = {}
        self._poll = select.poll()
        self._woken, self._wake = socket.socketpair()
        self._wake.setblocking(False)
        self._poll.register(self._woken, select.POLLIN)
        self._launcher = self._start_launcher()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End everything, daemons that children left behind included."""
        servers, self._servers = self._servers.values(), {}
        for server in servers:
            os.close(server.wire.fd)
        for server in servers:
            with suppress(subprocess.TimeoutExpired):
                server.process.wait(15)
        self._woken.close()
        self._wake.close()

    def start(self, tag: T, launch: Launch) -> None:
        server = self._template(launch) or self._launcher
        self._send(next(self._unused_marks), _Child(tag, launch, server, launch.timeout))

    def running(self) -> list[tuple[T, bool]]:
        """Return each child's tag, and whether it is warm."""
        return [(child.tag, child.server.key is not None) for child in self._children.values()]

    def stop_all(self) -> None:
        for mark, child in list(self._children.items()):
            child.stopped = True
            self._stop(mark, signal.SIGTERM, GRACE)

    def wake(self) -> None:
        """Make `wait` return. Safe in a signal handler or another thread."""
        with suppress(OSError):
            self._wake.send(b".")

    def watch(self, fds: Iterable[int]) -> None:
        """Make `wait` return while any of these can be read."""
        for fd in fds:
            self._poll.register(fd, select.POLLIN)

    def unwatch(self, fds: Iterable[int]) -> None:
        for fd in fds:
            self._poll.unregister(fd)

    def wait(self, seconds: float) -> list[tuple[T, ProcessExit]]:
        """Return the children that have ended, waiting at most `seconds` for any event."""
        seconds = min(seconds, self._enforce_limits())
        for fd, _ in self._poll.poll(0 if self._exits else max(seconds, 0) * 1000):
            if fd == self._woken.fileno():
                self._woken.recv(64)
            elif fd not in self._servers:
                continue
            elif (messages := self._servers[fd].wire.receive()) is None:
                self._lose(self._servers[fd])
            else:
                server = self._servers[fd]
                for verb, mark, *details in messages:
                    if verb == "exit":
                        self._end(mark, *details)
                    elif verb == "ready":
                        server.ready = True
                        server.portable = server.portable if details[0] else None
                        for mark, child in self._children_of(server):
                            self._send(mark, child)
                    else:
                        self._refuse(server, mark, *details)
        exits, self._exits = self._exits, []
        return exits

    def _send(self, mark: int, child: _Child[T]) -> None:
        self._children[mark] = child
        launch = child.launch
        if launch.warm and child.server.key:
            program = [*launch.argv[len(launch.warm.interpreter) :]]
            late = {name: value for name in launch.portable if (value := launch.env[name])}
            request: dict[str, object] = {"program": program, "env": late | launch.own_env}
        else:
            env = {**launch.env, **launch.own_env}
            request = {"argv": [*launch.argv], "cwd": launch.cwd, "env": env}
        if child.server.ready:
            child.server.wire.send("start", mark, {**request, "log": launch.log})

    def _stop(self, mark: int, number: int, grace: float) -> None:
        child = self._children[mark]
        if child.server.ready:
            child.server.wire.send("stop", mark, {"signal": int(number), "grace": grace})
        else:
            self._end(mark, None, time.monotonic() - child.since, "")

    def _end(
        self, mark: int, code: int | None, seconds: float, error: str, cut: bool = True
    ) -> None:
        child = self._children.pop(mark)
        if child.refused and not child.stopped and child.timed_out is None:
            cold = _Child(child.tag, child.launch, self._launcher, child.limit)
            self._send(next(self._unused_marks), cold)
            return
        if not cut and not child.refused:
            child.timed_out, child.stopped = None, False
        warm = child.server.key is not None
        ended = ProcessExit(code, seconds, error, child.timed_out, child.stopped, warm)
        self._exits.append((child.tag, ended))

    def _enforce_limits(self) -> float:
        """Stop the children that are out of time, and return the seconds until the next look."""
        now, soonest = time.monotonic(), float("inf")
        for mark, child in list(self._children.items()):
            if child.timed_out is not None:
                continue
            if child.launch.restart_clock:
                soonest = min(soonest, 0.1)
                if (limit := child.launch.restart_clock()) is not None:
                    child.limit, child.since = limit, now
            if child.limit is not None and now >= child.since + child.limit:
                child.timed_out = child.limit
                self._stop(mark, child.launch.stop_signal, child.launch.grace)
            elif child.limit is not None:
                soonest = min(soonest, child.since + child.limit - now)
        return soonest

    def _children_of(self, server: _Server) -> list[tuple[int, _Child[T]]]:
        return [(mark, child) for mark, child in self._children.items() if child.server is server]

    def _refuse(self, server: _Server, only: int, reason: str) -> None:
        """Start cold, once it has ended, the child that `only` marks or, for 0, all."""
        self._refused[server.key] = reason
        for mark, child in self._children_of(server):
            if only in (0, mark):
                self.refusals[reason] += 1
                child.refused = True

    def _lose(self, server: _Server) -> None:
        self._drop(server)
        if server is self._launcher:
            self._launcher = self._start_launcher()
        if not server.ready and server.key not in self._refused:
            self._refuse(server, 0, "the interpreter ended while importing")
        for mark, child in self._children_of(server):
            if server.ready:
                tree.Termination(range(mark, mark + 1), set(), GRACE).wait()
            self._end(mark, None, time.monotonic() - child.since, "its parent process was killed")

    def _drop(self, server: _Server) -> None:
        self._poll.unregister(server.wire.fd)
        del self._servers[server.wire.fd]
        self._templates.pop(server.key, None)
        os.close(server.wire.fd)
        server.process.kill()
        server.process.wait()

    def _template(self, launch: Launch) -> _Server | None:
        if not (warm := launch.warm):
            return None
        # Frameworks read variables as they load, masks among them, so these must all be equal.
        key = (warm, launch.cwd, frozenset(launch.env.items()))
        if key in self._refused:
            self.refusals[self._refused[key]] += 1
            return None
        server = self._templates.pop(key, None)
        if server is None and (lender := self._lender(launch)):
            return lender
        if server is None:
            busy = {child.server for child in self._children.values()}
            idle = [server for server in self._templates.values() if server not in busy]
            for unused in idle[: max(0, len(idle) + 1 - self._most_templates)]:
                self._drop(unused)
            mark = next(self._unused_marks)
            arguments = [str(mark), warm.first_folder, ",".join(warm.modules), *warm.host]
            try:
                server = self._serve(warm.interpreter, "template", arguments, launch)
            except (OSError, ValueError):  # The cold start will say what is wrong.
                return None
            server.key, server.ready, server.portable = key, False, launch
        self._templates[key] = server
        return server

    def _lender(self, launch: Launch) -> _Server | None:
        for server in self._templates.values() if launch.portable else ():
            like = server.portable if server.ready and server.key not in self._refused else None
            if like and (like.warm, like.cwd) == (launch.warm, launch.cwd):
                differing = {name for name, _ in like.env.items() ^ launch.env.items()}
                if all(name in launch.portable and launch.env[name] for name in differing):
                    return server
        return None

    def _start_launcher(self) -> _Server:
        arguments = [str(self._marks.start), str(GRACE)]
        try:
            return self._serve((sys.executable, "-I", "-S"), "launcher", arguments)
        except OSError as error:
            raise UsageError(f"cannot start processes: {error.strerror}") from error

    def _serve(
        self, python: Sequence[str], module: str, arguments: list[str], like: Launch | None = None
    ) -> _Server:
        changed = {**_environment(), **(like.env if like else {})}
        guests = like.warm.guests if like and like.warm else ""
        ours, theirs = socket.socketpair()
        with ours, theirs, tempfile.TemporaryFile("ab") as output:
            process = subprocess.Popen(
                [*python, BOOT, guests, module, str(theirs.fileno()), *arguments],
                cwd=like.cwd if like else None,
                env={name: value for name, value in changed.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            server = _Server(process, Wire(ours.detach()))
        self._servers[server.wire.fd] = server
        self._poll.register(server.wire.fd, select.POLLIN)
        return server


def describe(ended: ProcessExit) -> tuple[Status, str]:
    """Give the usual meaning of the way in which a process ended."""
    if ended.timed_out is not None:
        return Status.TIMEOUT, f"no result after {ended.timed_out:g} s"
    if ended.error or ended.code is None:
        return Status.ERROR, ended.error or "it could not be ended"
    if ended.code < 0:
        return Status.CRASH, f"killed by signal {-ended.code} ({signal.strsignal(-ended.code)})"
    return (Status.FAIL, f"exit code {ended.code}") if ended.code else (Status.PASS, "")


def run_alone(launch: Launch) -> ProcessExit:
    with Pool[None]() as pool:
        pool.start(None, launch)
        while not (exits := pool.wait(1)):
            pass
        return exits[0][1]


@contextmanager
def interrupts(interrupt: Callable[[], None]) -> Iterator[None]:
    """Turn signals into an orderly stop. Under nohup, a hangup stays ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    before = {number: signal.signal(number, lambda *_: interrupt()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _environment() -> Changes:
    """Return this process's variables, less the locale that Python sets for itself if none is."""
    given = "LC_CTYPE" in launcher.given_environment()
    return {name: value for name, value in os.environ.items() if given or name != "LC_CTYPE"}
