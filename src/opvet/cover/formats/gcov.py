"""Running the gcov that suits a unit's compiler, and reading what it prints."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from itertools import chain, count, groupby
from pathlib import Path
from typing import NamedTuple

import msgspec

from opvet.cover.formats import units
from opvet.cover.formats.units import Header, Unit
from opvet.cover.record import REMEASURE
from opvet.errors import UsageError

# gcov would date a build from elsewhere too, and a fresh checkout is newer than any of those.
_HARMLESS = re.compile("assuming not executed|no functions found|is newer than|only once per")
# On a large unit gcov spends a third of its time on page faults, which a heap of huge pages avoids.
_HUGE_PAGES = {b"GLIBC_TUNABLES": b"glibc.malloc.hugetlb=1:glibc.malloc.top_pad=33554432"}
_REWRITTEN = re.compile(rb"\.cu(?:\0|dafe)")
"""The notes of a unit that went through nvcc."""


class Branch(msgspec.Struct, gc=False):
    count: int
    throw: bool = False


class Line(msgspec.Struct, gc=False):
    line_number: int
    count: int
    branches: tuple[Branch, ...] = ()


class Function(msgspec.Struct, gc=False):
    name: str
    start_line: int
    execution_count: int
    end_line: int = 0


class _File(msgspec.Struct):
    # Left undecoded until the file turns out to be wanted.
    file: str
    lines: msgspec.Raw
    functions: msgspec.Raw


class _Document(msgspec.Struct):
    files: list[_File]
    current_working_directory: str = ""


class Counts(NamedTuple):
    lines: list[Line]
    functions: list[Function]
    from_gcc: bool
    exact: bool = False
    """Whether the compiler read the source itself, and not another program's rewriting of it."""


Decoded = tuple[str, Unit, Callable[[], Counts]]
"""A source's path, a unit, and a way to get what the unit says about that source."""

_documents = msgspec.json.Decoder(_Document).decode_lines
_lines = msgspec.json.Decoder(list[Line]).decode
_functions = msgspec.json.Decoder(list[Function]).decode


class _Invocation(NamedTuple):
    unit: Unit
    header: Header
    command: list[str]
    clang: bool
    exact: bool


def decode(
    batch: list[Unit], given: str | None, folder: Path, huge_pages: bool
) -> Iterator[Decoded]:
    """Check some units, and run the given gcov or a fit one on them.

    The output waits in the new scratch folder until the result is iterated.
    """
    folder.mkdir()
    places = (folder / str(number) for number in count())
    defaults = _HUGE_PAGES if huge_pages else {}

    def run(jobs: list[_Invocation]) -> Iterator[Decoded]:
        # llvm-cov's reports do not say which unit they are about.
        if len(jobs) > 1 and jobs[0].clang:
            return chain(*(run([job]) for job in jobs))
        try:
            _run(jobs, place := next(places), defaults)
        except UsageError:
            if len(jobs) == 1:
                raise
            # One by one, the error names its unit.
            return chain(*(run([job]) for job in jobs))
        return _read_intermediate(place, jobs[0].unit) if jobs[0].clang else _read_json(place, jobs)

    alike = groupby((_prepare(unit, given) for unit in batch), key=lambda job: job.command)
    return chain(*(run(list(jobs)) for _, jobs in alike))


def _prepare(unit: Unit, given: str | None) -> _Invocation:
    notes = Path(unit.notes).read_bytes()
    header, clang = units.check_notes(notes, unit.notes)
    if unit.counts:
        units.check_counts(unit.counts, unit.notes, header, notes)
    if not clang and header.version < (9, 0):
        raise UsageError(
            f"{unit.notes}: another compiler's data: GCC {header.release} is older than 9",
            "build with GCC 9 or later, or give a tracefile from lcov",
        )
    command = _command(given, header.version[0], clang)
    if clang:
        # llvm-cov's annotated text needs the source. Its intermediate format does not.
        return _Invocation(unit, header, [*command, "-i", "-b"], clang, exact=False)
    options = ["--json-format", "--stdout", "--branch-probabilities"]
    # Where the project's paths share a top folder, gcov can skip the system's headers.
    if top := units.top_folder(notes, header):
        options += ["--relative-only", f"--source-prefix={top}"]
    return _Invocation(unit, header, command + options, clang, exact=not _REWRITTEN.search(notes))


