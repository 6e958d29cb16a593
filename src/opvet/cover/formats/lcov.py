"""Reading and writing the lines of one record of an lcov tracefile."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Annotated

import msgspec

from opvet.cover.branches import NOT_EVALUATED, Branches
from opvet.cover.record import FileCoverage, read_count, tally

END = b"\nend_of_record"

_PLAIN = re.compile(
    rb"(?:(?:\nDA:\d++,\d++)++|\nFN(?:DA)?:\d++,[^\d\n].*+|\nBRDA:\d++,\d++,\d++,(?:\d++|-)"
    rb"|\n(?:L|FN|BR)[FH]:\d++)*+"
)
_TOTALS = frozenset(b"LF LH FNF FNH BRF BRH MCF MCH".split())
_LARGEST = 2**63 - 1
_NOT_SEPARATORS = bytes(byte for byte in range(256) if byte not in b", \t\n\v\f")

# JSON's decoder turns a run of numbers into a list several times faster than int() does.
_numbers, _branch_counts = (
    msgspec.json.Decoder(kind).decode
    for kind in (
        list[Annotated[int, msgspec.Meta(ge=0, le=_LARGEST)]],
        list[Annotated[int, msgspec.Meta(ge=NOT_EVALUATED, le=_LARGEST)]],
    )
)


class BadLineError(Exception):
    """Its argument is the line."""


def parse(text: bytes, label: str, notes: list[str]) -> FileCoverage:
    """Read a record's lines, each of which starts with its line break. `label` is for notes."""

    def count(field: bytes) -> int:
        return (
            int(field) if len(field) < 19 and field.isdigit() else read_count(field, label, notes)
        )

    record = FileCoverage()
    rest = _take_columns(text.replace(b"\r", b"") if b"\r" in text else text, record)
    groups: dict[bytes, int] = {}
    for line in rest.split(b"\n"):
        tag, _, fields = line.strip().partition(b":")
        if tag in _TOTALS or tag.startswith(b"#") or not (tag or fields):
            continue
        try:
            _add_line(record, tag, fields, groups, count)
        except (ValueError, KeyError):
            raise BadLineError(line) from None
    return record


def _add_line(
    record: FileCoverage,
    tag: bytes,
    text: bytes,
    groups: dict[bytes, int],
    read: Callable[[bytes], int],
) -> None:
    first, _, rest = text.partition(b",")
    match tag:
        case b"DA":
            count, _, checksum = rest.partition(b",")
            record.lines.append(_line_number(first))
            record.counts.append(read(count))
            if checksum:
                record.checksums[record.lines[-1]] = checksum
        case b"BRDA":
            # The branch may be an expression with commas in it.
            site, count = rest.rsplit(b",", 1)
            block, arm = site.split(b",", 1)
            taken = NOT_EVALUATED if count == b"-" else read(count)
            record.branches.add(_line_number(first), block, arm, taken)
        case b"FN" if rest:
            end, _, name = rest.partition(b",")
            record.starts[name if name and end.isdigit() else rest] = _line_number(first)
        case b"FNDA" if rest:
            tally(record.calls, [(rest, read(first))])
        case b"FNL":
            groups[first] = _line_number(rest.partition(b",")[0])
        case b"FNA":
            count, name = rest.split(b",", 1)
            record.starts[name] = groups[first]
            tally(record.calls, [(name, read(count))])
        case b"MCDC":
            size, sense, count, condition = rest.split(b",", 3)
            group = _line_number(first), b"%b,%b" % (size, sense), condition
            tally(record.conditions, [(group, read(count))])
        case b"VER":
            record.version = text
        case _:
            raise ValueError(tag)


def _line_number(text: bytes) -> int:
    if not 0 <= (line := int(text)) <= _LARGEST:
        raise ValueError(text)
    return line


def _take_columns(text: bytes, record: FileCoverage) -> bytes:
    """Read at once all lines of each common tag, where their fields are plain. Return the rest."""
    # Searching costs as much as reading, so the rarest tag is looked for in what the others leave.
    for tag in (b"\nDA:", b"\nFNDA:", b"\nFN:", b"\nBRDA:"):
        for run, rest in _gather(text, tag):
            try:
                if tag == b"\nDA:":
                    numbers = _numbers(b"[%b]" % _fields(run, tag, 2, b",   "))
                    record.lines, record.counts = numbers[::2], numbers[1::2]
                elif tag == b"\nFN:":
                    record.starts = dict(_shared_name_columns(run, tag))
                elif tag == b"\nFNDA:":
                    record.calls = _name_columns(run, tag)
                else:
                    record.branches = _branch_columns(run, tag)
            except (msgspec.DecodeError, ValueError):
                continue
            text = rest
            break
    return text


