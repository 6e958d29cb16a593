"""Streaming the large text files that MIOpen writes, plain or compressed."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from opvet import compression, files
from opvet.errors import UsageError

_LONGEST_LINE = 64 << 20


def lines(path: Path, newline: str | None = None) -> Iterator[str]:
    """Stream a text file. A log holds whatever the program printed, so any bytes are let by."""
    with files.cannot("read", path), ExitStack() as stack:
        # Unpacked first, so that a file past the limit is refused before its lines are read.
        packed = compression.is_packed(path)
        plain = stack.enter_context(compression.plain_copy(path)) if packed else path
        stream = stack.enter_context(
            plain.open(encoding="utf-8-sig", errors="replace", newline=newline)
        )
        for line in iter(partial(stream.readline, _LONGEST_LINE), ""):
            if len(line) == _LONGEST_LINE:
                raise UsageError(f"{path}: too large: a line is longer than 64 MiB")
            yield line
