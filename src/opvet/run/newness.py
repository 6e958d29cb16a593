"""Which tests are new since a base: a list of the base's tests, or a git revision."""

import ast
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from opvet import files, git
from opvet.errors import UsageError
from opvet.git import diff
from opvet.report import json
from opvet.report.text import inert, printable
from opvet.run.model import Test
from opvet.run.suites import ctest_listing

IsNew = Callable[[Test, str], bool]
"""Takes a test and its id, or a file and the id of one of its cases."""

_Names = set[tuple[str, ...]]
_DECLARING = ("CMakeLists.txt", ".cmake", ".sh")


def since(base: str, build_config: str | None) -> IsNew:
    path = Path(base)
    if (path / "CTestTestfile.cmake").is_file():
        known = {entry.name for entry in ctest_listing.entries(path, build_config)}
    elif not path.is_file():
        return _Revision(base).is_new
    elif (text := files.read_text(path)).lstrip().startswith("{"):
        known = {result.id for result in json.read(path).results}
    else:
        listed = {line.strip() for line in text.split("\n")}
        return lambda test, name: listed.isdisjoint(_spellings(_own_name(test, name)))
    return lambda test, name: _own_name(test, name) not in known


def _own_name(test: Test, name: str) -> str:
    return (name if test.has_cases else test.name).strip()


def _spellings(name: str) -> tuple[str, str]:
    """Give a name as it is, and as --list prints it."""
    return name, inert(printable(name))


class _Revision:
    """Tells from the sources, since the base's tests cannot be listed without building it."""

    def __init__(self, revision: str) -> None:
        self._root = git.top_level(Path())
        self._base = git.merge_base(self._root, revision)
        changes = diff.parse(git.diff_since(self._root, self._base), f"the diff since {revision}")
        self._old_paths = {change.path: change.old_path for change in changes if not change.deleted}
        self._added = {c.path: b"\n".join(c.shown[n] for n in c.added) for c in changes}
        self._removed = b"\n".join(text for change in changes for _, text in change.removed)
        self._old_paths |= dict.fromkeys(git.new_files(self._root))
        self._definitions: dict[str, tuple[_Names, _Names]] = {}

    def is_new(self, test: Test, name: str) -> bool:
        if test.has_cases:
            return self._is_new_python(test.id, name[len(test.id) + 2 :])
        # GoogleTest's names are Prefix/Suite/Type.Case/Value.
        if "." in test.name:
            suites, _, case = test.name.partition(".")
            pairs = {(suite, case.partition("/")[0]) for suite in suites.split("/")}
            if pairs & self._new_gtest_cases:
                return True
        return test.name in self._new_words

    def _is_new_python(self, file: str, case: str) -> bool:
        path = os.path.relpath(os.path.realpath(file), self._root)
        if path not in self._old_paths:
            return False
        if (old_path := self._old_paths[path]) is None:
            return True
        if path not in self._definitions:
            old = _definitions(git.read_file(self._root, self._base, old_path) or b"")
            self._definitions[path] = old, _definitions(Path(file).read_bytes())
        old, now = self._definitions[path]
        parts = tuple(case.partition("[")[0].split("::"))
        if parts in now:
            return parts not in old
        # An inherited test is new with its class, or with the method in a base class.
        return parts[:1] in now - old or parts[-1] in {n[-1] for n in now} - {n[-1] for n in old}

    def _added_text(self, suffixes: tuple[str, ...]) -> str:
        texts = []
        for path in self._old_paths:
            if path.endswith(suffixes):
                with suppress(OSError):
                    texts.append(self._added.get(path) or b"")
                    texts += [] if path in self._added else [(self._root / path).read_bytes()]
        return b"\n".join(texts).decode(errors="replace")

    @cached_property
    def _new_gtest_cases(self) -> set[tuple[str, str]]:
        macro = re.compile(r"TEST\w*\s*\(\s*(\w+)\s*,\s*(\w+)")
        added = self._added_text((".cc", ".cpp", ".cxx", ".cu", ".hip", ".h", ".hpp"))
        return set(macro.findall(added)) - set(
            macro.findall(self._removed.decode(errors="replace"))
        )

    @cached_property
    def _new_words(self) -> set[str]:
        """Find the names that only new files and new lines of build scripts hold."""
        listing = git.run(self._root, "ls-tree", "-rz", "--name-only", self._base)
        old_paths = os.fsdecode(listing).split("\0")
        old = {Path(path).stem for path in old_paths}
        with suppress(UsageError):  # git grep fails when there is no such file.
            scripts = [f"*{suffix}" for suffix in _DECLARING]
            text = git.run(
                self._root, "grep", "-hI", "--no-color", "-e", ".", self._base, "--", *scripts
            )
            old |= _names(text.decode(errors="replace"))
        stems = {Path(path).stem for path, old_path in self._old_paths.items() if old_path is None}
        return (stems | _names(self._added_text(_DECLARING))) - old


def _names(script: str) -> set[str]:
    """List what could name a test: a word, a quoted text, or a line of a command list."""
    patterns = (r"[\w.:/+-]+", r"\w+", r'"([^"\n]*)"', r"^\s*(?:#\s*name:\s*)?(.*?)\s*$")
    return {name for pattern in patterns for name in re.findall(pattern, script, re.MULTILINE)}


def _definitions(source: bytes) -> _Names:
    """Name a file's functions and classes, and the methods of each class."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    found: _Names = set()
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.parse(source).body:
            if isinstance(node, kinds):
                found.add((node.name,))
                found |= {(node.name, part.name) for part in node.body if isinstance(part, kinds)}
    return found
