"""A source file: its language, its exclusion markers, and whether data still fits it."""

import codecs
import os
import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Self

from opvet import files
from opvet.cover.branches import BranchSite
from opvet.cover.record import REMEASURE, FileCoverage
from opvet.errors import UsageError

GPU_SUFFIXES = {"cu", "cuh", "hip"}
HEADER_SUFFIXES = {"h", "hh", "hpp", "hxx", "h++", "cuh", "inc", "inl", "ipp", "tcc", "tpp"}
_CPP_SUFFIXES = {"c", "cc", "cpp", "cxx", "c++", "cppm", "ixx", *HEADER_SUFFIXES, *GPU_SUFFIXES}
_LANGUAGES = {"py": "python", **dict.fromkeys(_CPP_SUFFIXES, "cpp")}

_MARKER = re.compile(
    rb"(?:LCOV|GCOVR?)_(?P<kind>EXCL_EXCEPTION_BR|EXCL_BR|EXCL|UNREACHABLE)_(?P<part>LINE|START|STOP)"
)
# A brace, a defaulted function, or what could be a macro that holds the brace.
_MAY_END_FUNCTION = re.compile(
    rb"\}|%>|\bdefault\b|\b[A-Z_][A-Z\d_]{2,}\b|^\s*(?:\)|\w+\s*(?:\(.*\))?\s*(?:$|/[/*]))"
)
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"' rb"|'(?:[^'\\]|\\.)'")
_COMMENT = re.compile(rb"^[\s*]*$|^[^\"]*(?://|/\*|#|--|^\s*\*\s)")


def suffix(path: str) -> str:
    return path.rpartition(".")[2].lower() if "." in path else ""


def language(path: str) -> str:
    return _LANGUAGES.get(suffix(path), "other")


class Source:
    def __init__(self, text: bytes, whole: bool = True) -> None:
        self.text = text.removeprefix(codecs.BOM_UTF8)
        self.whole = whole
        """False if only the lines that a diff shows are known. The others are blank."""

    @classmethod
    def read(cls, path: Path) -> Self | None:
        return cls(files.read_bytes(path)) if os.path.isfile(path) else None

    @cached_property
    def lines(self) -> list[bytes]:
        return self.text.removesuffix(b"\n").split(b"\n")

    def line(self, number: int) -> bytes:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else b""

    def is_blank(self, number: int, comment: bytes) -> bool:
        line = self.line(number).strip()
        return not line or line.startswith(comment)

    def require_lines(self, numbers: Iterable[int], name: str, code_only: bool) -> None:
        """Raise an error if data names lines that this version of the file cannot have run."""
        # Tools put an empty file's code on line 1, and the end of a file one past its last line.
        if (last := max(numbers, default=0)) > len(self.lines) + 1:
            raise _stale(name, last, f"the file has only {len(self.lines)} lines")
        if code_only and language(name) != "other" and b"#line" not in self.text:
            comment = b"#" if language(name) == "python" else b"//"
            for number in numbers:
                if number > 1 and self.is_blank(number, comment):
                    raise _stale(name, number, "it counts this line, which holds no code")

    def fit(self, record: FileCoverage, name: str) -> None:
        """Raise an error if the record is of another version of this file."""
        if not self.whole:
            return
        if language(name) == "cpp" and record.starts and not record.code_only:
            # Clang gives a file the lines of its headers' initializers, in functions at line 0.
            # So in data that may be Clang's, only a function past the end proves anything.
            self.require_lines(record.starts.values(), name, code_only=False)
            kept = bisect(record.lines, len(self.lines))
            del record.lines[kept:], record.counts[kept:]
            record.starts = {key: line for key, line in record.starts.items() if line}
            record.branches = record.branches.where(lambda site: site[0] <= len(self.lines))
        self.require_lines(record.lines, name, record.code_only)
        if record.ends and language(name) == "cpp" and b"#line" not in self.text:
            for number in sorted(record.ends):
                if not _MAY_END_FUNCTION.search(self.line(number)):
                    raise _stale(name, number, "it ends a function on this line, which has no }")
        for number, checksum in record.checksums.items():
            # lcov spells MD5 in 22 letters, gcovr in 32. Beyond ASCII, it depends on the encoding.
            line = self.line(number)
            if len(checksum) in (22, 32) and line.isascii() and checksum not in _checksums(line):
                raise _stale(name, number, "its checksum is not that of this line")

    def apply_markers(self, record: FileCoverage, name: str) -> set[int]:
        """Drop from the record what the source excludes. Return the excluded lines."""
        if b"COV" not in self.text:
            return set()
        marked = self._marked(name)
        excluded = marked[b"EXCL"] | marked[b"UNREACHABLE"]
        no_branches, no_throws = excluded | marked[b"EXCL_BR"], marked[b"EXCL_EXCEPTION_BR"]
        kept = {line: count for line, count in record.by_line().items() if line not in excluded}
        record.lines, record.counts = list(kept), list(kept.values())
        record.starts = {key: line for key, line in record.starts.items() if line not in excluded}
        record.conditions = {
            key: count for key, count in record.conditions.items() if key[0] not in no_branches
        }

        def is_kept(site: BranchSite) -> bool:
            thrown = site[1].startswith(b"e") or site in record.throws
            return site[0] not in no_branches and not (thrown and site[0] in no_throws)

        record.branches = record.branches.where(is_kept)
        return excluded

    def _marked(self, name: str) -> dict[bytes, set[int]]:
        kinds = b"EXCL", b"UNREACHABLE", b"EXCL_BR", b"EXCL_EXCEPTION_BR"
        marked: dict[bytes, set[int]] = {kind: set() for kind in kinds}
        opened: dict[bytes, int] = {}
        for number, line in enumerate(self.lines, 1):
            for marker in _MARKER.finditer(line) if b"COV" in line else ():
                if not _COMMENT.search(_STRING.sub(b"s", line[: marker.start()])):
                    continue
                kind = marker["kind"]
                if marker["part"] == b"LINE":
                    marked[kind].add(number)
                elif marker["part"] == b"START":
                    opened.setdefault(kind, number)
                elif kind in opened:
                    # As in lcov, the line that ends a section is not part of it.
                    marked[kind].update(range(opened.pop(kind), number))
        if opened and self.whole:
            raise UsageError(
                f"{name}:{min(opened.values())}: this exclusion is never ended",
                "add its STOP marker",
            )
        return marked


def _checksums(line: bytes) -> Iterator[bytes]:
    import base64
    import hashlib

    for form in (line.rstrip(b"\r"), line, line.rstrip(), line.strip()):
        digest = hashlib.md5(form, usedforsecurity=False)
        yield base64.b64encode(digest.digest()).rstrip(b"=")
        yield digest.hexdigest().encode()


def _stale(name: str, line: int, cause: str) -> UsageError:
    return UsageError(f"{name}:{line}: stale data: {cause}", REMEASURE)
