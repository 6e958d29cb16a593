"""The compilation units of a build: finding their .gcno and .gcda, and checking both.

gcov reads a truncated file without complaint, so the framing is checked here. What the records
mean is left to gcov, since that changes between compilers.
"""

import os
import re
import struct
from collections.abc import Iterable
from itertools import starmap, takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple

from opvet.cover.paths import SYSTEM_FOLDERS
from opvet.cover.record import REMEASURE
from opvet.errors import UsageError

_FUNCTION = 0x01000000


class Unit(NamedTuple):
    notes: str
    counts: str | None
    """None if the unit never ran."""


class Header(NamedTuple):
    version: tuple[int, int]
    stamp: bytes
    order: str
    """The byte order, as `struct` spells it."""
    size: int

    @classmethod
    def of(cls, content: bytes, path: str) -> "Header":
        magic = path[-4:].encode()
        order = {magic: ">", magic[::-1]: "<"}.get(content[:4])
        if not order or len(content) < 16:
            raise UsageError(f"{path}: truncated, or not a .{path[-4:]} file", REMEASURE)
        first, second, third, _ = content[4:8] if order == ">" else content[7:3:-1]
        # "B22*" is 12.2, and "408*" is 4.8.
        if first >= ord("A"):
            version = (first - ord("A")) * 10 + second - ord("0"), third - ord("0")
        else:
            version = first - ord("0"), (second - ord("0")) * 10 + third - ord("0")
        return cls(version, content[8:12], order, 16 if version >= (12, 0) else 12)

    @property
    def release(self) -> str:
        return "{}.{}".format(*self.version)

    @property
    def word(self) -> int:
        """The unit of lengths, in bytes."""
        return 1 if self.version >= (12, 0) else 4


def pair(paths: Iterable[str]) -> list[Unit]:
    """Give each .gcno its .gcda files, from beside it or from the same place in another tree."""
    distinct = sorted(set(paths))
    counts: dict[str, list[str | None]] = {path: [] for path in distinct if path.endswith(".gcno")}
    by_name: dict[str, list[str]] = {}
    for path in counts:
        by_name.setdefault(os.path.basename(path), []).append(path)
    for path in distinct:
        if path.endswith(".gcda"):
            beside = path[:-4] + "gcno"
            namesakes = by_name.get(os.path.basename(beside), [])
            counts[beside if beside in counts else _notes_for(path, namesakes)].append(path)
    return [Unit(notes, path) for notes, found in counts.items() for path in found or [None]]


def _notes_for(counts: str, candidates: list[str]) -> str:
    def stamp(path: str) -> bytes:
        with open(path, "rb") as stream:
            return stream.read(12)[8:]

    def likeness(notes: str) -> tuple[int, bool]:
        folders = zip(notes.split("/")[-2::-1], counts.split("/")[-2::-1], strict=False)
        return len(list(takewhile(bool, starmap(eq, folders)))), stamp(notes) == stamp(counts)

    if not candidates:
        raise UsageError(
            f"{counts}: no .gcno file goes with it",
            "also give the build folder with the .gcno files",
        )
    ranked = sorted(((likeness(notes), notes) for notes in candidates), reverse=True)
    if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
        raise UsageError(
            f"{counts}: ambiguous: it could go with {ranked[0][1]} or {ranked[1][1]}",
            "keep the folders of the build above the .gcda files",
        )
    return ranked[0][1]


def check_notes(notes: bytes, path: str) -> tuple[Header, bool]:
    """Check that a .gcno is whole. Return its header, and whether Clang wrote it."""
    header = Header.of(notes, path)
    position, folder = header.size, b""
    if header.version >= (9, 0):
        (length,) = struct.unpack(header.order + "I", notes[position : position + 4].ljust(4))
        folder = notes[position + 4 : position + 4 + length * header.word].rstrip(b"\0")
        position += 4 + length * header.word
    if header.version >= (8, 0):
        position += 4
    # Clang poses as GCC 4.8 or 11.1, and records no working folder.
    clang = header.version <= (4, 8) or (header.version >= (9, 0) and folder in (b"", b"."))
    # The last function ends with a line list's terminator, to which Clang adds an empty record.
    ending = bytes(8 * (len(notes) > position + 8 * clang) + 8 * clang)
    whole = len(notes) >= position + len(ending) and notes.endswith(ending)
    # Later compilers may go on with records of conditions and paths.
    if not whole and (header.version < (13, 0) or _walk(notes, position, header)[0] != len(notes)):
        raise UsageError(f"{path}: truncated", REMEASURE)
    return header, clang


def top_folder(notes: bytes, header: Header) -> str | None:
    """Find the one top folder, if there is one, of all absolute paths but the system's."""

    def next_path(known: tuple[str, ...]) -> str | None:
        others = re.compile(
            b"\0/(?!%b)([^\0]*)" % b"|".join(re.escape(os.fsencode(one[1:])) for one in known)
        )
        for match in others.finditer(notes, header.size):
            # Checksums can look like the start of a path, but they do not follow its length.
            length = int.from_bytes(notes[match.start() - 3 : match.start() + 1], "little")
            if length == len(path := b"/" + match[1]) // header.word + 1:
                return os.fsdecode(path)
        return None

    if header.order != "<" or not (path := next_path(SYSTEM_FOLDERS)):
        return None
    top = "/".join(path.split("/")[:2])
    return None if top == "/" or next_path((*SYSTEM_FOLDERS, top + "/", top + "\0")) else top


def check_counts(path: str, notes_path: str, expected: Header, notes: bytes) -> None:
    """Check that a .gcda is whole, and belongs to these notes."""
    content = Path(path).read_bytes()
    header = Header.of(content, path)
    if header.version != expected.version:
        raise UsageError(
            f"{path}: another compiler's data: it is of version {header.release},"
            f" but {notes_path} is of version {expected.release}",
            REMEASURE,
        )
    if header.stamp != expected.stamp:
        raise UsageError(f"{path}: stale data: its stamp is not that of {notes_path}", REMEASURE)
    position, functions = _walk(content, header.size, header)
    if content[position:] not in (bytes(4), bytes(8)):
        raise UsageError(f"{path}: truncated", "let the tests finish, or run them again")
    # Notes that were cut between two records lack the function at one end of the counts.
    if any(notes.rfind(content[start : start + 8]) < 0 for start in functions[:1] + functions[-1:]):
        raise UsageError(
            f"{notes_path}: truncated or stale: it lacks a function of {path}", REMEASURE
        )


def _walk(content: bytes, position: int, header: Header) -> tuple[int, list[int]]:
    """Follow the records from a position. Return where they end, and where the functions are."""
    frame = struct.Struct(header.order + "Ii").unpack_from
    word, functions = header.word, []
    while position + 8 <= len(content):
        tag, length = frame(content, position)
        if not tag:
            break
        position += 8
        if tag == _FUNCTION and length:
            functions.append(position)
        # A negative length stands for counters that are all zero, and are left out.
        if length > 0:
            position += length * word
    return position, functions
