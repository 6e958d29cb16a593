"""Joining the databases of several cards or machines, record by record."""

import fcntl
import glob
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from opvet import compression, files
from opvet.errors import UsageError
from opvet.tuning import records, sqlite
from opvet.tuning.names import MISNAMED, File, Kind
from opvet.tuning.problem import FIND_KEY
from opvet.tuning.records import Records

_FIND, _PERF, _LEGACY = "a find-db", "a perf-db", "an early perf-db"
_ROLES = {Kind.FIND: _FIND, Kind.USER_FIND: _FIND, Kind.LEGACY: _LEGACY}


class Item(NamedTuple):
    """One solver's part of a record."""

    rank: tuple[bool, float]
    """Lower is better. All perf-db items rank alike."""
    text: str
    source: Path


class Conflict(NamedTuple):
    key: str
    kept: Item
    dropped: Item


class Merged:
    """One output file, made of `inputs` and then of what the file already holds."""

    def __init__(self, inputs: Sequence[Path], path: Path) -> None:
        self.path = path
        self.notes: list[str] = []
        self.conflicts: list[Conflict] = []
        self.records: defaultdict[str, dict[str, Item]] = defaultdict(dict)
        self.inputs, self.version = inputs, files.version(path)
        hint = "leave it out of the inputs; the records that an output already has are kept"
        files.require_apart(path, inputs, hint)
        if log := sqlite.journal(path):
            raise UsageError(f"{path}: is in use, going by {log.name}", "let that program finish")
        self.sources = [*inputs, *([path] if path.is_file() and path.stat().st_size else [])]
        self._require_one_gpu()
        if not File.named(path) and all(source.name != path.name for source in inputs):
            self.notes.append(f"{path}: {MISNAMED}")
        kind = Kind.of(path)
        self._role = (_ROLES.get(kind, _PERF), path) if kind else None
        self._binary = kind in (Kind.SQLITE, Kind.USER_SQLITE) or (
            not kind and all(map(sqlite.holds, self.sources))
        )
        self._unended: set[tuple[Path, str]] = set()
        self.offered = 0
        """How many items the inputs hold."""
        for source in self.sources:
            self._add(source)

    def render(self) -> bytes:
        joined = {
            key: ";".join(item.text for item in sorted(items.values(), key=lambda item: item.rank))
            for key, items in sorted(self.records.items())
        }
        if self._binary:
            return sqlite.render(joined, self.path)
        return "".join(f"{key}={record}\n" for key, record in joined.items()).encode()

    def _require_one_gpu(self) -> None:
        named = [file for path in [*self.sources, self.path] if (file := File.named(path))]
        for file in named:
            if not file.arch.same_gpu(named[0].arch):
                raise UsageError(
                    f"{named[0].path} is for {named[0].arch.name},"
                    f" but {file.path} is for {file.arch.name}",
                    "what was tuned on one kind of GPU does not hold for another",
                )
        if len(builds := sorted({file.build for file in named if file.build})) > 1:
            self.notes.append(
                f"{self.path}: joins builds {', '.join(builds)};"
                " MIOpen passes over the solvers and parameters that it no longer knows"
            )

    def _add(self, source: Path) -> None:
        found = self._read(source)
        if not found:
            return
        role = _role_of(source, *next(iter(found.items())))
        self._role = self._role or (role, source)
        if role != self._role[0]:
            raise UsageError(
                f"{source} is {role}, but {self._role[1]} is {self._role[0]}",
                "merge each kind on its own, or name folders",
            )
        for key, record in found.items():
            if role == _FIND:
                items = records.find_items(record)
            else:
                items = [((False, 0.0), *pair) for pair in records.perf_items(record).items()]
            if len(items) < records.count_items(record):
                self.notes.append(f"{source}: {key}: passed over an unreadable or repeated item")
            for rank, solver, text in items:
                self._offer(key, solver, Item(rank, text, source))

    def _read(self, source: Path) -> Records:
        if sqlite.holds(source) or Kind.of(source) in (Kind.SQLITE, Kind.USER_SQLITE):
            return sqlite.read(source)[0]
        found: Records = {}
        for key, record, ended in records.scan(source, self.notes):
            if not ended:
                self._unended.add((source, key))
            if found.setdefault(key, record) != record:
                self.notes.append(f"{source}: {key} is there twice; as in MIOpen, the first counts")
        return found

    def _offer(self, key: str, solver: str, item: Item) -> None:
        self.offered += item.source != self.path
        held = self.records[key].setdefault(solver, item)
        if held.text != item.text:
            # A full disk can cut a file's last parameters short, and those must not win.
            cut = (held.source, key) in self._unended and item.text.startswith(held.text)
            kept, dropped = (item, held) if cut or item.rank < held.rank else (held, item)
            self.records[key][solver] = kept
            self.conflicts.append(Conflict(key, kept, dropped))


