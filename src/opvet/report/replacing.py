"""Which files an output may replace: earlier outputs of its form, and nothing that is read.

A command's inputs cannot be listed, since tests, kernels and tools read what they like, and an
error may come before the settings are read. So the file's own content decides.
"""

import importlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from opvet import files
from opvet.errors import UsageError
from opvet.results import Report

_HEAD = 4096
_SOURCE = re.compile(
    r"(\.(py|toml|ini|cfg|cmake|sh|diff|patch|c|cc|cpp|cu|hip|h|hpp|u?f?db(\.txt)?)|Lists\.txt)$"
)
"""Names of files that mean something even when they are empty."""


class _FileFormat(NamedTuple):
    title: str
    start: bytes
    """A pattern for how such a file begins."""
    suffix: str = "(?!)"
    """A pattern for the names under which it may hold anything but `data`."""
    data: bytes = b"(?!)"
    """A pattern for how other files of that name begin, if they could be read."""


_FORMS = {
    "json": _FileFormat("a JSON report", rb'\{\s*"schema": ?1,\s*"command"', "json", rb"[{\[]"),
    "junit": _FileFormat("a JUnit report", rb"(<[?!][^>]*>\s*)*<testsuite", "xml", b"<"),
    "html": _FileFormat("a page", rb'(?s)<!doctype html.*"generator" content="opvet"'),
    "markdown": _FileFormat("a matrix", rb"\| op \| chip \||opvet support: "),
    "csv": _FileFormat("a matrix", rb"op,chip|opvet support: "),
    "claims": _FileFormat("a file of claims", rb"(?s)(.*\n)?\[ops\]"),
    "script": _FileFormat("a tuning script", rb"#!.*\n# opvet: .*\n# Tunes "),
    "tracefile": _FileFormat("a tracefile", rb"TN:|SF:", "info|lcov|gz|bz2"),
}


class _Results(msgspec.Struct):
    schema: int
    results: list[msgspec.Raw]


def write_report(report: Report, form: str, path: Path) -> None:
    # Asked again at each write, since the work may have made a file there.
    require_replaceable(path, form)
    files.write(path, importlib.import_module(f"opvet.report.{form}").render(report))


def require_replaceable(path: Path, form: str) -> None:
    if files.is_stream(path) or not os.path.exists(path) or holds(path, form):
        return
    title, _, suffix, data = _FORMS[form]
    head, real = _head(path), os.path.realpath(path)
    named_so = re.search(rf"\.({suffix})$", real)
    if not (named_so and not re.match(data, head)) and (head or _SOURCE.search(real)):
        raise UsageError(
            f"{path}: is not {title}, and may be an input, so it is not replaced",
            "give each its own file, or delete this one",
        )


def holds(path: Path, form: str) -> bool:
    """Tell whether a file is an output of this form, even one that was cut short."""
    if re.match(_FORMS[form].start, head := _head(path)):
        return True
    if form == "json" and head.startswith(b"{"):  # Another program may have ordered its keys.
        with suppress(UsageError, msgspec.DecodeError, RecursionError):
            return bool(msgspec.json.decode(files.read_text(path), type=_Results))
    return False


def _head(path: Path) -> bytes:
    with files.cannot("read", path), path.open("rb") as stream:
        return stream.read(_HEAD).removeprefix(b"\xef\xbb\xbf").lstrip()
