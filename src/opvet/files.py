"""Reading users' text files and writing ours, with errors that name the file."""

import errno
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from opvet.errors import UsageError

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
_LARGEST = 1 << 30
"""The most bytes of a file that is read whole."""


@contextmanager
def cannot(action: str, path: Path | str) -> Iterator[None]:
    """Turn an OSError into the usage error "PATH: cannot ACTION: cause"."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path}: cannot {action}: {error.strerror}") from error


def read_bytes(path: Path) -> bytes:
    with cannot("read", path):
        if path.stat().st_size > _LARGEST:
            raise UsageError(f"{path}: too large: the limit is 1 GiB")
        return path.read_bytes()


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))


def decode(content: bytes, label: str) -> str:
    """Read UTF-8 text, with or without a byte-order mark, with any line ending."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{label}:{line}: not UTF-8 text", "save the file as UTF-8") from error


def require_whole_database(path: Path, label: str) -> None:
    """SQLite notices missing pages, but takes the missing part of the last for zeros."""
    with path.open("rb") as stream:
        magic, page = stream.read(16), int.from_bytes(stream.read(2))
    if magic == b"SQLite format 3\0" and (not page or path.stat().st_size % page):
        raise UsageError(
            f"{label}: truncated: the database ends inside a page", "produce or copy it again"
        )


def version(path: Path | str | int) -> tuple[int, ...]:
    """Return what changes whenever a file is written or replaced. It is empty for no file."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def is_stream(path: Path) -> bool:
    """Whether this is a pipe, a device or an open descriptor, which renaming would destroy."""
    return str(path).startswith(_DESCRIPTORS) or (os.path.exists(path) and not path.is_file())


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole."""
    with cannot("write", path):
        if is_stream(path):
            with path.open("ab") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        with _draft(target) as draft:
            with draft.open("wb") as stream:
                # A private file stays private, and a shared one shared.
                with suppress(OSError):
                    draft.chmod(target.stat().st_mode & 0o777)
                yield stream
            draft.replace(target)


def write(path: Path, content: str | bytes) -> None:
    """Write a whole file atomically."""
    with writing(path) as stream:
        stream.write(content.encode(errors="replace") if isinstance(content, str) else content)


def require_writable(path: Path) -> None:
    """Raise now the error that writing would, as far as it can be foreseen."""
    with cannot("write", path):
        with suppress(FileNotFoundError):
            path.stat()  # Fails for a name that is too long, or a file in place of a folder.
            if not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if not is_stream(path):
            with _draft(Path(os.path.realpath(path))) as draft:
                draft.write_bytes(b"\n")  # A full disk still makes empty files.


def require_apart(output: Path, inputs: Iterable[Path | str | None], hint: str) -> None:
    """Refuse an output that would replace one of the inputs, under whatever name."""
    with cannot("write", output):
        if is_stream(output) or not output.exists():
            return
        for path in inputs:
            if path and os.path.exists(path) and output.samefile(path):
                raise UsageError(f"{output}: is both an input and the output", hint)


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Cut short, since the target's name may be as long as a name can be.
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.tmp")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)
