"""A small process that starts opvet's children, copies their output to files, and ends them.

It lives in its own session, so when opvet is killed it sees the socket close and ends every child.
Output goes through a pipe, as under ctest: `echo >/dev/stderr` would truncate a file.
"""

from __future__ import annotations

import errno
import os
import select
import signal
import time

from . import tree
from .wire import Wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Request = dict[str, Any]

_LINGER = 1.0
"""How long a child's descendants may go on writing before the child counts as over."""


class Child:
    def __init__(self, mark: int, log: str, pipe: int) -> None:
        self.mark, self.log, self.pipe = mark, log, pipe
        self.pid = -1
        self.log_fd: int | None = None
        self.started = time.monotonic()
        self.ended: float | None = None
        self.code: int | None = None
        self.error = ""
        self.ending: tree.Termination | None = None


class Launcher:
    def __init__(self, wire: Wire, start: Callable[[Request, int], int]) -> None:
        """`start` takes a request and the output pipe, and returns a pid, or 0 in a fork."""
        self._wire, self._start = wire, start
        self._children: dict[int, Child] = {}
        self._pipes: dict[int, Child] = {}
        self._poll = select.poll()
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        self._poll.register(wire.fd, select.POLLIN)
        self._poll.register(self._woken, select.POLLIN)

    @property
    def groups(self) -> set[int]:
        return {child.pid for child in self._children.values()}

    def serve(self) -> Request | None:
        """Work until opvet goes away. In a forked child, return its request instead."""
        handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        wakeup = signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        while True:
            waiting = any(child.ending or child.ended for child in self._children.values())
            for fd, _ in self._poll.poll(20 if waiting else None):
                if fd == self._woken:
                    os.read(fd, 4096)
                    self._reap()
                elif fd in self._pipes:
                    self._copy(self._pipes[fd])
                elif fd == self._wire.fd:
                    messages = self._wire.receive()
                    if messages is None:
                        return None
                    for verb, mark, request in messages:
                        if verb == "stop":
                            self._stop(mark, request)
                        elif self._launch(mark, request):
                            signal.set_wakeup_fd(wakeup)
                            signal.signal(signal.SIGCHLD, handler)
                            self._close_files()
                            return dict(request, mark=mark)
            self._report()

    def _launch(self, mark: int, request: Request) -> bool:
        """Start a child. Return True in the child itself, if it is a fork of this process."""
        pipe, output = os.pipe()
        os.set_blocking(pipe, False)
        child = self._children[mark] = self._pipes[pipe] = Child(mark, request["log"], pipe)
        self._poll.register(pipe, select.POLLIN)
        own_mark = tree.set_mark(mark)
        try:
            child.pid = self._start(request, output)
            if not child.pid:
                return True
        except (OSError, ValueError) as error:
            child.ended = time.monotonic()
            name = getattr(error, "filename", None)
            child.error = (
                f"cannot start: {name}: {error.args[1]}" if name else f"cannot start: {error}"
            )
        finally:
            os.close(output)
        tree.set_mark(own_mark)
        return False

    def _stop(self, mark: int, request: Request) -> None:
        self._reap()
        child = self._children.get(mark)
        # opvet may be late, as after Ctrl-Z, and a child that has ended keeps its own verdict.
        if child and not child.ending and child.ended is None:
            marks = range(mark, mark + 1)
            child.ending = tree.Termination(marks, {child.pid}, request["grace"], request["signal"])

    def _reap(self) -> None:
        for child in self._children.values():
            if child.ended is None:
                pid, status = os.waitpid(child.pid, os.WNOHANG)
                if pid:
                    killed = os.WIFSIGNALED(status)
                    child.code = -os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
                    child.ended = time.monotonic()

    def _copy(self, child: Child) -> None:
        try:
            data = os.read(child.pipe, 1 << 16)
        except BlockingIOError:
            return
        if not data:
            self._poll.unregister(child.pipe)
            self._close(child)
        try:
            # Most passing children print nothing, and then need no file.
            if data and child.log_fd is None:
                child.log_fd = os.open(child.log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            while data and child.log_fd is not None:
                data = data[os.write(child.log_fd, data) :]
        except OSError as error:
            child.error = f"cannot write {child.log}: {error.strerror}"

    def _report(self) -> None:
        for child in [child for child in self._children.values() if child.ended or child.ending]:
            now = time.monotonic()
            if child.ending and not child.ending.done():
                continue
            child.ended = child.ended or now
            if child.pipe < 0 or now - child.ended > _LINGER:
                del self._children[child.mark]
                seconds, cut = child.ended - child.started, child.ending is not None
                self._wire.send("exit", child.mark, child.code, seconds, child.error, cut)

    def _close(self, child: Child) -> None:
        del self._pipes[child.pipe]
        os.close(child.pipe)
        child.pipe = -1
        if child.log_fd is not None:
            os.close(child.log_fd)

    def _close_files(self) -> None:
        for child in list(self._pipes.values()):
            self._close(child)
        os.close(self._woken)
        os.close(self._wake)


def spawn(request: Request, output: int, environ: dict[str, str]) -> int:
    changed = {**environ, **request["env"]}
    env = {name: value for name, value in changed.items() if value is not None}
    argv = request["argv"]
    os.chdir(request["cwd"])
    program = argv[0]
    if "/" not in program:
        paths = (os.path.join(folder, program) for folder in os.get_exec_path(env))
        program = next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), "")
        if not program:
            raise FileNotFoundError(errno.ENOENT, "not found in PATH", argv[0])
    options: dict[str, Any] = {
        "file_actions": [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)],
        "setpgroup": 0,
        # Python ignores the first two, and a shell's background job the third.
        "setsigdef": (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT),
    }
    try:
        return os.posix_spawn(program, argv, env, **options)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        # A script without a #! line, which execvp would also hand to the shell.
        return os.posix_spawn("/bin/sh", ["sh", program, *argv[1:]], env, **options)


def given_environment() -> dict[str, str]:
    """Return the variables that this process was started with."""
    with open("/proc/self/environ", "rb") as stream:
        entries = (os.fsdecode(entry).partition("=") for entry in stream.read().split(b"\0"))
        return {name: value for name, _, value in entries if name}


def main(fd: str, first_mark: str, grace: str) -> None:
    os.set_inheritable(int(fd), False)
    environ = given_environment()
    launcher = Launcher(Wire(int(fd)), lambda request, output: spawn(request, output, environ))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        launcher.serve()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        marks = range(int(first_mark), int(first_mark) + tree.JOBS_PER_RUN)
        tree.Termination(marks, launcher.groups, float(grace)).wait()
        os._exit(0)
