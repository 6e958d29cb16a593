"""What a worker is doing, kept in a mapped file so that it can be read after a crash.

A note costs no system call. Outside a worker it costs nothing.
"""

import json
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

SIZE = 1 << 16
_COUNTER = 8
_LONGEST_SUMMARY = 200

watched = False
_page: mmap.mmap
_count = _cases = 0
_cell = "\0"
_findings: list[tuple[str, str]] = []


class Activity(NamedTuple):
    cell: str
    reproduce: str
    step: str
    """A phrase that can follow "it crashed", such as "in case 3: ..."."""
    findings: Sequence[tuple[str, str]] = ()
    """The kind and the summary of each finding of the cell so far."""


def keep_in(path: str) -> None:
    global watched, _page
    with open(path, "r+b") as stream:
        watched, _page = True, mmap.mmap(stream.fileno(), SIZE)


def begin(cell: str, reproduce: str) -> None:
    """Start a round of cases, which the command `reproduce` runs again."""
    global _cell, _cases
    _cell, _cases = f"{cell}\0{reproduce}", 0
    _findings.clear()
    note("while its cases were prepared or compiled")


def note_case(text: str, counted: bool) -> None:
    global _cases
    _cases += counted
    note(f"in case {_cases}: {text}" if counted else f"while narrowing a failure down, on {text}")


def found(kind: str, summary: str) -> None:
    """Keep a finding, so that a later crash does not hide it."""
    if watched:
        _findings.append((kind, summary[:_LONGEST_SUMMARY]))
        note("after a finding")


def note(step: str) -> None:
    """Say what happens next. The time limit starts again."""
    global _count
    if watched:
        _count += 1
        text = f"{json.dumps(_findings)}\0{_cell}\0{step}\0".encode(errors="backslashreplace")
        data = (_count.to_bytes(_COUNTER) + text)[:SIZE]
        _page[: len(data)] = data


def progress(fd: int) -> bytes:
    """A value that changes with every note."""
    return os.pread(fd, _COUNTER, 0)


def read(fd: int) -> Activity:
    text = os.pread(fd, SIZE, _COUNTER).decode(errors="replace")
    findings, cell, reproduce, step = f"{text}\0\0\0".split("\0", 4)[:4]
    # A worker may be killed in the middle of a note.
    with suppress(ValueError):
        return Activity(cell, reproduce, step, json.loads(findings))
    return Activity(cell, reproduce, step)
