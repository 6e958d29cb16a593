"""What the command keeps between runs: traced and compiled programs, and never a verdict.

Each folder is named after all that its content depends on, so a change starts an empty one.
"""

import functools
import hashlib
import importlib.util
import os
import platform
import re
import shutil
import sqlite3
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

LIMIT = 4 << 30
"""In bytes."""
_MEASURED_EVERY = 3600
"""Seconds. Measuring a full cache takes longer than many checks."""
_OURS = re.compile(r"[a-z]+-[0-9a-f]{32}")
_SETTINGS = re.compile(r"(PY)?TORCH|ATEN|JAX|XLA|LD_|CXX|CPATH|CPLUS")
_PROCESSOR = re.compile(r"^(?:model|flags|Features|CPU part|cpu family|isa)\b.*", re.M)

_root: Path | None = None
_surroundings: list[str] = []


def turn_on() -> str | None:
    """Keep things from now on, unless the user has said not to. Give the reason if that fails.

    Only for a process that runs no code of the user's, which could change a framework unseen.
    """
    global _root
    chosen = os.environ.get("OPVET_CACHE")
    if chosen == "off" or sys.platform != "linux":
        return None
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "opvet")
    root = Path(os.path.realpath(chosen or usual))
    try:
        root.mkdir(0o700, parents=True, exist_ok=True)
        if exposed := next(filter(_others_can_replace_entries, (root, *root.parents)), None):
            return f"nothing is kept in {root}, as other users can write to {exposed}"
        _prune(root)
        # Frameworks add to the environment as they work, and no two workers do the same work.
        _surroundings[:] = _machine()
    except OSError as error:
        return f"nothing is kept in {root}: {error.strerror}"
    _root = root
    return None


@functools.cache
def folder(name: str, packages: tuple[str, ...], *files: str) -> Path | None:
    """A private folder for what these packages and files make here, if things are kept."""
    if _root is None:
        return None
    try:
        facts = [*_surroundings, *(fact for each in packages for fact in _package(each))]
        facts += map(_version, files)
        path = _root / f"{name}-{digest(map(os.fsencode, facts)).hex()}"
        path.mkdir(0o700, exist_ok=True)
        status = path.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            return None
        # The lock lasts as long as the process, and keeps other runs from pruning the folder.
        _lock(path, shared=True)
        os.utime(path)
    except OSError:
        return None
    return path


def digest(parts: Iterable[bytes]) -> bytes:
    total = hashlib.sha256()
    for part in parts:
        total.update(len(part).to_bytes(8))
        total.update(part)
    return total.digest()[:16]


class Store:
    """Bytes by key, for several processes at once. A damaged entry is a missing one."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "store.sqlite"
        self._database: sqlite3.Connection | None = None

    def get(self, key: bytes) -> bytes | None:
        for value, check in self._execute("SELECT value, digest FROM kept WHERE key = ?", key):
            if isinstance(value, bytes) and check == digest([key, value]):
                return value
        return None

    def put(self, key: bytes, value: bytes) -> None:
        self._execute("REPLACE INTO kept VALUES (?, ?, ?)", key, value, digest([key, value]))

    def _execute(self, statement: str, *values: bytes) -> list[tuple[object, object]]:
        try:
            self._database = self._database or self._open()
            return self._database.execute(statement, values).fetchall()
        except sqlite3.OperationalError:
            # It is busy, or the disk is full.
            return []
        except sqlite3.DatabaseError:
            self._database = None
            for path in self._path.parent.glob(f"{self._path.name}*"):
                path.unlink(missing_ok=True)
            return []

    def _open(self) -> sqlite3.Connection:
        database = sqlite3.connect(self._path, timeout=1, isolation_level=None)
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS kept (key BLOB PRIMARY KEY, value BLOB, digest BLOB)"
        )
        return database


def _others_can_replace_entries(path: Path) -> bool:
    status = path.stat()
    writable = status.st_mode & 0o022 and not status.st_mode & stat.S_ISVTX
    return bool(writable) or status.st_uid not in (0, os.getuid())


def _machine() -> Iterator[str]:
    yield from (sys.version, platform.machine(), *platform.libc_ver())
    yield from sorted(set(_PROCESSOR.findall(Path("/proc/cpuinfo").read_text())))
    for name, value in sorted(os.environ.items()):
        if _SETTINGS.match(name) and not name.endswith("CACHE_DIR"):
            yield f"{name}={value}"
    # Importing setuptools, as Paddle does, adds its own copies of some packages to the path.
    for place in (p for p in sys.path if os.path.isdir(p) and not p.endswith("_vendor")):
        yield from sorted(name for name in os.listdir(place) if name.endswith(".dist-info"))


@functools.cache
def _package(name: str) -> list[str]:
    """A version would not do: whoever works on a framework changes its files and not that."""
    if not (spec := importlib.util.find_spec(name)):
        return []
    places = spec.submodule_search_locations or ()
    paths = [path for place in places for path in _files(place) if not path.endswith(".pyc")]
    return sorted(map(_version, paths or filter(None, [spec.origin])))


def _version(path: str) -> str:
    status = os.stat(path)
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _files(top: Path | str) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, _, names in os.walk(top) for name in names)


def _lock(path: Path, shared: bool) -> int:
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _prune(root: Path) -> None:
    """Keep the most recently used folders that fit the limit, and those that are in use."""
    stamp = root / "last-measured"
    if stamp.exists() and abs(time.time() - stamp.stat().st_mtime) < _MEASURED_EVERY:
        return
    stamp.touch()
    ours = [path for path in root.iterdir() if _OURS.fullmatch(path.name)]
    total = 0
    for path in sorted(ours, key=lambda path: -path.lstat().st_mtime):
        with suppress(OSError):
            size = sum(os.lstat(each).st_blocks * 512 for each in _files(path))
            if total + size <= LIMIT:
                total += size
                continue
            descriptor = _lock(path, shared=False)
            shutil.rmtree(path, ignore_errors=True)
            os.close(descriptor)
