"""What ctest knows of a build folder: its tests, and the settings that it keeps beside them."""

import functools
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from opvet.errors import UsageError

STEPS = ("CTEST_CUSTOM_PRE_TEST", "CTEST_CUSTOM_POST_TEST")
_IGNORED = "CTEST_CUSTOM_TESTS_IGNORE"


class Property(msgspec.Struct):
    name: str
    value: Any


class Entry(msgspec.Struct):
    name: str
    command: list[str] | None = None
    """None if the executable is missing."""
    properties: list[Property] = []


class _Listing(msgspec.Struct):
    tests: list[Entry]


def entries(folder: Path, build_config: str | None, names: str | None = None) -> list[Entry]:
    """List the tests or, far sooner in a large build, those that match and their fixtures."""
    chosen = ["-C", build_config] if build_config else []
    chosen += ["-R", names] if names else []
    with _without_custom_steps(folder) as top:
        output = _call(folder, "ctest", "--show-only=json-v1", *chosen, cwd=top)
    # The project's own messages may stand before and after the listing.
    start = output.find(b'{\n  "backtraceGraph"')
    try:
        listing = output[start : output.index(b"\n}", start) + 2]
        return msgspec.json.decode(listing, type=_Listing).tests
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(
            f"{folder}: ctest gave no list of tests", "use CMake 3.14 or later"
        ) from error


@functools.cache
def version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(rb"\d+", _call(Path(), "ctest", "--version"))[:2]))


def default_timeout(folder: Path) -> float | None:
    for name in ("DartConfiguration.tcl", "CTestConfiguration.ini"):
        if match := re.search(r"^TimeOut: *(\d+)", _text(folder / name), re.MULTILINE):
            return float(match[1]) or None
    return None


def spec_file(folder: Path) -> Path | None:
    """Find the resource spec file that the project chose with CTEST_RESOURCE_SPEC_FILE."""
    text = _text(folder / "CTestTestfile.cmake")
    match = re.search(r'^set\(CTEST_RESOURCE_SPEC_FILE "?([^"\n]+?)"?\)$', text, re.MULTILINE)
    return folder / match[1] if match else None


def costs(folder: Path) -> dict[str, float]:
    """Read the mean seconds that ctest remembers."""
    table = _text(folder / "Testing" / "Temporary" / "CTestCostData.txt")
    rows = re.findall(r"^(.+) [1-9]\d* (\d+(?:\.\d*)?(?:e[-+]?\d\d?)?)$", table, re.MULTILINE)
    return {name: float(seconds) for name, seconds in rows}


def custom_commands(folder: Path, variable: str) -> list[list[str]]:
    """Split the commands of one of STEPS into words."""
    try:
        return list(filter(None, map(shlex.split, _custom(folder).get(variable, ()))))
    except ValueError as error:
        raise UsageError(f"{folder}: {variable}: {error}") from error


@functools.cache
def _custom(folder: Path) -> dict[str, list[str]]:
    """Evaluate the lists in CTestCustom.cmake that decide what runs."""
    paths = (folder / name for name in ("CTestCustom.cmake", "CTestCustom.ctest"))
    if not (path := next(filter(Path.is_file, paths), None)):
        return {}
    variables = (*STEPS, _IGNORED)
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(scratch, "read.cmake")
        script.write_text(
            f"include({_quoted(path.absolute())})\n"
            f"foreach(name {' '.join(variables)})\nforeach(item IN LISTS ${{name}})\n"
            'file(APPEND "${CMAKE_CURRENT_LIST_DIR}/${name}" "${item}\\n")\n'
            "endforeach()\nendforeach()\n",
            errors="surrogateescape",
        )
        _call(folder, "cmake", "-P", str(script))
        return {name: _text(Path(scratch, name)).splitlines() for name in variables}


@contextmanager
def _without_custom_steps(folder: Path) -> Iterator[Path]:
    """Give a folder with the same tests, since ctest runs STEPS even when it only lists."""
    custom = _custom(folder)
    if not any(map(custom.get, STEPS)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as top:
        for name, text in {
            "CTestTestfile.cmake": f"subdirs({_quoted(folder.absolute())})",
            "CTestCustom.cmake": f"set({_IGNORED} {' '.join(map(_quoted, custom[_IGNORED]))})",
        }.items():
            Path(top, name).write_text(text + "\n", errors="surrogateescape")
        yield Path(top)


def _quoted(text: Path | str) -> str:
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", str(text)) + '"'


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text("utf-8-sig", errors="replace")
    return ""


def _call(folder: Path, *command: str, cwd: Path | None = None) -> bytes:
    try:
        done = subprocess.run(
            command, cwd=cwd or folder, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}", "install CMake") from error
    # After an error in a test file, ctest may still list the tests that came before it.
    if done.returncode or b"CMake Error" in done.stderr:
        cause = os.fsdecode(done.stderr or done.stdout).strip()[-2000:]
        raise UsageError(f"{folder}: {command[0]} failed: {cause}")
    return done.stdout
