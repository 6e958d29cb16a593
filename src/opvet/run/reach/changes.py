"""The files that have changed, and the kinds of file that no map can place."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path

from opvet import git
from opvet.cover.source.comments import recommented
from opvet.cover.source.file import Source, language
from opvet.errors import UsageError
from opvet.git import diff
from opvet.run.reach import surroundings

_BUILD_FILES = {
    "cmake": r"CMakeLists\.txt|.*\.cmake",
    "g?make": r"[Mm]akefile|.*\.(mk|am|ac)",
    "meson": r"meson\.build",
    "bazel": r"BUILD|.*\.(bzl|bazel)",
    "scons": r"SCons\w+",
    r"pip|setup\.py": r"setup\.py",
}
"""The names of each build system's files, by its command."""
_BUILD = re.compile(f"(^|/)({'|'.join(_BUILD_FILES.values())})$")
_SETTINGS = re.compile(
    r"(^|/)(pyproject\.toml|\.?opvet\.toml|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|Dockerfile"
    r"|CMake\w*Presets\.json|(requirements|constraints)[^/]*|sitecustomize\.py|\.gitattributes)$"
    r"|\.(lock|in|pth)$"
)
_PROSE = re.compile(
    r"\.(md|rst|adoc)$|(^|/)(LICEN[CS]E|COPYING|AUTHORS|NOTICE|CODEOWNERS|README|CHANGE(S|LOG))"
    r"(\.txt)?$|^docs?/.*\.(png|svg|jpe?g|gif)$",
    re.IGNORECASE,
)
# These commands hand a file to the tests as it is, so its readers are seen.
_PASSED_ON = re.compile(
    r"(?im)\b(?:(?:add_test|set_tests_properties|install)\s*\(|file\s*\(\s*COPY\b"
    r"|configure_file\s*\([^()]*COPYONLY)[^()]*\)|^\s*#.*"
)


def configures(path: str) -> bool:
    return bool(_BUILD.search(path) or _SETTINGS.search(path))


def is_prose(path: str) -> bool:
    return bool(_PROSE.search(path))


def is_code(path: str) -> bool:
    return language(path) != "other" or configures(path)


class Changes:
    """The working tree beside the merge base."""

    def __init__(
        self, root: Path, base: str, ignored: Collection[Path] = (), by_cmake: bool = False
    ) -> None:
        """`ignored` are opvet's own files. `by_cmake` is whether CMake built all of the tests."""
        self._by_cmake = by_cmake
        self.root, self.fork = root, git.merge_base(root, base)
        self._ignored = {os.path.relpath(path.resolve(), root) for path in ignored}
        self.untracked = set(git.new_files(root)) - self._ignored
        self.since_fork = self.since(self.fork)
        self.variables = surroundings.variables()
        self.readers = cache(partial(surroundings.readers, root))

    def since(self, commit: str) -> set[str]:
        return set(git.changed_paths(self.root, commit)) - self._ignored

    def content(self, path: str, commit: str | None = None) -> bytes | None:
        if commit:
            return git.read_file(self.root, commit, path)
        with suppress(OSError):
            return (self.root / path).read_bytes()
        return None

    def added_code(self, path: str) -> list[int]:
        """List the lines for which `opvet cover` may ask, though they mean what they did."""
        if not (change := self._patch.get(path)) or not (source := Source.read(self.root / path)):
            return []
        comments = (b"#",) if language(path) == "python" else (b"//", b"/*", b"* ", b"*/")
        lines = set(change.added) - recommented(change, source)
        texts = ((line, source.line(line).strip()) for line in sorted(lines))
        return [line for line, text in texts if text.strip(b"*") and not text.startswith(comments)]

    def feeds_the_build(self, path: str) -> bool:
        """Tell whether a file may shape what is built, as a generator or its input does."""
        return os.path.basename(path) in self._named_by_the_build or path in self._generators

    @cached_property
    def _patch(self) -> dict[str, diff.Change]:
        changes = diff.parse(git.diff_since(self.root, self.fork), "git diff")
        return {change.path: change for change in changes}

    @cached_property
    def _tracked(self) -> list[str]:
        return git.tracked_files(self.root)

    @cached_property
    def _named_by_the_build(self) -> set[str]:
        scripts = {p: _PASSED_ON.sub("", self._text(p)) for p in self._tracked if _BUILD.search(p)}
        cmake = " ".join(text for p, text in scripts.items() if p.endswith((".txt", ".cmake")))
        # A project may keep files for build systems that did not make these tests.
        any_may = not self._by_cmake or "externalproject_add" in cmake.lower()
        used = [
            names
            for command, names in _BUILD_FILES.items()
            if any_may or re.search(rf"(?i)(?<![a-z])({command})(?![a-z])", f"cmake {cmake}")
        ]
        texts = [
            text
            for path, text in scripts.items()
            if re.fullmatch("|".join(used), os.path.basename(path))
        ]
        with suppress(UsageError):  # git grep fails when nothing matches.
            pattern = r'^\s*#\s*(include|embed)\s*"|\.incbin|INCBIN'
            texts.append(os.fsdecode(git.run(self.root, "grep", "-hIE", "--no-color", pattern)))
        return set(re.findall(r"[\w.+-]+", " ".join(texts)))

    @cached_property
    def _generators(self) -> set[str]:
        """Find what the build's scripts import or name, among the files beside or below them."""
        scripts = [p for p in self._tracked if p.endswith((".py", ".sh")) and not configures(p)]
        found = [p for p in scripts if os.path.basename(p) in self._named_by_the_build]
        found = [p for p in found if not os.path.basename(p).startswith(("test", "__init__"))]
        for script in found:
            if script.endswith((".py", ".sh")):
                text = self._text(script)
                words = set(re.findall(r"[\w.+-]+", text))
                imports = " ".join(re.findall(r"(?m)^\s*(?:from|import)\s.*", text))
                words |= {f"{word}.py" for word in re.findall(r"\w+", imports)}
                named = (p for p in self._tracked if os.path.basename(p) in words)
                found += [path for path in named if path not in found]
        return set(found)

    def _text(self, path: str) -> str:
        return os.fsdecode(self.content(path) or b"")
