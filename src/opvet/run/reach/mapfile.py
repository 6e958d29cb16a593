"""The file of a map: gzip, with one line of JSON for each run. `cat` joins two."""

import gzip
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Annotated

import msgspec

from opvet import files
from opvet.errors import UsageError

SCHEMA = 1
_OPENING = b'{"schema":'
_LARGEST = 1 << 30
_Rows = Annotated[str, msgspec.Meta(pattern=r"\A(\d{1,9}(-\d{1,9})?,)*\Z")]


class MappedTest(msgspec.Struct, array_like=True):
    """It takes one row, and then one for each case."""

    id: str
    cases: list[str]
    whole: bool
    """Whether `cases` are all that the file had."""


class Part(msgspec.Struct, forbid_unknown_fields=True):
    """What one run's tests reached."""

    schema: int
    commit: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{40,64}\Z")]
    uncommitted: dict[str, str]
    """A digest of each file that differed from the commit."""
    terms: dict[str, str]
    """What must be the same for the tests to reach the same code."""
    tests: list[MappedTest]
    unfinished: dict[int, str]
    """The rows of tests that did not pass, with their statuses."""
    groups: list[_Rows]
    """Sets of rows, as in `0-3,7,`."""
    files: dict[str, dict[int, int]]
    """By path, then by line or mark, the group that reached it."""
    installed: dict[str, list[str]] = {}
    """The versions of each interpreter and its packages, and the options of each build."""
    variables: dict[str, str] = {}
    """A short digest of each variable."""

    def rows(self, group: int) -> Iterator[int]:
        for span in self.groups[group].split(",")[:-1]:
            first, _, last = span.partition("-")
            yield from range(int(first), int(last or first) + 1)


class _Version(msgspec.Struct):
    schema: int


def index(reached: dict[tuple[int, str], list[int]]) -> tuple[list[str], dict[str, dict[int, int]]]:
    """Turn each item's rows into a part's `groups` and `files`."""
    groups: dict[tuple[int, ...], int] = {}
    by_path: dict[str, dict[int, int]] = defaultdict(dict)
    for (number, path), rows in sorted(reached.items()):
        by_path[path][number] = groups.setdefault(tuple(rows), len(groups))
    return list(map(_spans, groups)), by_path


def _spans(rows: Iterable[int]) -> str:
    runs = groupby(enumerate(rows), key=lambda pair: pair[1] - pair[0])
    spans = ([row for _, row in run] for _, run in runs)
    return "".join(f"{s[0]}-{s[-1]}," if len(s) > 1 else f"{s[0]}," for s in spans)


def digest(path: Path) -> str:
    with suppress(OSError), path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
    return ""


def write(path: Path, part: Part) -> None:
    files.write(path, gzip.compress(msgspec.json.encode(part) + b"\n", 6, mtime=0))


def may_replace(path: Path) -> bool:
    """Tell whether a path holds nothing, or a map of any schema, whole or cut short."""
    if not path.is_file():
        return True
    try:
        with gzip.open(path) as stream:
            return _OPENING.startswith(stream.read(len(_OPENING)))
    except (EOFError, zlib.error):
        return True
    except OSError:
        return False


def files_in(places: Sequence[Path]) -> list[Path]:
    """A folder stands for the maps in it, as those of several shards."""
    found = []
    for place in places:
        below = sorted(filter(Path.is_file, place.rglob("*"))) if place.is_dir() else [place]
        if not below:
            raise UsageError(f"{place}: holds no map")
        found += below
    return found


def read(path: Path) -> list[Part]:
    try:
        with gzip.open(path) as stream:
            content = stream.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise UsageError(f"{path}: too large: the limit is 1 GiB")
        parts = [_part(line, path) for line in content.splitlines()]
    except gzip.BadGzipFile as error:
        raise UsageError(f"{path}: not a map, or damaged: {error}") from error
    except OSError as error:
        raise UsageError(f"{path}: cannot read: {error.strerror}") from error
    except (EOFError, zlib.error, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"{path}: truncated or damaged: {error}") from error
    if not parts:
        raise UsageError(f"{path}: it is empty")
    return parts


def _part(line: bytes, path: Path) -> Part:
    if (schema := msgspec.json.decode(line, type=_Version).schema) != SCHEMA:
        raise UsageError(f"{path}: it has schema {schema}, and this opvet reads {SCHEMA}")
    part = msgspec.json.decode(line, type=Part)
    count = sum(1 + len(test.cases) for test in part.tests)
    groups = {group for lines in part.files.values() for group in lines.values()}
    rows = (int(row) for spans in part.groups for row in spans.replace("-", ",").split(",")[:-1])
    if not groups <= set(range(len(part.groups))) or any(row >= count for row in rows):
        raise UsageError(f"{path}: damaged: it names tests that it does not have")
    return part
