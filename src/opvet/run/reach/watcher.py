"""The project's files that are opened where no tracer sees it: by C++, a shell or a library.

inotify does not say who opened a file. Each traced process therefore writes down what it opens,
and any other opening is put down to all the tests that were running.
"""

import ctypes
import os
import struct
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_CLOSE, _OPEN, _OVERFLOW, _IS_FOLDER = 0x18, 0x20, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
_CACHE = "__pycache__"
_PATIENCE = 0.5
"""An opening is written down before it happens, by at most so many seconds."""


class Watcher:
    def __init__(self, paths: Collection[str], ledger: Path) -> None:
        """Raises OSError if it cannot watch them all."""
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._folders: dict[int, str] = {}
        self._names = set(map(os.path.basename, paths))
        self._made: list[str] = []
        self.overflowed = False
        try:
            # Made now, since a watch that began with the folder would miss its first readers.
            for folder in {os.path.dirname(path) for path in paths if path.endswith(".py")}:
                with suppress(OSError):
                    os.mkdir(f"{folder}/{_CACHE}")
                    self._made.append(f"{folder}/{_CACHE}")
                self._watch(f"{folder}/{_CACHE}")
            for folder in set(map(os.path.dirname, paths)):
                self._watch(folder)
        except OSError:
            self._stop()
            raise
        ledger.touch()
        self._ledger, self._partial = ledger.open("rb"), b""
        self._awaited: list[tuple[float, str]] = []
        self._own: list[str] = []
        sys.addaudithook(self._audit)

    def close(self) -> None:
        self._stop()
        self._ledger.close()

    def _stop(self) -> None:
        os.close(self._fd)
        self._fd = -1
        for folder in self._made:
            with suppress(OSError):  # It is in use.
                os.rmdir(folder)

    def unexplained(self) -> set[str]:
        """Name the files that were opened unseen since the last call. A .pyc counts as its .py."""
        opened = Counter(self._events())
        *lines, self._partial = (self._partial + self._ledger.read()).split(b"\n")
        own, self._own = self._own, []
        now = time.monotonic()
        announced = [*map(os.fsdecode, lines), *own]
        self._awaited += [(now, path) for path in map(os.path.realpath, announced)]
        waiting = []
        for since, path in self._awaited:
            if opened[path]:
                opened[path] -= 1
            elif now - since < _PATIENCE:
                waiting.append((since, path))
        self._awaited = waiting
        return set(map(_source, +opened))

    def _audit(self, event: str, arguments: Any) -> None:
        """opvet reads the tests' files too, as it starts them."""
        if event == "open" and self._fd >= 0 and isinstance(arguments[0], str | Path):
            path = str(arguments[0])
            self._own += [path] * (os.path.basename(path) in self._names)

    def _events(self) -> Iterator[str]:
        with suppress(BlockingIOError):
            while chunk := os.read(self._fd, 1 << 16):
                position = 0
                while position < len(chunk):
                    watch, mask, _, size = _EVENT.unpack_from(chunk, position)
                    position += _EVENT.size + size
                    name = os.fsdecode(chunk[position - size : position].rstrip(b"\0"))
                    self.overflowed |= bool(mask & _OVERFLOW)
                    if mask & _OPEN and not mask & _IS_FOLDER:
                        yield f"{self._folders[watch]}/{name}"

    def _watch(self, folder: str) -> None:
        # The kernel joins equal events that follow each other, unless a closing comes between.
        mask = _OPEN | _CLOSE
        with suppress(FileNotFoundError, NotADirectoryError):
            watch = self._libc.inotify_add_watch(self._fd, os.fsencode(folder), mask)
            self._folders[self._checked(watch)] = folder

    def _checked(self, result: int) -> int:
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result


def _source(path: str) -> str:
    folder, cached, name = path.rpartition(f"/{_CACHE}/")
    return f"{folder}/{name.partition('.')[0]}.py" if cached and name.endswith(".pyc") else path
