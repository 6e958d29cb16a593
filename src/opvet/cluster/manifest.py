"""Whether a worker has the client's files. A stale copy would pass in the place of the change."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from opvet import git
from opvet.errors import UsageError

OWN = "OPVET_CLUSTER_OWN_FILES"
CURE = "workers need the same files at the same paths: share the folder, or copy it with rsync -a"

Stamps = Mapping[str, tuple[int, int]]


class Manifest:
    """The files that a worker must have, and others that must be the same there or absent."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._required = set(paths)
        own = list(map(os.path.abspath, os.environ.get(OWN, "").replace(",", " ").split()))
        self.stamps = {
            path: stamp
            for path in {*self._required, *_may_be_loaded(self._required)}
            # A file that the client lacks is left for its test to miss.
            if not any(fnmatchcase(path, pattern) for pattern in own) and (stamp := _stamp(path))
        }
        self._own_digest = cache(_digest)

    def require_same(self, digest_changed: Mapping[str, bytes | None]) -> None:
        faults = []
        for path, digest in sorted(digest_changed.items()):
            if not digest and path in self._required:
                faults.append(f"it lacks {path}")
            elif digest and digest != self._own_digest(path):
                faults.append(f"its {path} differs from this machine's")
        if faults:
            more = f", and {len(faults) - 1} more files are missing or differ" * (len(faults) > 1)
            raise UsageError(faults[0] + more, f"{CURE}; {OWN} names any that may differ")


def _may_be_loaded(required: Iterable[str]) -> Iterator[str]:
    """Name the files that git tracks, and the libraries in CTest's folders."""
    with suppress(UsageError):  # There may be no git, or it may distrust the folder's owner.
        if root := git.find_top_level(Path.cwd()):
            yield from (os.path.join(root, name) for name in git.tracked_files(root))
    builds = (os.path.dirname(path) for path in required if path.endswith("/CTestTestfile.cmake"))
    for build in builds:
        for folder, _, names in os.walk(build):
            yield from (os.path.join(folder, name) for name in names if ".so." in f"{name}.")


def digest_changed(stamps: Stamps) -> dict[str, bytes | None]:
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
