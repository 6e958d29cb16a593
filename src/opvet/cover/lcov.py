"""lcov tracefiles: an index of their records, a parser for one record, and a writer."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated

import msgspec

from opvet.cover.record import NOT_EVALUATED, Entry, Record, add_branch, read_count, tally
from opvet.errors import UsageError

_END = b"\nend_of_record"
_WINDOW = 1 << 18
_SOURCE = re.compile(rb"SF:(.*)")
_BETWEEN_RECORDS = re.compile(rb"(?:\s|\xef\xbb\xbf|(?:TN:|#).*+)*+")
_PLAIN = re.compile(
    rb"(?:(?:\nDA:\d++,\d++)++|\nFN(?:DA)?:\d++,[^\d\n].*+|\nBRDA:\d++,\d++,\d++,(?:\d++|-)"
    rb"|\n(?:L|FN|BR)[FH]:\d++)*+"
)
_BREAK_TO_COMMA = bytes.maketrans(b"\n", b",")
_TOTALS = frozenset(b"LF LH FNF FNH BRF BRH MCF MCH".split())
_TRUNCATED = "the file is truncated or was written twice at once; produce it again"

# JSON's decoder turns a run of numbers into a list several times faster than int() does.
_numbers = msgspec.json.Decoder(list[Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]]).decode


def recognises(head: bytes) -> bool:
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"TN:", b"SF:", b"#"))


class Tracefile:
    """Finds where the records are without parsing them, since most jobs want only a few."""

    def __init__(self, path: Path, label: str, notes: list[str]) -> None:
        self._path, self._label, self._notes = os.fspath(path), label, notes

    def entries(self, wanted: Callable[[str], bool]) -> list[Entry]:
        return [
            Entry((path,), partial(self._load, start, size), partial(self._read, start, size))
            if wanted(path)
            else Entry((path,), None)
            for path, start, size in self._records()
        ]

    def _records(self) -> Iterator[tuple[str, int, int]]:
        """Yield each record's path, and the offset and size of the lines that follow it."""
        window, offset = bytearray(_WINDOW), 0
        with open(self._path, "rb", buffering=0) as stream:
            while size := os.preadv(stream.fileno(), [window], offset):
                if (cut := window.rfind(_END, 0, size)) >= 0:
                    yield from self._records_in(window, offset, cut)
                    offset += cut + len(_END)
                elif size == len(window):
                    window = bytearray(2 * size)
                elif _BETWEEN_RECORDS.fullmatch(window, 0, size):
                    return
                else:
                    raise self._error(offset + size - 1, "no end_of_record", _TRUNCATED)

    def _records_in(
        self, window: bytearray, offset: int, cut: int
    ) -> Iterator[tuple[str, int, int]]:
        path, start, gap = "", 0, b""
        for source in _SOURCE.finditer(window, 0, cut):
            at, after = source.span()
            # What separates two records is nearly always the same, so it is checked once.
            if not gap or not window.endswith(gap, start, at):
                if at and window[at - 1] not in b"\n\xbf":
                    continue
                end = window.rfind(_END, start, at) if path else 0
                if end < 0:
                    raise self._error(
                        offset + start, "this record has no end_of_record", _TRUNCATED
                    )
                stray = _BETWEEN_RECORDS.match(window, end + len(_END) if path else 0, at)
                if stray and stray.end() < at:
                    raise self._error(offset + stray.end(), "expected SF:", _TRUNCATED)
                gap = bytes(window[end:at]) if path else b""
            if path:
                yield path, offset + start, at - len(gap) - start
            path, start = source[1].strip().decode("utf-8", "surrogateescape"), after
            if not path:
                raise self._error(offset + at, "SF: names no file", "produce the file again")
        if not path:
            raise self._error(offset + cut + 1, "this record has no SF: line", _TRUNCATED)
        yield path, offset + start, cut - start

    def _read(self, offset: int, size: int) -> bytes:
        # Opened for each read, so that a thousand shards need no thousand descriptors.
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def _error(self, offset: int, message: str, hint: str | None = None) -> UsageError:
        line = 1 + sum(
            self._read(start, min(_WINDOW, offset - start)).count(b"\n")
            for start in range(0, offset, _WINDOW)
        )
        return UsageError(f"{self._label}:{line}: {message}", hint)

    def _load(self, offset: int, size: int, source: Path) -> Record:
        text = self._read(offset, size)
        record = Record()
        rest = _take_columns(text.replace(b"\r", b"") if b"\r" in text else text, record)
        groups: dict[bytes, int] = {}
        for line in rest.split(b"\n"):
            tag, _, fields = line.strip().partition(b":")
            if tag in _TOTALS or not tag or tag.startswith(b"#"):
                continue
            try:
                self._add_line(record, tag, fields, groups)
            except (ValueError, KeyError):
                place = offset + (text.replace(b"\r", b"\n") + b"\n").find(b"\n%b\n" % line) + 1
                shown = line[:80].decode(errors="replace")
                raise self._error(place, f'not a tracefile line: "{shown}"', _TRUNCATED) from None
        return record

    def _add_line(self, record: Record, tag: bytes, text: bytes, groups: dict[bytes, int]) -> None:
        first, _, rest = text.partition(b",")
        match tag:
            case b"DA":
                count, _, checksum = rest.partition(b",")
                record.lines.append(_line_number(first))
                record.counts.append(self._count(count))
                if checksum:
                    record.checksums[record.lines[-1]] = checksum
            case b"BRDA":
                # The branch may be an expression with commas in it.
                branch, count = rest.rsplit(b",", 1)
                key = _line_number(first), branch
                taken = NOT_EVALUATED if count == b"-" else self._count(count)
                add_branch(record.branches, key, taken)
                if branch.startswith(b"e"):
                    record.throws.add(key)
            case b"FN" if rest:
                end, _, name = rest.partition(b",")
                record.starts[name if name and end.isdigit() else rest] = _line_number(first)
            case b"FNDA" if rest:
                tally(record.calls, [(rest, self._count(first))])
            case b"FNL":
                groups[first] = _line_number(rest.partition(b",")[0])
            case b"FNA":
                count, name = rest.split(b",", 1)
                record.starts[name] = groups[first]
                tally(record.calls, [(name, self._count(count))])
            case b"MCDC":
                size, sense, count, condition = rest.split(b",", 3)
                group = _line_number(first), b"%b,%b" % (size, sense), condition
                tally(record.conditions, [(group, self._count(count))])
            case b"VER":
                record.version = text
            case _:
                raise ValueError(tag)

    def _count(self, text: bytes) -> int:
        if len(text) < 19 and text.isdigit():
            return int(text)
        return read_count(text, self._label, self._notes)


