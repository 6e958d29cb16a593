"""The file through which several processes share out the cases of one test file.

Each appends a line to claim some cases. A claim holds if no earlier one that held names any of
them, so all readers agree on the outcome without a lock.
"""

from __future__ import annotations

import json
import os
from posix import close, pread, write  # Tests replace those of os.
from posix import open as open_fd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

OWNER = "owner"
"""The process that was given the cases. Whatever no helper claims is its to run."""


class Board:
    def __init__(self, path: str) -> None:
        self.path = path
        self.holders: dict[str, str] = {}
        self.closed = False
        self._offset = 0

    def claim(self, who: str, names: Sequence[str]) -> bool:
        if not any(name in self.holders for name in names):
            self._exchange([who, names])
        # With the board gone or closed, no helper can take more.
        absent = OWNER if self.closed else None
        return all(self.holders.get(name, absent) == who for name in names)

    def close(self) -> None:
        self._exchange([OWNER, None])

    def read(self) -> None:
        self._exchange(None)

    def _exchange(self, line: list[object] | None) -> None:
        if self.closed:
            return
        try:
            fd = open_fd(self.path, os.O_RDWR | os.O_APPEND)
        except OSError:
            self.closed = True
            return
        try:
            if line:
                write(fd, json.dumps(line).encode() + b"\n")
            text = b""
            while True:
                more = pread(fd, 1 << 16, self._offset + len(text))
                if not more:
                    break
                text += more
        finally:
            close(fd)
        self._offset += text.rfind(b"\n") + 1
        for who, names in map(json.loads, text.split(b"\n")[:-1]):
            self.closed |= names is None
            if not self.closed and not any(name in self.holders for name in names):
                self.holders.update(dict.fromkeys(names, who))
