"""Adding one .gcda file to another, as an instrumented program does when it exits."""

import fcntl
import os
import struct
from operator import add, or_

from opvet.cover.formats.units import Header
from opvet.errors import UsageError

_FUNCTION, _ARCS = 0x01000000, 0x01A10000
_SUMMARIES = (0xA1000000, 0xA3000000)
_BIT_SETS = (_ARCS + (8 << 17), _ARCS + (9 << 17))
"""From GCC 14: the conditions and the paths that were seen."""

_Record = tuple[int, int, bytes]
"""A tag, a length as the file states it, and the content."""


def add_to(path: str, content: bytes) -> None:
    """Add counters to a file, under the lock that libgcov takes. Older builds' are replaced."""
    header = Header.of(content, path)
    _parts(content, header, path)
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as stream:
        fcntl.lockf(stream, fcntl.LOCK_EX)
        old = stream.read()
        if old[: header.size] == content[: header.size]:
            content = merge(old, content, path)
        stream.seek(0)
        stream.write(content)
        stream.truncate()


def merge(first: bytes, second: bytes, path: str) -> bytes:
    header = Header.of(first, path)
    (ours, ending), (theirs, _) = _parts(first, header, path), _parts(second, header, path)
    if len(ours) != len(theirs):
        raise UsageError(f"{path}: the functions differ")
    frame, pieces = struct.Struct(header.order + "Ii").pack, [first[: header.size]]
    for one, other in zip(ours, theirs, strict=True):
        # An inline function is empty in a program that took it from another unit.
        if not one[0][1] or not other[0][1]:
            records = one if one[0][1] else other
        elif len(one) == len(other):
            records = [_sum(a, b, header, path) for a, b in zip(one, other, strict=True)]
        else:
            raise UsageError(f"{path}: the counters differ")
        pieces += (frame(tag, length) + content for tag, length, content in records)
    return b"".join([*pieces, ending])


def _parts(content: bytes, header: Header, path: str) -> tuple[list[list[_Record]], bytes]:
    """Return each summary, each function with its counters, and the bytes that end the file."""
    frame = struct.Struct(header.order + "Ii").unpack_from
    parts: list[list[_Record]] = []
    position, word = header.size, header.word
    while position + 8 <= len(content):
        tag, length = frame(content, position)
        if not tag:
            break
        # A negative length stands for counters that are all zero, and are left out.
        start, position = position + 8, position + 8 + max(length, 0) * word
        if not parts or tag == _FUNCTION or tag in _SUMMARIES:
            parts.append([])
        parts[-1].append((tag, length, content[start:position]))
    if content[position:] not in (bytes(4), bytes(8)):
        raise UsageError(f"{path}: truncated")
    return parts, content[position:]


def _sum(one: _Record, other: _Record, header: Header, path: str) -> _Record:
    (tag, length, ours), (their_tag, their_length, theirs) = one, other
    counts = tag == _ARCS or (tag in _BIT_SETS and header.version >= (14, 0))
    unlike = abs(length) != abs(their_length) if counts else tag == _FUNCTION and ours != theirs
    if tag != their_tag or unlike:
        raise UsageError(f"{path}: the counters differ")
    if counts and (length < 0 or their_length < 0):
        return one if their_length < 0 else other
    if counts:
        bits, join = 64, add if tag == _ARCS else or_
    elif tag in _SUMMARIES and len(ours) == len(theirs) <= 12:
        bits, join = 32, add
    else:  # Profiles of values serve the optimiser, and no coverage report.
        return one
    totals = map(join, _numbers(ours, bits, header), _numbers(theirs, bits, header))
    content = b"".join((total % (1 << bits)).to_bytes(bits // 8, "little") for total in totals)
    return tag, length, _little(content, header)


def _numbers(content: bytes, bits: int, header: Header) -> tuple[int, ...]:
    shape = f"<{len(content) * 8 // bits}{'Q' if bits == 64 else 'I'}"
    return struct.unpack(shape, _little(content, header))


def _little(content: bytes, header: Header) -> bytes:
    """Swap each word of a big-endian file. A counter's low word is always first."""
    if header.order == "<":
        return content
    return b"".join(content[start : start + 4][::-1] for start in range(0, len(content), 4))
