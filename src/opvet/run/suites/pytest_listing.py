"""The files that pytest's options and plugins add to those that its patterns name."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from opvet.errors import UsageError
from opvet.processes.logs import Log
from opvet.processes.pool import BOOT, Launch, describe, run_alone
from opvet.results import Status
from opvet.run import guest, warm
from opvet.run.suites import pytest_config

_SECONDS = 600
_HARMLESS = re.compile(
    r"-[qvxsl]+|-r\w+|-n\w+|--(strict\S*|showlocals|verbose|quiet)"
    r"|--(tb|color|durations|import-mode|maxfail|capture|cov\S*|timeout|junit-?xml)=\S+"
)
_COLLECTING = re.compile(rb"\bpytest_(collect_file|collect_directory|plugins)\b|import\s*\*")


def files_below(folder: Path, python: str, arguments: Sequence[str]) -> dict[Path, bool]:
    """Map each file of tests to whether it has only doctests."""
    found = dict.fromkeys(pytest_config.test_files(folder), False)
    if _may_add_files(folder, arguments):
        # Naming the current folder would hide the paths in addopts.
        tops = [] if folder == Path.cwd() else pytest_config.tops(folder)
        for path, of_tests in _ask(python, [*arguments, *map(str, tops)]).items():
            found.setdefault(Path(path), not of_tests)
    return found


def _may_add_files(folder: Path, arguments: Sequence[str]) -> bool:
    """Starting pytest takes a while, so it is asked only where the answer could differ."""
    words = [*arguments, *pytest_config.listed(folder, "addopts")]
    words += os.environ.get("PYTEST_ADDOPTS", "").split()
    if not all(map(_HARMLESS.fullmatch, words)) or os.environ.get("PYTEST_PLUGINS"):
        return True
    walked = list(pytest_config.walk(folder))
    # pytest takes these for doctests, and whatever testpaths names for tests.
    if any(path.match("test*.txt") for path in walked):
        return True
    if any(map(Path.is_file, pytest_config.tops(folder))):
        return True
    for path in (*warm.conftests(folder), *(p for p in walked if p.name == "conftest.py")):
        with suppress(OSError):
            if _COLLECTING.search(path.read_bytes()):
                return True
    return False


def _ask(python: str, arguments: Sequence[str]) -> dict[str, bool]:
    with tempfile.TemporaryDirectory() as scratch:
        output, log = Path(scratch, "files"), os.path.join(scratch, "log")
        argv = [python, BOOT, guest.FOLDER, "pytest_files", str(output), *arguments]
        status, cause = describe(run_alone(Launch(argv, os.getcwd(), {}, log, _SECONDS)))
        # If pytest is absent or refuses to start, each file's own process will say so.
        if status not in (Status.PASS, Status.FAIL):
            tail = Log(log).tail(lines=10)
            raise UsageError(f"pytest could not list its files: {cause}\n{tail}".rstrip())
        listing: dict[str, bool] = json.loads(output.read_text()) if output.exists() else {}
        return listing
