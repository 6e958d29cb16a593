"""Opening the large files that MIOpen writes, plain or compressed."""

import bz2
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opvet.errors import UsageError


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader | bz2.BZ2File]:
    """Open a file's content, turning a failure to read into an error that names it."""
    try:
        with bz2.open(path) if path.suffix == ".bz2" else path.open("rb") as stream:
            yield stream
    except (OSError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{path}: cannot read: {cause}") from error


def lines(path: Path) -> Iterator[str]:
    """Stream a text file. A log holds whatever the program printed, so any bytes are let by."""
    with opened(path) as stream:
        yield from io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