def merge(inputs: Sequence[Path], output: Path, to_folder: bool = False) -> list[Merged]:
    """Merge files into a file, or whole folders into a folder. Any error leaves all as it was."""
    try:
        merged = _plan(inputs, output, to_folder)
        with _locked([Path(os.path.realpath(file.path)) for file in merged]):
            # MIOpen or another merge may have written since the outputs were read.
            merged = [
                file if file.version == files.version(file.path) else Merged(file.inputs, file.path)
                for file in merged
            ]
            _write(merged)
    except OSError as error:
        raise UsageError(f"{error.filename or output}: {error.strerror}") from error
    return merged


def _plan(inputs: Sequence[Path], output: Path, to_folder: bool) -> list[Merged]:
    to_folder |= output.is_dir() or (not Kind.of(output) and any(map(Path.is_dir, inputs)))
    groups: defaultdict[Path, list[Path]] = defaultdict(list)
    for given in inputs:
        for path in _user_files(given, output, to_folder) if given.is_dir() else [given]:
            groups[output / path.name if to_folder else output].append(path)
    merged = [Merged(list(dict.fromkeys(paths)), path) for path, paths in groups.items()]
    if not any(file.offered for file in merged):
        raise UsageError(f"no record to merge in {', '.join(map(str, inputs))}")
    return merged


@contextmanager
def _locked(paths: list[Path]) -> Iterator[None]:
    """Wait for MIOpen, and for other merges. Locking the folder itself leaves no file behind."""
    folder = paths[0].parent
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with suppress(OSError):  # Some network file systems lock no folders.
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        # MIOpen's lock files begin with a digest of the folder, however its user spelt that.
        for place in dict.fromkeys([Path(tempfile.gettempdir()), folder]):
            for path in sorted(paths):
                for lock in sorted(place.glob(f"miopen-lockfiles/*_{glob.escape(path.name)}.lock")):
                    with suppress(OSError):
                        descriptor = os.open(lock, os.O_RDWR | os.O_NOFOLLOW)
                        stack.callback(os.close, descriptor)
                        fcntl.lockf(descriptor, fcntl.LOCK_EX)
        yield


def _write(merged: list[Merged]) -> None:
    with ExitStack() as drafts:
        for file in merged:
            draft = drafts.enter_context(files.writing(file.path))
            with compression.packing(draft, file.path) as stream:
                stream.write(file.render())
            draft.flush()  # A full disk must show before the first file is replaced.


def _user_files(folder: Path, output: Path, every_kind: bool) -> list[Path]:
    wanted = _ROLES.get(Kind.of(output) or Kind.TEXT)
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if (kind := Kind.of(path))
        and kind.is_users
        and (every_kind or _ROLES.get(kind) == wanted)
        and output.resolve() not in (path.resolve(), path.resolve().parent)
    ]
    if not paths:
        raise UsageError(
            f"{folder}: no user database to merge into {output}",
            "their names end in .ufdb.txt, .udb.txt or .udb",
        )
    return paths


def _role_of(path: Path, key: str, record: str) -> str:
    if records.ALGORITHM in record:
        return _FIND
    if kind := Kind.of(path):
        return _ROLES.get(kind, _PERF)
    return _LEGACY if FIND_KEY.fullmatch(key) else _PERF