def _read_json(folder: Path, jobs: list[_Invocation]) -> Iterator[Decoded]:
    place = jobs[0].unit.notes
    try:
        documents = _documents((folder / "output").read_bytes())
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{place}: cannot read what gcov printed: {error}") from error
    if len(documents) != len(jobs):
        raise UsageError(f"{place}: gcov printed {len(documents)} reports, not {len(jobs)}")
    for job, document in zip(jobs, documents, strict=True):
        for file in document.files:
            path = os.path.join(document.current_working_directory, file.file)
            yield path, job.unit, functools.partial(_counts, file, job.exact)


def _counts(file: _File, exact: bool) -> Counts:
    return Counts(_lines(file.lines), _functions(file.functions), True, exact)


@functools.cache
def _command(given: str | None, major: int, clang: bool) -> list[str]:
    try:
        words = shlex.split(given or "")
    except ValueError as error:
        raise UsageError(f"--gcov: {error}") from error
    if not words:
        words = [
            "llvm-cov" if clang else f"gcov-{major}" if shutil.which(f"gcov-{major}") else "gcov"
        ]
    if not (program := shutil.which(words[0])):
        raise UsageError(f"cannot find {words[0]}", "install it, or name another with --gcov")
    return [os.path.abspath(program), *(words[1:] or ["gcov"] * ("llvm-cov" in Path(program).name))]


def _run(jobs: list[_Invocation], folder: Path, defaults: dict[bytes, bytes]) -> None:
    # Links put a unit's two files side by side, and keep gcov out of the user's folders.
    folder.mkdir()
    for index, job in enumerate(jobs):
        os.symlink(job.unit.notes, f"{folder}/{index}.gcno")
        if job.unit.counts:
            os.symlink(job.unit.counts, f"{folder}/{index}.gcda")
    unit, header, command, *_ = jobs[0]
    with (folder / "output").open("wb") as output:
        done = subprocess.run(
            [*command, *(f"{index}.gcno" for index in range(len(jobs)))],
            stdout=output,
            stderr=subprocess.PIPE,
            cwd=folder,
            env={**defaults, **os.environb, b"LC_ALL": b"C"},
        )
    # Both programs report some faults in the data only here, and still exit 0.
    lines = os.fsdecode(done.stderr).splitlines()
    complaints = [line for line in lines if not _HARMLESS.search(line)]
    if not complaints and not done.returncode:
        return
    if re.search("prefer|[Uu]nknown command line|(unrecognized|invalid) option", str(complaints)):
        said = subprocess.run([*command[:1], "--version"], capture_output=True).stdout
        version = os.fsdecode(said).strip().partition("\n")[0]
        raise UsageError(
            f"{unit.notes}: another compiler's data: it is of version {header.release},"
            f" but {command[0]} is {version}",
            "name the gcov of the compiler that built it with --gcov",
        )
    cause = complaints[0] if complaints else f"it ended with status {done.returncode}"
    raise UsageError(f"{unit.notes}: {command[0]} found stale or damaged data: {cause}", REMEASURE)


def _read_intermediate(folder: Path, unit: Unit) -> Iterator[Decoded]:
    """Read llvm-cov's intermediate format, which says of a branch only whether it was taken."""
    if not (written := folder / "0.gcno.gcov").exists():
        raise UsageError(f"{unit.notes}: llvm-cov wrote no report", "use LLVM 11 or later")
    for section in os.fsdecode(b"\n" + written.read_bytes()).split("\nfile:")[1:]:
        source, *rows = section.splitlines()
        lines: dict[str, Line] = {}
        functions = []
        for row in rows:
            tag, _, fields = row.partition(":")
            number, _, value = fields.partition(",")
            if tag == "lcount":
                lines[number] = Line(int(number), int(value))
            elif tag == "branch":
                lines[number].branches += (Branch(int(value == "taken")),)
            elif tag == "function":
                calls, _, name = value.partition(",")
                functions.append(Function(name, int(number), int(calls)))
        counts = functools.partial(Counts, list(lines.values()), functions, False)
        yield locate(source, unit), unit, counts


def locate(source: str, unit: Unit) -> str:
    """Clang does not record where it ran. That is the object's folder, or one above it."""
    places = (folder / source for folder in Path(unit.notes).parents)
    return str(next(filter(Path.is_file, places), source))
