"""The pipes between the judge and a solution's process."""

import mmap
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from opvet.checking.cases.room import memory
from opvet.dtypes import Array

_SHARE_OF_MEMORY = 16


def is_vast(size: int) -> bool:
    """Whether the copies that both processes hold of so many bytes might fill the memory."""
    return size > 1 << 26 and size > memory() / _SHARE_OF_MEMORY


def allocate(size: int) -> Array:
    """A vast array lies in a temporary file, so that the system may take its memory back."""
    if not is_vast(size):
        return np.empty(size, np.uint8)
    with tempfile.TemporaryFile() as file:
        # On a full disk this raises, where a later write would kill the process.
        os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)


class Stream:
    """Carries messages, and between them tensors' bytes, which it does not copy."""

    def __init__(
        self, incoming: int, outgoing: int, wait: Callable[[int, bool], None] = lambda *_: None
    ) -> None:
        """`wait` is called with a descriptor that is not ready, and whether it is for writing."""
        self._incoming, self._outgoing, self._wait = incoming, outgoing, wait

    def write(self, data: bytes | memoryview) -> None:
        self._move(memoryview(data), os.writev, self._outgoing)

    def read(self, size: int) -> Array:
        data = allocate(size)
        self._move(data.data, os.readv, self._incoming)
        return data

    def send(self, message: bytes) -> None:
        self.write(len(message).to_bytes(4) + message)

    def receive(self) -> bytes:
        return bytes(self.read(int.from_bytes(bytes(self.read(4)))))

    def _move(self, data: memoryview, call: Callable[..., int], fd: int) -> None:
        while data:
            with suppress(BlockingIOError):
                if not (count := call(fd, [data])):
                    raise EOFError
                data = data[count:]
                continue
            self._wait(fd, fd == self._outgoing)
