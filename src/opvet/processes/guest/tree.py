"""Find and end every process that descends from a child.

A child carries a mark in its limit on file locks, which Linux has long ignored. Unlike a process
group, a parent or an environment variable, the limit survives setsid, orphaning and `env -i`.
"""

from __future__ import annotations

import os
import resource
import signal
import time

_LOCKS = 10
JOBS_PER_RUN = 1 << 28


def new_marks() -> range:
    """Return marks that no other run uses."""
    first = ((1 << 33) + int.from_bytes(os.urandom(4), "big")) * JOBS_PER_RUN
    return range(first, first + JOBS_PER_RUN)


def set_mark(mark: int) -> int:
    """Mark this process and those that it starts from now on. Return the previous mark."""
    previous, ceiling = resource.getrlimit(_LOCKS)
    try:
        resource.setrlimit(_LOCKS, (mark, ceiling))
    except (ValueError, OSError):  # Groups and parents still find most processes.
        return previous
    return previous


def members(marks: range, groups: set[int]) -> list[int]:
    """List the living processes that are marked or in the groups, and their descendants."""
    found = []
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                fields = stat.read().rpartition(b")")[2].split()
            if fields[0] == b"Z" and fields[17] == b"1":  # Dead, with no thread left.
                continue
            children.setdefault(int(fields[1]), []).append(pid)
            if int(fields[2]) in groups or resource.prlimit(pid, _LOCKS)[0] in marks:
                found.append(pid)
        except (OSError, IndexError):  # Gone, or another user's.
            continue
    for pid in found:
        found.extend(children.pop(pid, ()))
    return list(set(found))


class Termination:
    """Asks a tree to stop, and kills it if it has not after `grace` seconds."""

    def __init__(
        self, marks: range, groups: set[int], grace: float, first: int = signal.SIGTERM
    ) -> None:
        self._marks, self._groups = marks, groups
        self._kill_at = time.monotonic() + grace
        self._signal(first)

    def done(self) -> bool:
        late = time.monotonic() - self._kill_at
        # A process stuck in a driver call outlives SIGKILL. Do not wait for it forever.
        return not self._signal(signal.SIGKILL if late >= 0 else 0) or late > 10

    def wait(self) -> None:
        while not self.done():
            time.sleep(0.02)

    def _signal(self, number: int) -> bool:
        reached = False
        for pid in members(self._marks, self._groups):
            try:
                os.kill(pid, number)
                reached = True
            except OSError:
                continue
        return reached
