"""Reading a process's output, which may be far too large to hold."""

import itertools
import mmap
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from opvet import files
from opvet.processes import causes
from opvet.redaction import Secrets
from opvet.report.text import uncoloured

Span = tuple[int, int]

WINDOW = 4 << 20
OVERLAP = 256 << 10
"""Windows find any match that is no longer than this."""
_UNBOUNDED = re.compile(rb"(?<!\\)(?:\\\\)*(?:[*+]|{\d*,}|{[\d,]*\d{5})")
"""A repeat with no bound, or with one so large that its match may outgrow the overlap."""
_SEARCHED = 16 << 20
"""Of each end of a failure's output. A test that loops may print gigabytes."""


class Log:
    def __init__(self, path: str) -> None:
        self.path = path
        self.size = os.path.getsize(path) if os.path.exists(path) else 0

    def read(self, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        with open(self.path, "rb") as stream:
            stream.seek(start)
            return stream.read(end - start)

    def windows(self, span: Span | None = None) -> Iterator[tuple[int, bytes, bool]]:
        """Yield overlapping pieces: where each starts, its bytes, and whether it is the last."""
        start, end = span or (0, self.size)
        while start + WINDOW < end:
            yield start, self.read(start, start + WINDOW), False
            start += WINDOW - OVERLAP
        yield start, self.read(start, end), True

    def search(
        self,
        patterns: list[re.Pattern[bytes]],
        span: Span | None = None,
        clean: Callable[[bytes, bool], bytes] = lambda text, last: text,
    ) -> re.Match[bytes] | None:
        """Find the patterns one after another, and return the match of the last."""
        span = span or (0, self.size)
        if span[1] - span[0] > WINDOW and any(_UNBOUNDED.search(p.pattern) for p in patterns):
            return self._search_whole(patterns, span, clean)
        found, behind = 0, 0
        for index, (_, raw, last) in enumerate(self.windows(span)):
            text = clean(raw, last)
            # Starting past a later window's first byte keeps ^ from matching there.
            position = 0 if index == 0 else max(1, len(clean(raw[:OVERLAP], False)) - behind)
            while match := patterns[found].search(text, position):
                if not last and _may_rely_on_the_cut(match):
                    break
                found, position = found + 1, match.end()
                if found == len(patterns):
                    return match
            behind = len(text) - position
        return None

    def _search_whole(
        self, patterns: list[re.Pattern[bytes]], span: Span, clean: Callable[[bytes, bool], bytes]
    ) -> re.Match[bytes] | None:
        """For a match of any length. The system takes back a mapped file's pages when it must."""
        with tempfile.TemporaryFile() as copy:
            copy.writelines(itertools.starmap(clean, self._pieces(span)))
            copy.flush()
            text, match = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ), None
        for pattern in patterns:
            if not (match := pattern.search(text, match.end() if match else 0)):
                break
        return match

    def redact(self, secrets: Secrets) -> None:
        """Take the secrets out of the file, once nothing more is to be judged by it."""
        if secrets and any(secrets.hide_bytes(t) != t for _, t, _ in self.windows()):
            self.copy_filtered(Path(self.path), secrets)

    def copy_filtered(self, target: Path, secrets: Secrets) -> None:
        with files.writing(target) as copy:
            copy.writelines(secrets.hide_bytes(text) for text, _ in self._pieces((0, self.size)))

    def _pieces(self, span: Span) -> Iterator[tuple[bytes, bool]]:
        """Each ends with a line, so that nothing is cut in two. Also tells if it is the last."""
        with open(self.path, "rb") as source:
            source.seek(span[0])
            while (left := span[1] - source.tell()) and (
                piece := (source.read(WINDOW) + source.readline(WINDOW))[: max(left, 0)]
            ):
                yield piece, len(piece) == left

    def tail(self, span: Span | None = None, lines: int = 40, size: int = 8000) -> str:
        start, end = span or (0, self.size)
        text = uncoloured(self.read(max(start, end - size), end).decode(errors="replace"))
        kept = text.strip("\n").split("\n")
        cut = len(kept) > lines or end - start > size
        return "\n".join(["...", *kept[-lines:]] if cut else kept).rstrip()

    def explain(self, span: Span | None = None) -> tuple[str, str]:
        """The line that names a failure's cause, if any does, and the output that is worth quoting.

        That is its last lines, after the passages that tell of a failure and came earlier.
        """
        start, end = span or (0, self.size)
        middle = min(start + _SEARCHED, end)
        halves = (start, middle), (max(middle - OVERLAP, end - _SEARCHED), end)
        spans = halves if middle < end else halves[:1]
        pieces = (text for each in spans for _, text, _ in self.windows(each))
        cause, quotes = causes.explain(pieces, tail := self.tail(span))
        earlier = "\n...\n".join(quotes) if tail.startswith("...\n") else ""
        return cause, f"{earlier}\n{tail}" if earlier else tail


def _may_rely_on_the_cut(match: re.Match[bytes]) -> bool:
    """A match that touches a window's end may owe that to $. The next window has it too."""
    return match.end() >= len(match.string) - 1
