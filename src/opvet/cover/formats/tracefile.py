"""An index of the records in an lcov tracefile."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from opvet import files
from opvet.cover.formats import lcov
from opvet.cover.formats.lcov import END
from opvet.cover.record import Entry, FileCoverage
from opvet.errors import UsageError

_WINDOW = 1 << 18
_LARGEST_RECORD = 1 << 28
_SOURCE = re.compile(rb"SF:(.*)")
_BETWEEN_RECORDS = re.compile(rb"(?:\s|\xef\xbb\xbf|(?:TN:|#).*+)*+")
# Joining two files with cat leaves a byte-order mark or the last word of the first before SF:.
_BEFORE_SOURCE = re.compile(rb"(?:end_of_record)?(?:\s|\xef\xbb\xbf)*")
_FREE_TEXT = re.compile(rb"\s*(?:\xef\xbb\xbf)?(?:#|(?:TN|VER|FN\w*|BRDA|MCDC):)")
_TRUNCATED = "the file is truncated or was written twice at once; produce it again"


def recognises(head: bytes) -> bool:
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"TN:", b"SF:", b"#"))


class Tracefile:
    """Finds where the records are without parsing them, since most jobs want only a few."""

    def __init__(self, path: Path, label: str, notes: list[str]) -> None:
        self._path, self._label, self._notes = os.fspath(path), label, notes
        self._version = files.version(path)

    def entries(self, wanted: Callable[[str], bool]) -> list[Entry]:
        return [
            Entry((path,), partial(self._load, start, size), partial(self._read, start, size), size)
            if wanted(path)
            else Entry((path,), None)
            for path, start, size in self._records()
        ]

    def _records(self) -> Iterator[tuple[str, int, int]]:
        """Yield each record's path, and the offset and size of the lines that follow it."""
        window, offset = bytearray(_WINDOW), 0
        with open(self._path, "rb", buffering=0) as stream:
            while size := os.preadv(stream.fileno(), [window], offset):
                if (cut := window.rfind(END, 0, size)) >= 0:
                    yield from self._records_in(window, offset, cut)
                    offset += cut + len(END)
                elif size >= _LARGEST_RECORD:
                    raise self._error(offset + 1, "too large: no end_of_record within 256 MiB")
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
                line = window.rfind(b"\n", 0, at) + 1
                if _FREE_TEXT.match(window, line, at):
                    continue
                if path and not _BEFORE_SOURCE.fullmatch(window, line, at):
                    raise self._bad_line(offset + line, bytes(window[line:after]))
                end = window.rfind(END, start, at) if path else 0
                if end < 0:
                    raise self._error(
                        offset + start, "this record has no end_of_record", _TRUNCATED
                    )
                stray = _BETWEEN_RECORDS.match(window, end + len(END) if path else 0, at)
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
            text = os.pread(descriptor, size, offset)
            if files.version(descriptor) != self._version:
                raise UsageError(
                    f"{self._label}: changed while it was being read",
                    "let the step that writes it finish first",
                )
            return text
        finally:
            os.close(descriptor)

    def _error(self, offset: int, message: str, hint: str | None = None) -> UsageError:
        line = 1 + sum(
            self._read(start, min(_WINDOW, offset - start)).count(b"\n")
            for start in range(0, offset, _WINDOW)
        )
        return UsageError(f"{self._label}:{line}: {message}", hint)

    def _load(self, offset: int, size: int, source: Path) -> FileCoverage:
        text = self._read(offset, size)
        try:
            return lcov.parse(text, self._label, self._notes)
        except lcov.BadLineError as error:
            (line,) = error.args
            place = (text.replace(b"\r", b"\n") + b"\n").find(b"\n%b\n" % line) + 1
            raise self._bad_line(offset + place, line) from None

    def _bad_line(self, offset: int, line: bytes) -> UsageError:
        shown = line[:80].decode(errors="replace")
        return self._error(offset, f'not a tracefile line: "{shown}"', _TRUNCATED)
