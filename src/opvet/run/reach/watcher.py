"""The project's files that are opened where no tracer sees it: by C++, a shell or a library.

inotify does not say who opened a file. Each traced process therefore writes down what it opens,
and any other opening is put down to all the tests that were running.
"""

import ctypes
import os
import struct
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_CLOSE, _OPEN, _CREATE, _OVERFLOW, _IS_FOLDER = 0x18, 0x20, 0x100, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
_CACHE = "__pycache__"


class Watcher:
    def __init__(self, paths: Collection[str], ledger: Path) -> None:
        """Raises OSError if it cannot watch them all."""
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._folders: dict[int, str] = {}
        self._names = set(map(os.path.basename, paths))
        self.overflowed = False
        try:
            for folder in set(map(os.path.dirname, paths)):
                self._watch(folder)
                self._watch(f"{folder}/{_CACHE}")
        except OSError:
            os.close(self._fd)
            raise
        ledger.touch()
        self._ledger, self._partial = ledger.open("rb"), b""
        self._explained: Counter[str] = Counter()
        self._own: list[str] = []
        sys.addaudithook(self._audit)

    def close(self) -> None:
        os.close(self._fd)
        self._fd = -1
        self._ledger.close()

    def unexplained(self) -> set[str]:
        """Name the files that were opened unseen since the last call. A .pyc counts as its .py."""
        opened = Counter(self._events())
        *lines, self._partial = (self._partial + self._ledger.read()).split(b"\n")
        own, self._own = self._own, []
        fresh = Counter(map(os.path.realpath, [*map(os.fsdecode, lines), *own]))
        # An opening is written down just before it happens, so it may be seen one call later.
        opened -= self._explained
        opened, self._explained = opened - fresh, fresh - opened
        return set(map(_source, opened))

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
                    if mask & _CREATE and name == _CACHE:
                        self._watch(f"{self._folders[watch]}/{name}")
                    elif mask & _OPEN and not mask & _IS_FOLDER:
                        yield f"{self._folders[watch]}/{name}"

    def _watch(self, folder: str) -> None:
        # The kernel joins equal events that follow each other, unless a closing comes between.
        mask = _OPEN | _CLOSE | _CREATE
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
