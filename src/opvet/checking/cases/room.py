"""Refusing a case that cannot fit this machine's memory, before any of it is spent."""

import os
import resource
from contextlib import suppress
from pathlib import Path

_SHARE = 0.7
"""The rest is for the framework, the kernel and the machine's other work."""


class NoCase(Exception):
    """What the user asked for cannot be made or judged, so the cell may not pass."""


def memory() -> int:
    """In bytes: the machine's, or the limit of this process or its container if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def require_room(size: float, what: str, cure: str) -> None:
    if size > (room := memory() * _SHARE):
        raise NoCase(
            f"too large to judge: {what} would take about {size / 1e9:,.1f} GB,"
            f" and there is room for {room / 1e9:,.1f} GB\nhint: {cure}"
        )
