"""Reading users' text files and writing ours, with errors that name the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from opvet.errors import UsageError


def read_text(path: Path) -> str:
    """Read UTF-8 text, with or without a byte-order mark, with any line ending."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: cannot read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: not UTF-8 text", "save the file as UTF-8") from error


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole."""
    try:
        if path.exists() and not path.is_file():
            # Renaming over /dev/stdout or a pipe would destroy it.
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
        try:
            with draft.open("wb") as stream:
                yield stream
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path}: cannot write: {error.strerror}") from error


def write(path: Path, content: str | bytes) -> None:
    """Write a whole file atomically."""
    with writing(path) as stream:
        stream.write(content.encode(errors="replace") if isinstance(content, str) else content)
