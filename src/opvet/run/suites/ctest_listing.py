"""What ctest knows of a build folder: its tests, and the settings that it keeps beside them."""

import functools
import os
import re
import shlex
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from opvet.errors import UsageError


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


def entries(folder: Path, build_config: str | None) -> list[Entry]:
    chosen = ["-C", build_config] if build_config else []
    output = _call(folder, "ctest", "--show-only=json-v1", *chosen)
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


def costs(folder: Path) -> dict[str, float]:
    """Read the mean seconds that ctest remembers."""
    table = _text(folder / "Testing" / "Temporary" / "CTestCostData.txt")
    rows = re.findall(r"^(.+) [1-9]\d* (\d+(?:\.\d*)?(?:e[-+]?\d\d?)?)$", table, re.MULTILINE)
    return {name: float(seconds) for name, seconds in rows}


def custom_commands(folder: Path, variable: str) -> list[list[str]]:
    """Evaluate CTEST_CUSTOM_PRE_TEST or CTEST_CUSTOM_POST_TEST."""
    for name in ("CTestCustom.cmake", "CTestCustom.ctest"):
        if variable in _text(folder / name):
            with tempfile.TemporaryDirectory() as scratch:
                script, values = Path(scratch, "read.cmake"), Path(scratch, "values")
                script.write_text(
                    f'include("${{CUSTOM}}")\nforeach(command IN LISTS {variable})\n'
                    'file(APPEND "${VALUES}" "${command}\\n")\nendforeach()\n'
                )
                defined = (f"-DCUSTOM={(folder / name).absolute()}", f"-DVALUES={values}")
                _call(folder, "cmake", *defined, "-P", str(script))
                try:
                    return [
                        shlex.split(line) for line in _text(values).splitlines() if line.strip()
                    ]
                except ValueError as error:
                    raise UsageError(f"{folder / name}: {variable}: {error}") from error
    return []


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""


def _call(folder: Path, *command: str) -> bytes:
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}", "install CMake") from error
    # After an error in a test file, ctest may still list the tests that came before it.
    if done.returncode or b"CMake Error" in done.stderr:
        cause = os.fsdecode(done.stderr or done.stdout).strip()[-2000:]
        raise UsageError(f"{folder}: {command[0]} failed: {cause}")
    return done.stdout
