"""Whether a worker has the client's files. A stale copy would pass in the place of the change."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from opvet.errors import UsageError

Stamps = Mapping[str, tuple[int, int]]


class Originals:
    def __init__(self, paths: Iterable[str]) -> None:
        """A file that the client lacks is left for its test to miss."""
        self.stamps = {path: stamp for path in set(paths) if (stamp := _stamp(path))}
        self._digests: dict[str, bytes | None] = {}

    def require_same(self, doubtful: Mapping[str, bytes | None]) -> None:
        faults = []
        for path, digest in sorted(doubtful.items()):
            if digest and path not in self._digests:
                self._digests[path] = _digest(path)
            if not digest:
                faults.append(f"it lacks {path}")
            elif digest != self._digests[path]:
                faults.append(f"its {path} differs from this machine's")
        if faults:
            more = f", and {len(faults) - 1} more files are missing or differ" * (len(faults) > 1)
            raise UsageError(faults[0] + more, CURE)


CURE = "workers need the same files at the same paths: share the folder, or copy it with rsync -a"


def doubtful(stamps: Stamps) -> dict[str, bytes | None]:
    """On a worker, digest each file whose size or time is not the original's."""
    return {path: _digest(path) for path, stamp in stamps.items() if _stamp(path) != stamp}


def _stamp(path: str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return None


def _digest(path: str) -> bytes | None:
    with suppress(OSError), open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
    return None
