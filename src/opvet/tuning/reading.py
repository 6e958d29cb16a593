"""Opening the large files that MIOpen writes, plain or compressed."""

import bz2
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opvet.errors import UsageError


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn a failure to read into an error that names the file."""
    try:
        yield
    except (OSError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{path}: cannot read: {cause}") from error


def lines(path: Path) -> Iterator[str]:
    """Stream a text file. A log holds whatever the program printed, so any bytes are let by."""
    opener = bz2.open if path.suffix == ".bz2" else open
    with naming(path), opener(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
        yield from stream
