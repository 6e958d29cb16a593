"""All the coverage data given to a command, by source file."""

import codecs
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from opvet import compression, files
from opvet.cover.edits import Edits
from opvet.cover.formats import tracefile
from opvet.cover.originals import PYTHON_DATA, UNIT_FILES, Originals
from opvet.cover.paths import Repository, Resolver, file_name
from opvet.cover.record import REMEASURE, Entry, FileCoverage, combine
from opvet.errors import UsageError

_TRACEFILES = (".info", ".lcov", ".info.gz", ".lcov.gz")
_BATCH = 8


class Coverage:
    """An index of the inputs. A file's data is parsed and added up only when it is asked for."""

    def __init__(
        self, repository: Repository, only: Collection[str] | None, gcov: str | None
    ) -> None:
        self.repository = repository
        self.edits = Edits(repository)
        self._originals = Originals(repository, self.edits, only, gcov) if only else None
        self.files: dict[str, list[Entry]] = {}
        """By path from the root or, for a file from elsewhere, by its path in the data."""
        self.listings: list[Iterable[tuple[str, ...]]] = []
        """The paths that each input knows, wanted or not. A build finds more on demand."""
        self.notes: list[str] = []
        self._only = only
        self.names = None if only is None else {file_name(path) for path in only}

    def wanted(self, path: str) -> bool:
        return self.names is None or file_name(path) in self.names

    def add(self, label: str, entries: list[Entry], converted: bool = False) -> None:
        """`converted` is for a report that another tool wrote from the counters."""
        paths = [entry.paths for entry in entries]
        self.listings.append(paths)
        resolver = Resolver(self.repository, label, paths)
        for entry in entries:
            if not entry.load:
                continue
            found = self.repository.matches(entry.paths)
            if self._only is not None and not any(match.name in self._only for match in found):
                continue
            name = resolver.accept(entry.paths, found, self.notes) if found else None
            if not name:
                entry.outdated = ""
            elif any(self.edits.outdate(path, label) for path in entry.paths):
                entry.outdated = label
            elif converted and self._originals:
                entry.outdated = self._originals.outdate(name, entry)
            self.files.setdefault(name or self.repository.mapped(entry.paths[-1]), []).append(entry)

    def place(self, name: str) -> str:
        """Give a file of the repository its absolute path, and leave any other as it is."""
        return os.path.join(self.repository.root, name) if self.repository.has(name) else name

    def outdated(self, name: str) -> str:
        """Name one of a source's data files, if all of them predate its last edit."""
        return min((entry.outdated for entry in self.files.get(name, [])), default="")

    def load(self, name: str, even_outdated: bool = False) -> FileCoverage | None:
        older = self.outdated(name)
        if older and not even_outdated:
            raise UsageError(f"{name}: stale data: it was edited after {older}", REMEASURE)
        source = self.repository.root / name
        records: list[FileCoverage] = []
        for entry in self.files.get(name, []):
            if entry.outdated and not older:
                # A target that is no longer built leaves data behind, which no rebuild renews.
                self.notes.append(f"{name}: left out the data from before its last edit")
            elif entry.load and (record := entry.load(source)):
                records.append(record)
            if len(records) > _BATCH:
                records = [combine(records, name)]
        return combine(records, name) if records else None

    def remarks(self, most: int = 10) -> list[str]:
        """Return the notes, each once, and not too many."""
        notes = list(dict.fromkeys(self.notes))
        return notes[:most] + [f"and {len(notes) - most} more notes"] * (len(notes) > most)


@contextmanager
def read(
    inputs: Sequence[Path],
    repository: Repository,
    only: Collection[str] | None = None,
    gcov: str | None = None,
    output: Path | None = None,
) -> Iterator[Coverage]:
    """Index the inputs: for every source, or for `only` these files of the repository.

    None of them may be the `output` that the command will write. Data that is older
    than an edit to its source is marked as outdated.
    """
    coverage = Coverage(repository, only, gcov)
    with ExitStack() as scratch:
        try:
            found = list(_expand(inputs))
            if output:
                files.require_apart(output, found, "write to another name, outside any DATA folder")
                files.require_writable(output)
            if units := [os.path.abspath(path) for path in found if path.endswith(UNIT_FILES)]:
                from opvet.cover.build import Build

                build = Build(units, gcov, coverage.notes)
                entries = build.entries(coverage.names, coverage.wanted, coverage.edits)
                coverage.add(os.path.commonpath(units), entries)
                coverage.listings.append(build.sample())
            others = (path for path in found if not path.endswith(UNIT_FILES))
            for path in {os.path.realpath(path): path for path in others}.values():
                coverage.add(path, *_read_file(path, coverage, scratch))
            yield coverage
        except OSError as error:
            place = error.filename or "the coverage data"
            raise UsageError(f"{place}: cannot read: {error.strerror}") from error


def _expand(inputs: Sequence[Path]) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise error

    for given in inputs:
        if "*" in str(given) and not given.exists():
            raise UsageError(
                f"{given}: no data file has this name",
                "check that the tests wrote it; to select sources, use --include or --exclude",
            )
        if not given.is_dir():
            yield str(given)
            if given.suffix in UNIT_FILES:
                both = (str(given.with_suffix(end)) for end in UNIT_FILES)
                yield from filter(os.path.exists, both)
            continue
        found = [
            os.path.join(folder, name)
            for folder, _, names in os.walk(given.resolve(), onerror=refuse)
            for name in names
            if name.endswith(UNIT_FILES + _TRACEFILES) or PYTHON_DATA.fullmatch(name)
        ]
        if any(path.endswith(".gcno") for path in found):
            # A tracefile in a build folder is an earlier capture of it.
            found = [path for path in found if not path.endswith(_TRACEFILES)]
        if not found:
            raise UsageError(
                f"{given}: no .gcno, .gcda, .coverage or .info file in this folder",
                "build with --coverage, or name the data files one by one",
            )
        yield from sorted(found)


def _read_file(label: str, coverage: Coverage, scratch: ExitStack) -> tuple[list[Entry], bool]:
    """Return a file's entries, and whether it is a converted report."""
    path = Path(label)
    if compression.is_packed(path) or not path.is_file():
        # Records are read in any order.
        path = scratch.enter_context(compression.plain_copy(path))
    with path.open("rb") as stream:
        head = stream.read(4096)
    if tracefile.recognises(head):
        if b"\r" in head.strip() and b"\n" not in head:
            raise UsageError(f"{label}: its lines end in CR alone", "save it with LF or CRLF")
        entries = tracefile.Tracefile(path, label, coverage.notes).entries(coverage.wanted)
    elif head.startswith(b"SQLite format 3"):
        from opvet.cover.formats import coveragepy

        root = coverage.repository.root
        # A process that ran none of the project leaves a file with no entries.
        return coveragepy.read(path, label, coverage.wanted, coverage.notes, root), False
    elif head.lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16 + b"\0 \t\r\n").startswith(b"<"):
        from opvet.cover.formats import cobertura

        entries = cobertura.read(path, label, coverage.wanted, coverage.notes)
    elif head.strip():
        raise UsageError(
            f"{label}: not a UTF-8 tracefile, Cobertura XML or coverage.py data",
            "it is in UTF-16, as PowerShell's > writes; save it as UTF-8"
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            else "give one of these, or a build folder",
        )
    else:
        entries = []
    if not entries:
        raise UsageError(
            f"{label}: empty: it holds no coverage data", "check the step that wrote it"
        )
    return entries, True
