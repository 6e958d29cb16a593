"""Unified diffs, from git or from diff -u, read into the lines that each file gained."""

import codecs
import os
import re
from collections.abc import Iterator

from msgspec import Struct

from opvet.errors import UsageError

_HUNK = re.compile(rb"@@ -\d{1,9}(?:,(\d{1,9}))? \+(\d{1,7})(?:,(\d{1,9}))? @@")
_QUOTED = re.compile(rb'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(rb'\\(?:[0-3][0-7]{2}|[abfnrtv"\\])')
# The index line that ends at the hash of the empty file is that of a new, empty one.
_NEEDS_NO_HUNK = re.compile(rb"rename to|copy to|new mode|deleted|Binary|GIT|index.*\.(e69d|473a)")
_BINARY = re.compile(rb"Binary files (.+) and (.+) differ")
_ONLY_IN = re.compile(rb"Only in .+: .+")
_REMAKE = "make it again with git diff --no-color BASE..."


class Change(Struct):
    """What a diff does to one file. Line numbers are those of the new version."""

    path: str
    old_path: str | None
    """None for a new file."""
    deleted: bool = False
    link: bool = False
    """Whether it is a symbolic link or a submodule."""
    opaque: bool = False
    """Whether the diff leaves out the new lines, as for a binary file or a copy."""
    added: list[int] = []
    shown: dict[int, bytes] = {}
    """The text of the added lines and of their context."""
    removed: list[tuple[int, bytes]] = []
    """Each removed line, with the number of the line that it stood before."""

    def undo(self, content: bytes) -> bytes:
        """Turn the new version of the file into the old one."""
        added = set(self.added)
        kept = [item for item in enumerate(content.split(b"\n"), 1) if item[0] not in added]
        return b"\n".join(text for _, text in sorted(self.removed + kept, key=lambda item: item[0]))


def parse(patch: bytes, source: str) -> list[Change]:
    """Read a diff. `source` names it in errors."""
    if b"\n" not in patch and b"\r" in patch.strip():
        raise UsageError(f"{source}: its lines end in CR alone", _REMAKE)
    changes: dict[str, Change] = {}
    reader = _Reader(patch, source)
    for change in reader.changes():
        # git shows a file that became a link, or the reverse, as deleted and then added.
        if change.path in changes and not changes[change.path].deleted:
            raise UsageError(f"{source}: changes {change.path} twice, like a patch series", _REMAKE)
        if "\0" in change.path + (change.old_path or ""):
            raise UsageError(f"{source}: a file's name holds a NUL", _REMAKE)
        changes[change.path] = change
    if not changes and any(map(bytes.strip, reader.lines)):
        raise UsageError(f"{source}: not a unified diff", _REMAKE)
    return list(changes.values())


class _Reader:
    def __init__(self, patch: bytes, source: str) -> None:
        patch = patch.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        self.lines = patch.removesuffix(b"\n").split(b"\n")
        self.source = source
        self.position = 0
        self.from_git = b"\ndiff --git " in patch or patch.startswith(b"diff --git ")

    def peek(self, ahead: int = 0) -> bytes:
        index = self.position + ahead
        return self.lines[index] if index < len(self.lines) else b""

    def take(self, prefix: bytes) -> bytes:
        self.position += 1
        return self.lines[self.position - 1].removeprefix(prefix)

    def error(self, message: str, hint: str = _REMAKE) -> UsageError:
        line = min(self.position + 1, len(self.lines))
        return UsageError(f"{self.source}:{line}: {message}", hint)

    def at_names(self) -> bool:
        return self.peek().startswith(b"--- ") and self.peek(1).startswith(b"+++ ")

    def changes(self) -> Iterator[Change]:
        while self.position < len(self.lines):
            line = self.peek()
            if line.startswith(b"diff --git "):
                yield self.git_file()
            elif self.at_names():
                yield self.plain_file()
            elif b"\0" in line:
                raise self.error(
                    "not UTF-8 text", "PowerShell's > writes UTF-16; use git diff --output=FILE"
                )
            elif not self.from_git and _ONLY_IN.fullmatch(line):
                raise self.error("this file's lines are left out", "make the diff with diff -ruN")
            elif not self.from_git and (binary := _BINARY.fullmatch(line)):
                self.position += 1
                yield _plain_change(_unquote(binary[1]), _unquote(binary[2]), opaque=True)
            elif line.startswith((b"diff --cc ", b"diff --combined ")):
                raise self.error("a combined diff of a merge has no single base")
            elif line.startswith((b"@@ -", b"+++ ")):
                raise self.error("the lines that name the file are missing")
            else:
                self.position += 1

    def git_file(self) -> Change:
        names = self.take(b"diff --git ").rstrip()
        # Unless the file moved, the header names it twice, with or without prefixes.
        halves = re.findall(rb"\S+", names)
        old, new = (
            _unquote(b" ".join(half))
            for half in (halves[: len(halves) // 2], halves[len(halves) // 2 :])
        )
        prefixed = old != new
        path = new.split("/", 1)[-1] if prefixed else new
        change = Change(path, path)
        moved = complete = False
        while not self.at_names():
            line = self.peek().rstrip()
            if line.startswith((b"rename from ", b"copy from ")):
                change.old_path = _unquote(line.split(b" ", 2)[2])
            elif line.startswith((b"rename to ", b"copy to ")):
                change.path, moved = _unquote(line.split(b" ", 2)[2]), True
                change.opaque = line.startswith(b"copy")
            elif line.startswith((b"Binary files ", b"GIT binary patch")):
                change.opaque = True
            elif line.startswith(b"new file "):
                change.old_path = None
            elif line.startswith(b"deleted file "):
                change.deleted = True
            elif not line.startswith((b"index", b"old mode", b"new mode", b"simil", b"dissimil")):
                break
            complete |= bool(_NEEDS_NO_HUNK.match(line))
            change.link |= line.endswith((b" 120000", b" 160000"))
            self.position += 1
        if self.at_names():
            spelled = self.peek(1).removeprefix(b"+++ ").partition(b"\t")[0].rstrip()
            _, new = self.names()
            if not moved and new != os.devnull:
                if not names.endswith(spelled):
                    raise self.error(f"{new} is not the file that diff --git names")
                change.path = new.split("/", 1)[-1] if prefixed else new
            self.hunks(change)
        elif not complete:
            raise self.error(f"the lines of {change.path} are missing")
        return change

    def plain_file(self) -> Change:
        change = _plain_change(*self.names())
        self.hunks(change)
        return change

    def names(self) -> tuple[str, str]:
        return _unquote(self.take(b"--- ")), _unquote(self.take(b"+++ "))

    def hunks(self, change: Change) -> None:
        if not self.peek().startswith(b"@@"):
            raise self.error(f"the lines of {change.path} are missing")
        while self.peek().startswith(b"@@"):
            self.hunk(change)
            while self.position < len(self.lines) and self.peek()[:1] in (b"\\", b""):
                self.position += 1
            signature = self.peek().rstrip() == b"--"
            if self.peek().strip() and self.peek()[0] in b"+- " and not signature | self.at_names():
                raise self.error("the hunk has more lines than its header says")

    def hunk(self, change: Change) -> None:
        if not (header := _HUNK.match(self.peek())):
            raise self.error("not a hunk header, or one past line 9,999,999")
        old, number, new = (int(group or 1) for group in header.groups())
        number += not new
        if not number:
            raise self.error("the hunk starts at line 0")
        self.position += 1
        while old or new:
            line = self.lines[self.position] if self.position < len(self.lines) else b"end"
            # Editors strip the space from a blank line of context.
            mark = line[:1] or b" "
            if mark == b"+" and new:
                change.added.append(number)
            elif mark == b"-" and old:
                change.removed.append((number, line[1:]))
            elif mark != b"\\" and not (mark == b" " and old and new):
                raise self.error("the hunk does not have the lines that its header says")
            if mark in b"+ ":
                change.shown[number] = line[1:]
                number, new = number + 1, new - 1
            old -= mark in b"- "
            self.position += 1


def _plain_change(old: str, new: str, opaque: bool = False) -> Change:
    created, deleted = old == os.devnull, new == os.devnull
    path = old if deleted else new
    prefix, _, rest = path.partition("/")
    if created or deleted:
        prefixed = prefix in ("a", "b")
    else:
        prefixed = old != new and old.partition("/")[2] == rest
    path = os.path.normpath(rest if prefixed and rest else path)
    return Change(path, None if created else path, deleted, opaque=opaque)


def _unquote(name: bytes) -> str:
    """Read a file name, which is either in C quotes or runs to a tab."""
    if quoted := _QUOTED.match(name):
        return os.fsdecode(
            _ESCAPE.sub(lambda code: code[0].decode("unicode_escape").encode("latin-1"), quoted[1])
        )
    return os.fsdecode(name.partition(b"\t")[0].rstrip())
