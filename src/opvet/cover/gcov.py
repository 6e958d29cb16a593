"""Running the gcov that suits a unit's compiler, and reading what it prints."""

import functools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec

from opvet.cover import units
from opvet.cover.paths import SYSTEM_FOLDERS
from opvet.cover.record import REMEASURE
from opvet.cover.units import Header, Unit
from opvet.errors import UsageError

_HARMLESS = re.compile("assuming not executed|no functions found")
_SYSTEM = "|".join(folder[1:] for folder in SYSTEM_FOLDERS).encode()
_TOP_FOLDER = re.compile(rb"\0/(?!%b)([^\0/]+(?=/)|[^\0/.]+[.]\w+(?=\0))" % _SYSTEM)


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


class _File(msgspec.Struct):
    # Left undecoded until the file turns out to be wanted.
    file: str
    lines: msgspec.Raw
    functions: msgspec.Raw


class _Document(msgspec.Struct):
    files: list[_File]
    current_working_directory: str = ""


Counts = tuple[list[Line], list[Function]]
Decoded = tuple[str, Callable[[], Counts]]
"""A source's path, and a way to get what one unit says about it."""

_document = msgspec.json.Decoder(_Document).decode
_lines = msgspec.json.Decoder(list[Line]).decode
_functions = msgspec.json.Decoder(list[Function]).decode


def decode(unit: Unit, notes: bytes, given: str | None) -> list[Decoded]:
    """Check and decode a unit, whose .gcno holds `notes`, with the given command or a fit one."""
    header, clang = units.inspect(unit, notes)
    if not clang and header.version < (9, 0):
        raise UsageError(
            f"{unit.notes}: another compiler's data: GCC {header.release} is older than 9",
            "build with GCC 9 or later, or give a tracefile from lcov",
        )
    command = _command(given, header.version[0], clang)
    if clang:
        # llvm-cov prints counts only beside a source that it can find, but always writes them.
        with tempfile.TemporaryDirectory() as folder:
            _run([*command, "-i", "-b"], unit, header, folder)
            return [item for path in Path(folder).glob("*.gcov") for item in _read(path, unit)]
    options = ["--json-format", "--stdout", "--branch-probabilities"]
    # Where the project's paths share a top folder, gcov can skip the system's headers.
    tops = set(_TOP_FOLDER.findall(notes))
    if len(tops) <= 1 and not any(b"." in top for top in tops):
        options += ["--relative-only", *(f"--source-prefix=/{os.fsdecode(top)}" for top in tops)]
    if unit.counts in (None, unit.notes[:-4] + "gcda"):
        output = _run(command + options, unit, header, None)
    else:
        with tempfile.TemporaryDirectory() as folder:
            output = _run(command + options, unit, header, folder)
    try:
        document = _document(output)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{unit.notes}: cannot read what {command[0]} printed: {error}") from error
    start = document.current_working_directory
    return [
        (os.path.join(start, file.file), functools.partial(_counts, file))
        for file in document.files
    ]


def _counts(file: _File) -> Counts:
    return _lines(file.lines), _functions(file.functions)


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


def _run(command: list[str], unit: Unit, header: Header, folder: str | None) -> bytes:
    """Run gcov on a unit: in place, or on links in a scratch folder that put its files together."""
    target = os.path.abspath(unit.notes)
    if folder:
        os.symlink(target, target := f"{folder}/unit.gcno")
        if unit.counts:
            os.symlink(os.path.abspath(unit.counts), f"{folder}/unit.gcda")
    done = subprocess.run([*command, target], capture_output=True, cwd=folder, env=_environment())
    # Both programs report some faults in the data only here, and still exit 0.
    lines = os.fsdecode(done.stderr).splitlines()
    complaints = [line for line in lines if not _HARMLESS.search(line)]
    if not complaints and not done.returncode:
        return done.stdout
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


@functools.cache
def _environment() -> dict[str, str]:
    return {**os.environ, "LC_ALL": "C"}


def _read(path: Path, unit: Unit) -> list[Decoded]:
    """Read llvm-cov's intermediate format, which says of a branch only whether it was taken."""
    decoded: list[Decoded] = []
    for section in os.fsdecode(b"\n" + path.read_bytes()).split("\nfile:")[1:]:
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
                count, _, name = value.partition(",")
                functions.append(Function(name, int(number), int(count)))
        decoded.append((_locate(source, unit), _given(list(lines.values()), functions)))
    return decoded


def _given(lines: list[Line], functions: list[Function]) -> Callable[[], Counts]:
    return lambda: (lines, functions)


def _locate(source: str, unit: Unit) -> str:
    """Clang does not record where it ran. That is the object's folder, or one above it."""
    places = (folder / source for folder in Path(unit.notes).absolute().parents)
    return str(next(filter(Path.is_file, places), source))
