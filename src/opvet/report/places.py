"""The file and line that a result is about."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from opvet.report.text import clip
from opvet.results import Result

_SAYS_WHERE = ("claimed", "registered", "listed", "source")
"""The details of support and of tuning that hold PATH:LINE, or a list of them."""
_FILE_AND_LINE = re.compile(r"(.+):(\d{1,9})")
# As Python's tracebacks spell a place, and as compilers, pytest and GoogleTest do.
_MENTION = re.compile(r'File "([^"\n]+)", line (\d{1,9})|^\s*([^\s:][^:\n]*):(\d{1,9})\b', re.M)


class Place(NamedTuple):
    path: str
    first: int = 0
    last: int = 0


class Workspace:
    """A checkout. Places outside it, or in installed packages, are of no use to a reviewer."""

    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.realpath(root))

    def place_of(self, result: Result) -> Place | None:
        for name, line in _candidates(result):
            if path := self._inside(name):
                return Place(path, line, line)
        return None

    def _inside(self, name: str) -> str | None:
        for candidate in (Path(name), self._root / name):
            if os.path.isfile(candidate):
                path = Path(os.path.realpath(candidate))
                if path.is_relative_to(self._root) and "site-packages" not in path.parts:
                    return path.relative_to(self._root).as_posix()
        return None


def _candidates(result: Result) -> Iterator[tuple[str, int]]:
    yield from _stated(result.details)
    file, in_file, _ = result.id.partition("::")
    mentions = [
        (match[1] or match[3], int(match[2] or match[4]))
        for match in _MENTION.finditer(clip(result.message, 10_000))
    ]
    if in_file:
        # A traceback ends where the test's own file raised.
        name = os.path.basename(file)
        yield from ((file, line) for path, line in mentions[::-1] if os.path.basename(path) == name)
    yield from mentions
    if in_file or file.endswith(".py"):
        yield file, 0


def _stated(details: dict[str, Any]) -> Iterator[tuple[str, int]]:
    for value in map(details.get, _SAYS_WHERE):
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and (match := _FILE_AND_LINE.fullmatch(text)):
                yield match[1], int(match[2])
