"""Opening the large files that MIOpen writes, plain or compressed."""

import bz2
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from opvet.errors import UsageError

_UNPACKERS: dict[str, Callable[[Path, str], Any]] = {".bz2": bz2.open, ".gz": gzip.open}


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Open a file's content, turning a failure to read into an error that names it."""
    try:
        with _UNPACKERS.get(path.suffix, open)(path, "rb") as stream:
            yield stream
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{path}: cannot read: {cause}") from error


def lines(path: Path, newline: str | None = None) -> Iterator[str]:
    """Stream a text file. A log holds whatever the program printed, so any bytes are let by."""
    with opened(path) as stream:
        yield from io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace", newline=newline)
