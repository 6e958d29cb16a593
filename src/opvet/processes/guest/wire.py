"""Messages between opvet and its launchers: tuples of plain values, over a socket."""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def pack(*message: Any) -> bytes:
    body = marshal.dumps(message, 2)  # Every Python 3 reads version 2.
    return len(body).to_bytes(4, "big") + body


class Reader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[Any, ...]]:
        """Return the messages that these bytes complete."""
        self._buffer += data
        messages = []
        while len(self._buffer) >= 4 + int.from_bytes(self._buffer[:4], "big"):
            end = 4 + int.from_bytes(self._buffer[:4], "big")
            messages.append(marshal.loads(self._buffer[4:end]))
            del self._buffer[:end]
        return messages


class Wire:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._reader = Reader()

    def send(self, *message: Any) -> None:
        """Send a message. If the other end is gone, the next `receive` tells."""
        data = memoryview(pack(*message))
        try:
            while data:
                data = data[os.write(self.fd, data) :]
        except ConnectionError:
            pass

    def receive(self) -> list[tuple[Any, ...]] | None:
        """Return the whole messages that have arrived, or None once the other end is gone."""
        try:
            data = os.read(self.fd, 1 << 16)
        except ConnectionError:
            data = b""
        return self._reader.feed(data) if data else None
