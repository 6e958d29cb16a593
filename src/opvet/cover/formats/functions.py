"""Which functions of a unit ran, read straight from its .gcno and .gcda.

A map of tests needs this for each unit and each test, where a call of gcov would cost more than
most tests do. Only the records that name functions and join blocks are read.
"""

import os
import re
import struct
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from opvet.cover.formats import gcda, gcov, units
from opvet.cover.formats.units import Header, Unit
from opvet.errors import UsageError

_FUNCTION, _ARCS = 0x01000000, 0x01430000
_EXIT_BLOCK, _FAKE = 1, 2
# A function's record, followed by its counters of arcs.
_START = re.compile(rb"(?s)(?=\0\0\0\x01[\x03\x0c]\0\0\0.{12}\0\0\xa1\x01)")
_COUNTERS = 28
_INITIALISER = re.compile(r"_GLOBAL__|_Z\d+__static_initialization|__tcf_")


class Notes(NamedTuple):
    stamp: bytes
    places: dict[bytes, tuple[str, int]]
    """Each function's source and first line, by its identifier. Initialisers have line 0."""
    clang: bool
    unoptimised: bool
    """Whether it shows that GCC inlined nothing, which would have taken counts away."""


def read_notes(path: str) -> Notes:
    content = Path(path).read_bytes()
    header, clang = units.check_notes(content, path)
    if header.order != "<" or (not clang and header.version < (9, 0)):
        raise UsageError(f"{path}: the notes of GCC {header.release} are not read")
    frame, word = struct.Struct("<Ii").unpack_from, header.word

    def text(at: int) -> tuple[str, int]:
        end = at + 4 + int.from_bytes(content[at : at + 4], "little") * word
        return os.fsdecode(content[at + 4 : end].rstrip(b"\0")), end

    folder, position = text(header.size) if header.version >= (9, 0) else ("", header.size)
    position += 4 * (header.version >= (8, 0))
    places: dict[bytes, tuple[str, int]] = {}
    sources: dict[str, str] = {}
    arcs: list[bytes] = []
    unoptimised = False
    while position + 8 <= len(content) and (record := frame(content, position))[0]:
        start, position = position + 8, position + 8 + max(record[1], 0) * word
        if record[0] == _FUNCTION:
            unoptimised = unoptimised or _has_return_block(arcs)
            arcs = []
            name, at = text(start + 12)
            source, at = text(at + 4 * (header.version >= (8, 0)))
            if source not in sources:
                found = gcov.locate(source, Unit(path, None)) if clang else f"{folder}/{source}"
                sources[source] = os.path.realpath(source if source[:1] == "/" else found)
            line = int.from_bytes(content[at : at + 4], "little")
            places[content[start : start + 4]] = (
                sources[source],
                line * (not _INITIALISER.match(name)),
            )
        elif record[0] == _ARCS and not unoptimised:
            arcs.append(content[start:position])
    return Notes(header.stamp, places, clang, unoptimised or _has_return_block(arcs))


def _has_return_block(records: list[bytes]) -> bool:
    """Only at -O0 is the block that returns left apart from the one block that leads to it."""
    blocks = {}
    for record in records:
        block, *rest = struct.unpack(f"<{len(record) // 4}I", record)
        blocks[block] = list(zip(rest[::2], rest[1::2], strict=True))
    before: dict[int, list[int]] = {}
    for block, arcs in blocks.items():
        for target, _ in arcs:
            before.setdefault(target, []).append(block)

    def only_way_in(block: int) -> int | None:
        ways = before.get(block, [])
        return ways[0] if ways and len(ways) == len(blocks[ways[0]]) == 1 else None

    for last, arcs in blocks.items():
        if len(arcs) == 1 and arcs[0][0] == _EXIT_BLOCK and not arcs[0][1] & _FAKE:
            body = only_way_in(last)
            # The profiler itself splits an arc of a branch, so the way in must not follow one.
            if body and all(_ways_out(blocks[each]) == 1 for each in before.get(body, ())):
                return True
    return False


def _ways_out(arcs: list[tuple[int, int]]) -> int:
    return sum(not flags & _FAKE for _, flags in arcs)


class Tally:
    """Reads many processes' .gcda files of one unit, and adds them up as they would have."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._layouts: dict[bytes, tuple[list[bytes], Counter[tuple[int, bytes]]]] = {}
        """Programs that link the unit may keep different inline functions of it."""
        self._known: dict[bytes, tuple[bytes, list[tuple[int, bytes]]]] = {}

    def add(self, content: bytes) -> list[bytes]:
        """Return the identifiers of the functions that ran."""
        if (known := self._known.get(content)) is None:
            if not content.endswith(bytes(4)) or len(content) < 16:
                raise UsageError(f"{self._path}: truncated")
            pieces = _START.split(content)
            ran = [(index, piece) for index, piece in enumerate(pieces) if index and _ran(piece)]
            layout = b"".join([content[:12], *(piece[8:12] for piece in pieces[1:])])
            known = layout, ran
            if len(self._known) < 4:  # Most units are the same in most tests.
                self._known[content] = known
            if layout not in self._layouts:
                self._layouts[layout] = pieces, Counter()
                return [piece[8:12] for _, piece in ran]
        self._layouts[known[0]][1].update(known[1])
        return [piece[8:12] for _, piece in known[1]]

    def write(self) -> None:
        """Add the sums to the file that the processes would have written."""
        for pieces, extra in self._layouts.values():
            header = Header.of(pieces[0].ljust(16), self._path)
            sums: dict[int, list[int]] = {}
            for (index, piece), times in extra.items():
                counts = _counts(piece, header)
                totals = sums.get(index) or _counts(pieces[index], header)
                sums[index] = [a + times * b for a, b in zip(totals, counts, strict=True)]
            for index, totals in sums.items():
                piece, size = pieces[index], 8 * len(totals)
                rest = piece[_COUNTERS + max(_length(piece), 0) * header.word :]
                numbers = struct.pack(f"<I{len(totals)}Q", size // header.word, *totals)
                pieces[index] = piece[: _COUNTERS - 4] + numbers + rest
            gcda.add_to(self._path, b"".join(pieces))


def _length(piece: bytes) -> int:
    """A negative length stands for counters that are all zero, and are left out."""
    return int.from_bytes(piece[_COUNTERS - 4 : _COUNTERS], "little", signed=True)


def _ran(piece: bytes) -> bool:
    word = 4 if piece[4] == 3 else 1
    return piece[_COUNTERS - 1] < 128 and any(piece[_COUNTERS : _COUNTERS + _length(piece) * word])


def _counts(piece: bytes, header: Header) -> list[int]:
    count = abs(_length(piece)) * header.word // 8
    if _length(piece) < 0:
        return [0] * count
    return list(struct.unpack_from(f"<{count}Q", piece, _COUNTERS))
