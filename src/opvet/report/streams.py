"""Standard output and error: the filter on all that goes there, whoever printed it."""

import atexit
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from opvet.errors import UsageError
from opvet.redaction import Secrets

_LONGEST_LINE = 1 << 20
_AT_EXIT = ExitStack()
# Exit handlers run last to first, and this module is imported before any user's.
atexit.register(_AT_EXIT.close)


class _Filtered:
    """A text stream that hides secrets, and names itself when it cannot be written."""

    def __init__(self, stream: TextIO, name: str, secrets: Secrets) -> None:
        self._stream, self._name, self._secrets = stream, name, secrets
        self._fault: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: Any) -> int:
        # click writes bytes, to learn whether a stream takes them.
        self._try(self._stream.write, self._secrets.hide(text) if isinstance(text, str) else text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        self._try(self._stream.flush)

    def _try(self, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self._fault = error
            # Or Python would try the rest of the buffer again as it exits.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        # Each time, since the first caller may have swallowed it.
        if self._fault:
            raise UsageError(f"{self._name}: cannot write: {self._fault.strerror}") from self._fault


@contextmanager
def filtered() -> Iterator[None]:
    """Put the filter on all that this process prints through Python."""
    secrets = Secrets()
    with ExitStack() as stack:
        for name, redirect in (("stdout", redirect_stdout), ("stderr", redirect_stderr)):
            # Python has no stream where the descriptor was closed.
            stream = getattr(sys, name) or stack.enter_context(open(os.devnull, "w"))
            stack.enter_context(redirect(_Filtered(stream, name, secrets)))
        yield


def relay(lines: bytes, stream: TextIO, secrets: Secrets) -> None:
    """Pass on what a kernel printed, as harmless text."""
    from opvet.report.text import inert, printable

    text = inert(printable(secrets.hide(lines.decode(errors="backslashreplace"))))
    stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
    stream.flush()


@contextmanager
def relayed() -> Iterator[None]:
    """Filter what users' code prints in this very process, native code included.

    Other processes do it, since a thread would wait for the interpreter's lock and die in a crash.
    A terminal is left as it is, for a debugger's sake.
    """
    try:
        with ExitStack() as stack:
            _pipe_both(stack)
            yield
    finally:
        if Secrets():  # That code may have left exit handlers, which print too.
            atexit.unregister(_pipe_both)
            atexit.register(_pipe_both, _AT_EXIT)


def _pipe_both(stack: ExitStack) -> None:
    one_file = os.path.sameopenfile(1, 2)
    for descriptors in [[1, 2]] if one_file else [[1], [2]]:
        if not os.isatty(descriptors[0]):
            stack.enter_context(_piped(descriptors))


@contextmanager
def _piped(descriptors: list[int]) -> Iterator[None]:
    import ctypes
    import subprocess

    sys.stdout.flush()
    command = [sys.executable, "-P", "-m", __name__]
    # In a session of its own, it outlasts Ctrl-C.
    child = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=descriptors[0], start_new_session=True
    )
    assert child.stdin
    saved = {descriptor: os.dup(descriptor) for descriptor in descriptors}
    with child.stdin:
        for descriptor in saved:
            os.dup2(child.stdin.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
        # A framework's helper process may hold the pipe for as long as this one lives.
        with suppress(subprocess.TimeoutExpired):
            child.wait(2)


def _copy_input() -> None:
    from opvet.report.text import inert

    secrets = Secrets()
    # Our own coloured lines come this way too, so control characters stay.
    with open(1, "wb", buffering=0) as output:
        while line := sys.stdin.buffer.readline(_LONGEST_LINE):
            with suppress(OSError):  # The command will meet the same fault, and name it.
                output.write(os.fsencode(inert(secrets.hide(os.fsdecode(line)))))


if __name__ == "__main__":
    _copy_input()
