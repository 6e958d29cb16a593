"""Reading a process's output, which may be far too large to hold."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from opvet import files
from opvet.processes import causes
from opvet.redaction import Secrets
from opvet.report.text import uncoloured

Span = tuple[int, int]

WINDOW = 4 << 20
OVERLAP = 256 << 10
"""A match is sure to be found if it is no longer than this."""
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

    def redact(self, secrets: Secrets) -> None:
        """Take the secrets out of the file, once nothing more is to be judged by it."""
        if not secrets or not any(secrets.hide_bytes(t) != t for _, t, _ in self.windows()):
            return
        with open(self.path, "rb") as source, files.writing(Path(self.path)) as copy:
            # To the end of a line, so that no secret is cut in two.
            while piece := source.read(WINDOW) + source.readline(WINDOW):
                copy.write(secrets.hide_bytes(piece))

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
    """A match that touches a window's end may owe that to $. The next window has it, if short."""
    size = len(match.string)
    short = match.start() >= size - OVERLAP
    return match.end() >= size - 1 and (short or match.re.pattern.endswith(b"\\Z"))