def _gather(text: bytes, tag: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Part a tag's lines from the others: first as if they stood together, then run by run."""
    if (start := text.find(tag)) >= 0:
        if (end := text.find(b"\n", text.rfind(tag) + 1)) < 0:
            end = len(text)
        yield text[start + len(tag) : end], text[:start] + text[end:]
        parts = re.split(rb"(%b.*+(?:%b.*+)*+)" % (tag, tag), text)
        yield b"".join(parts[1::2])[len(tag) :], b"".join(parts[::2])


def _fields(run: bytes, tag: bytes, width: int, comma: bytes = b",") -> bytes:
    """Join the fields of a run's lines. A `comma` as long as the tag is the quickest to put in."""
    shape = run.translate(None, _NOT_SEPARATORS) + b"\n"
    if shape == (b"," * (width - 1) + b"\n") * (len(shape) // width):
        fields = run.replace(tag, comma)
        if b"\n" not in fields:
            return fields
    raise ValueError("not the same tag and number of bare fields on each line")


def _name_columns(run: bytes, tag: bytes) -> dict[bytes, int]:
    cells = _fields(run, tag, 2).split(b",")
    table = dict(zip(cells[1::2], _numbers(b"[%b]" % b",".join(cells[::2])), strict=True))
    if len(cells) != 2 * len(table) or b"" in table:
        raise ValueError("not a distinct name on each line")
    return table


# The shards of one build list the same functions.
_shared_name_columns = lru_cache(maxsize=1)(_name_columns)


def _branch_columns(run: bytes, tag: bytes) -> Branches:
    cells = _fields(run, tag, 4).split(b",")
    lines = _numbers(b"[%b]" % b",".join(cells[::4]))
    counts = _branch_counts(b"[%b]" % b",".join(cells[3::4]).replace(b"-", b"-1"))
    if not lines or not counts:
        raise ValueError("an empty field")
    return Branches(lines, cells[1::4], cells[2::4], counts)


def is_plain(lines: bytes) -> bool:
    """Whether a record's lines are well formed, with true totals, as `render` spells them."""
    first = lines.find(b"\nDA:")
    found, missed = lines.count(b"\nDA:", first), lines.count(b",0\n", first)
    totals = b"\nLF:%d\nLH:%d" % (found, found - missed)
    return lines.endswith(totals) and bool(_PLAIN.fullmatch(lines))


def frame(path: str, lines: bytes) -> bytes:
    """Make a whole record of a file's lines, each of which starts with its line break."""
    return b"TN:\nSF:%b%b%b\n" % (os.fsencode(path), lines, END)


def render(record: FileCoverage) -> bytes:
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
        parts += [_branch_rows(branches), b"\nBRF:%d\nBRH:%d" % (len(branches), branches.taken)]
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
        parts.append(_line_rows(record.lines, record.counts))
    parts.append(b"\nLF:%d\nLH:%d" % (len(record.lines), record.covered))
    return b"".join(parts)


def _line_rows(lines: list[int], counts: list[int]) -> bytes:
    # JSON's encoder spells numbers twice as fast as % does. An empty string starts each line.
    spelled = msgspec.json.encode(_cells([""] * len(lines), lines, counts))
    return (b"," + spelled[1:-1]).replace(b',"",', b"\nDA:") if lines else b""


def _branch_rows(branches: Branches) -> bytes:
    rows = _rows(b"\nBRDA:%d,%b,%b,%d", *msgspec.structs.astuple(branches))
    return (rows + b"\n").replace(b"-1\n", b"-\n")[:-1]


def _rows(row: bytes, *columns: Sequence[object]) -> bytes:
    return row * len(columns[0]) % tuple(_cells(*columns))


def _cells(*columns: Sequence[object]) -> list[object]:
    cells: list[object] = [None] * (len(columns) * len(columns[0]))
    for index, column in enumerate(columns):
        cells[index :: len(columns)] = column
    return cells