def _line_number(text: bytes) -> int:
    if not 0 <= (line := int(text)) < 2**32:
        raise ValueError(text)
    return line


def _take_columns(text: bytes, record: Record) -> bytes:
    """Read the DA, FN and FNDA lines at once, where all have two plain fields. Return the rest."""
    for tag in (b"\nDA:", b"\nFNDA:", b"\nFN:"):
        for run, rest in _gather(text, tag):
            try:
                if tag == b"\nDA:":
                    record.lines, record.counts = _line_columns(run)
                elif tag == b"\nFN:":
                    record.starts = dict(_shared_name_columns(run, tag))
                else:
                    record.calls = _name_columns(run, tag)
            except (msgspec.DecodeError, ValueError):
                continue
            text = rest
            break
    return text


def _gather(text: bytes, tag: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Part a tag's lines from the others: first as if they stood together, then line by line."""
    if (start := text.find(tag)) >= 0:
        if (end := text.find(b"\n", text.rfind(tag) + 1)) < 0:
            end = len(text)
        yield text[start + len(tag) : end], text[:start] + text[end:]
        parts = re.split(tag + b"(.*)", text)
        yield tag.join(parts[1::2]), b"".join(parts[::2])


def _line_columns(run: bytes) -> tuple[list[int], list[int]]:
    fields = run.translate(_BREAK_TO_COMMA, b"DA:")
    numbers = _numbers(b"[%b]" % fields)
    if 2 * (len(run) - len(fields)) != len(b"DA:") * (len(numbers) - 2):
        raise ValueError("not two fields to each tag")
    return numbers[::2], numbers[1::2]


def _name_columns(run: bytes, tag: bytes) -> dict[bytes, int]:
    fields = run.replace(tag, b",")
    cells = fields.split(b",")
    table = dict(zip(cells[1::2], _numbers(b"[%b]" % b",".join(cells[::2])), strict=True))
    rows = 1 + (len(run) - len(fields)) // (len(tag) - 1)
    if not len(cells) == 2 * len(table) == 2 * rows or b"\n" in fields or b" " in fields:
        raise ValueError("not a distinct, bare name to each tag")
    return table


# The shards of one build list the same functions.
_shared_name_columns = lru_cache(maxsize=1)(_name_columns)


def is_plain(lines: bytes) -> bool:
    """Whether a record's lines are well formed, with true totals, as `render` spells them."""
    first = lines.find(b"\nDA:")
    found, missed = lines.count(b"\nDA:", first), lines.count(b",0\n", first)
    totals = b"\nLF:%d\nLH:%d" % (found, found - missed)
    return lines.endswith(totals) and bool(_PLAIN.fullmatch(lines))


def frame(path: str, lines: bytes) -> bytes:
    """Make a whole record of a file's lines, each of which starts with its line break."""
    return b"TN:\nSF:%b%b%b\n" % (os.fsencode(path), lines, _END)


def render(record: Record) -> bytes:
    """Write a record's lines. Functions take the old form, which every genhtml reads."""
    parts = [b"\nVER:" + record.version] if record.version else []
    if names := list(record.starts):
        calls = [record.calls.get(name, 0) for name in names]
        parts += [
            _rows(b"\nFN:%d,%b", list(record.starts.values()), names),
            _rows(b"\nFNDA:%d,%b", calls, names),
            b"\nFNF:%d\nFNH:%d" % (len(names), len(names) - calls.count(0)),
        ]
    if branches := record.branches:
        parts += [
            b"\nBRDA:%d,%b,%b" % (*key, b"-" if taken < 0 else b"%d" % taken)
            for key, taken in sorted(branches.items(), key=lambda item: item[0][0])
        ]
        hit = sum(taken > 0 for taken in branches.values())
        parts.append(b"\nBRF:%d\nBRH:%d" % (len(branches), hit))
    if conditions := record.conditions:
        parts += [
            b"\nMCDC:%d,%b,%d,%b" % (line, group, count, condition)
            for (line, group, condition), count in conditions.items()
        ]
        parts.append(b"\nMCF:%d\nMCH:%d" % (len(conditions), sum(map(bool, conditions.values()))))
    if sums := record.checksums:
        ends = [b"," + sums[line] if line in sums else b"" for line in record.lines]
        parts.append(_rows(b"\nDA:%d,%d%b", record.lines, record.counts, ends))
    else:
        parts.append(_rows(b"\nDA:%d,%d", record.lines, record.counts))
    parts.append(b"\nLF:%d\nLH:%d" % (len(record.lines), record.covered))
    return b"".join(parts)


def _rows(row: bytes, *columns: list[int] | list[bytes]) -> bytes:
    cells: list[object] = [None] * (len(columns) * len(columns[0]))
    for index, column in enumerate(columns):
        cells[index :: len(columns)] = column
    return row * len(columns[0]) % tuple(cells)
