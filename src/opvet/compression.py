"""Files that may be compressed, as the ending of their names says."""

import importlib
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from opvet.errors import UsageError

_MODULES = {".gz": "gzip", ".bz2": "bz2"}
_CHUNK = 1 << 20
_FREE, _RATIO = 256 << 20, 500
"""Content past the first size may be at most this many times its compressed form."""


def is_packed(path: Path) -> bool:
    return path.suffix in _MODULES


@contextmanager
def packing(stream: BinaryIO, path: Path) -> Iterator[BinaryIO]:
    """Compress what is written to a stream, if the name that it will have asks for that."""
    if is_packed(path):
        with importlib.import_module(_MODULES[path.suffix]).open(stream, "wb", 6) as packed:
            yield packed
    else:
        yield stream


def chunks(path: Path) -> Iterator[bytes]:
    """Read a file's content, naming the file in any error."""
    try:
        with path.open("rb") as raw:
            stream, size = cast(BinaryIO, raw), 0
            if is_packed(path):
                stream = importlib.import_module(_MODULES[path.suffix]).open(raw)
            while chunk := stream.read(_CHUNK):
                size += len(chunk)
                if size > _FREE and raw.seekable() and size > _RATIO * raw.tell():
                    raise UsageError(
                        f"{path}: too large: it unpacks to over {_RATIO} times its size",
                        "if that is right, unpack it first",
                    )
                yield chunk
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"truncated or damaged: {error}"
        raise UsageError(f"{path}: cannot read: {cause}") from error


@contextmanager
def plain_copy(path: Path) -> Iterator[Path]:
    """Put the content of any file or pipe in a folder of its own, for as long as it is needed."""
    import tempfile

    with ExitStack() as stack:
        try:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "content")
            with copy.open("wb") as stream:
                stream.writelines(chunks(path))
        except OSError as error:
            raise UsageError(
                f"{path}: cannot copy to the temporary folder: {error.strerror}",
                "make room there, or name another in TMPDIR",
            ) from error
        yield copy
