"""Matching the paths in coverage data to the files of the repository."""

import filecmp
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from opvet import git
from opvet.errors import UsageError

SYSTEM_FOLDERS = ("/usr/include/", "/usr/lib/", "/usr/lib64/", "/usr/local/include/")

MAP_HINT = "say which folder of the data is which with --map FROM=TO"

_TOOLCHAIN = re.compile(r"/include/c\+\+/(\d|v1)|/lib/gcc/|/sysroot/usr/include/")
_DRIVE = re.compile(r"[A-Za-z]:[/\\]")
# Where pip and setuptools put copies of a project's Python files.
_INSTALLED = re.compile(r"(?:.*/)?(?:(\w+-packages)|build(?:/lib[^/]*)?)/(.+\.py)")


def is_absolute(path: str) -> bool:
    return path.startswith(("/", "\\")) or bool(_DRIVE.match(path))


def is_system(path: str) -> bool:
    """Whether an absolute path is a header of the system or of a compiler installed elsewhere."""
    known = path.startswith(SYSTEM_FOLDERS) or (path[:1] == "/" and _TOOLCHAIN.search(path))
    return bool(known) and not path.endswith(".py")


def file_name(path: str) -> str:
    return path.rpartition("/")[2].rpartition("\\")[2]


def normalise(path: str) -> str:
    path = posixpath.normpath(path.replace("\\", "/"))
    return path[1:] if path.startswith("//") else path


class Match(NamedTuple):
    name: str
    """The file's path in the repository."""
    prefix: str | None = None
    """What precedes the name in the data's path, if only a suffix of that path matched."""


class Repository:
    """The project's files, and which of them a path in coverage data may mean."""

    def __init__(self, root: Path | None, changed: Iterable[str], *, search: bool) -> None:
        """Without `search`, a current folder that git does not know is not taken for a project."""
        top = None if root else git.find_top_level(Path.cwd())
        self.root = (root or top or Path.cwd()).resolve()
        self._listed = bool(root or top or search)
        self._given = root is not None
        self._changed = frozenset(changed)
        spellings = dict.fromkeys([self.root, *([root.absolute()] if root else [])])
        self._roots = tuple(normalise(str(path)).rstrip("/") + "/" for path in spellings)
        self._maps: list[tuple[str, str]] = []
        self._matches_of = cache(self._match)

    def map_folders(self, maps: Mapping[str, str]) -> None:
        """Say which folders of the data are which folders of the repository."""
        pairs = ((normalise(old).rstrip("/") + "/", new or ".") for old, new in maps.items())
        self._maps = sorted(pairs, key=lambda pair: -len(pair[0]))

    @cached_property
    def files(self) -> frozenset[str]:
        """The paths from the root of what git tracks there or, failing that, of all files."""
        if not self._listed or not self.root.is_dir():
            return frozenset()
        if git.find_top_level(self.root) and (tracked := git.tracked_files(self.root)):
            return frozenset(tracked)
        found = []
        for folder, folders, names in os.walk(self.root):
            folders[:] = [name for name in folders if not name.startswith(".")]
            start = f"{folder}/"[len(self._roots[0]) :]
            found += [start + name for name in names]
        return frozenset(found)

    def has(self, name: str) -> bool:
        return name in self._changed or name in self.files

    @cached_property
    def _by_file_name(self) -> dict[str, set[str]]:
        # Under a root that the user named, a file that is not there is no evidence.
        changed = (name for name in self._changed if not self._given or self.holds(name))
        index: dict[str, set[str]] = {}
        for name in self.files.union(changed):
            index.setdefault(name.rpartition("/")[2], set()).add(name)
        return index

    def holds(self, name: str) -> bool:
        return os.path.isfile(os.path.join(self.root, name))

    def mapped(self, path: str) -> str:
        """Normalise a path and apply the user's maps."""
        path = normalise(path)
        for old, new in self._maps:
            if path.startswith(old) or (old == "./" and not is_absolute(path)):
                return normalise(os.path.join(self.root, new, path.removeprefix(old)))
        return path

    def local(self, path: str) -> str:
        """Spell a normalised path from the root, if it lies under it."""
        for root in self._roots:
            if path.startswith(root):
                return path[len(root) :]
        return path

    def matches(self, paths: Sequence[str]) -> list[Match]:
        """List the files that an entry with these paths could be."""
        found = [match for path in paths for match in self._matches_of(path)]
        sure = [match for match in found if match.prefix is None]
        return list({match.name: match for match in sure or found}.values())

    def _match(self, spelling: str) -> list[Match]:
        mapped = self.mapped(spelling)
        path = self.local(mapped)
        if self.has(path):
            return [Match(path)]
        namesakes = self._by_file_name.get(file_name(path))
        if not namesakes or is_system(path):
            return []
        found = self._by_ending(mapped, path, namesakes)
        if not self.holds(path):
            return found
        # The data's file is on this machine, so its content settles the matter.
        place = self.root / path
        real = self.local(str(place.resolve()))
        if self.has(real):
            return [Match(real)]
        return [
            Match(match.name)
            for match in found or self._longest_ending(path, namesakes)
            if self.holds(match.name) and filecmp.cmp(place, self.root / match.name, shallow=False)
        ]

    def _by_ending(self, mapped: str, path: str, namesakes: set[str]) -> list[Match]:
        def ending_in(tail: str) -> list[Match]:
            end = "/" + tail
            return sorted(Match(name) for name in namesakes if name.endswith(end) or name == tail)

        installed = _INSTALLED.fullmatch(path)
        if installed and ((found := ending_in(installed[2])) or installed[1]):
            return found
        if not is_absolute(path):
            if is_absolute(mapped):
                return []
            # A relative path may start in any folder of the repository, or in the build.
            path = re.sub(r"^(\.\./)+", "", path)
            found = [Match(path)] if path in namesakes else ending_in(path)
            if found or (self.root / path.partition("/")[0]).is_dir():
                return found
        return self._longest_ending(path, namesakes)

    def _longest_ending(self, path: str, namesakes: set[str]) -> list[Match]:
        name = path
        while name := name.partition("/")[2]:
            if name in namesakes:
                return [Match(name, path[: -len(name)])]
        return []


