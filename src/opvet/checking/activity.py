"""What a worker is doing, kept in a mapped file so that it can be read after a crash.

A note costs no system call. Outside a worker it costs nothing.
"""

import mmap
import os
from typing import NamedTuple

SIZE = 1 << 16
_COUNTER = 8

watched = False
_page: mmap.mmap
_count = _cases = 0
_cell = "\0"


class Activity(NamedTuple):
    cell: str
    reproduce: str
    step: str
    """Completes "it crashed ..."."""


def keep_in(path: str) -> None:
    global watched, _page
    with open(path, "r+b") as stream:
        watched, _page = True, mmap.mmap(stream.fileno(), SIZE)


def begin(cell: str, reproduce: str) -> None:
    """Start a round of cases, which the command `reproduce` runs again."""
    global _cell, _cases
    _cell, _cases = f"{cell}\0{reproduce}", 0
    note("while its cases were prepared or compiled")


def note_case(text: str, counted: bool) -> None:
    global _cases
    _cases += counted
    note(f"in case {_cases}: {text}" if counted else f"while narrowing a failure down, on {text}")


def note(step: str) -> None:
    """Say what happens next. The time limit starts again."""
    global _count
    if watched:
        _count += 1
        text = f"{_cell}\0{step}\0".encode(errors="backslashreplace")
        data = (_count.to_bytes(_COUNTER) + text)[:SIZE]
        _page[: len(data)] = data


def progress(fd: int) -> bytes:
    """A value that changes with every note."""
    return os.pread(fd, _COUNTER, 0)


def read(fd: int) -> Activity:
    text = os.pread(fd, SIZE, _COUNTER).decode(errors="replace")
    return Activity(*f"{text}\0\0".split("\0", 3)[:3])