class Resolver:
    """Names the entries of one input, whose other entries show where its root was."""

    def __init__(self, repository: Repository, label: str, paths: Sequence[Sequence[str]]) -> None:
        self._repository, self._label, self._paths = repository, label, paths

    @cached_property
    def _prefixes(self) -> dict[str, set[str | None]]:
        prefixes: dict[str, set[str | None]] = {}
        for paths in self._paths:
            if len(found := self._repository.matches(paths)) == 1:
                prefixes.setdefault(found[0].name, set()).add(found[0].prefix)
        return prefixes

    @cached_property
    def _roots(self) -> set[str | None]:
        """The prefixes under which the input has most of the repository's files."""
        votes = Counter(prefix for found in self._prefixes.values() for prefix in found)
        most = max(votes.values())
        leaders = {prefix for prefix, count in votes.items() if count == most}
        return {None} if None in leaders else leaders

    def accept(self, paths: Sequence[str], found: list[Match], notes: list[str]) -> str | None:
        """Return the file that an entry stands for, if its matches leave no doubt."""
        if len(found) > 1:
            raise UsageError(
                f"{self._label}: ambiguous path: {paths[0]} could be"
                f" {found[0].name} or {found[1].name}",
                MAP_HINT,
            )
        name, prefix = found[0]
        if prefix is None:
            return name
        rivals = self._prefixes[name]
        if None not in rivals:
            # A folder inside the root, such as third_party/x, holds another project.
            outer = sorted(
                one
                for one in rivals
                if one and not any(root and one.startswith(root) for root in self._roots - {one})
            )
            if len(outer) > 1:
                raise UsageError(
                    f"{self._label}: ambiguous paths: {name} could be"
                    f" {outer[0]}{name} or {outer[1]}{name}",
                    MAP_HINT,
                )
            if prefix in outer and prefix in self._roots:
                return name
        notes.append(f"{self._label}: did not take {prefix}{name} for {name}; if it is, use --map")
        return None
