"""Telling by file times, as make does, that a source was edited after its data was written."""

import os
from functools import cache, cached_property

from opvet import git
from opvet.cover.paths import Repository, is_absolute, normalise


class Edits:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._source = cache(self._find_source)
        self._newer_than = cache(self._changed_since)

    def outdate(self, spelling: str, data_file: str, built: bool = False) -> bool:
        """Whether a source, given by its path in a data file, was edited here after that file.

        `built` is whether a compiler or its program wrote the file.
        """
        name, edited, is_own_path = self._source(spelling)
        if not edited or not os.path.isfile(data_file):
            return False
        # Unpacking an archive restores old modification times, but not this one.
        arrived = os.stat(data_file).st_ctime_ns
        if arrived >= edited or arrived < self._checked_out:
            return False
        if is_own_path and (is_absolute(spelling) if built else self._lies_here(data_file)):
            return True
        # Data from elsewhere may be fetched before its commit is checked out. But it cannot be
        # of a text that was written, or committed, after it arrived.
        return bool(self._checked_out) and name in self._newer_than(arrived // 10**9)

    def _lies_here(self, data_file: str) -> bool:
        """Whether a file of counts lies in the checkout, as one that was measured there does."""
        inside = os.path.realpath(data_file).startswith(os.path.join(self._repository.root, ""))
        return inside and bool(self._checked_out)

    def _find_source(self, spelling: str) -> tuple[str, int, bool]:
        """Give a source's name, the time of its last edit, and whether this is its path here."""
        repository = self._repository
        found = repository.matches([spelling])
        if len(found) != 1 or not repository.holds(name := found[0].name):
            return "", 0, False
        path = os.path.realpath(repository.root / normalise(spelling))
        unmapped = repository.mapped(spelling) == normalise(spelling)
        status = os.stat(repository.root / name)
        # No rebuild would catch up with a time in the future.
        edited = min(status.st_mtime_ns, status.st_ctime_ns)
        return name, edited, unmapped and repository.local(path) == name

    def _changed_since(self, seconds: int) -> set[str]:
        """Name the files that differ from the last commit that had been made by then."""
        root = self._repository.root
        last = git.run(root, "rev-list", "-1", f"--min-age={seconds}", "--ignore-missing", "HEAD")
        if not last:  # A shallow clone may lack it.
            return set()
        top = git.top_level(root)
        paths = (*git.changed_paths(top, last.decode().strip()), *git.new_files(top))
        return {self._repository.local(f"{top}/{path}") for path in paths}

    @cached_property
    def _checked_out(self) -> int:
        """A time at which this checkout existed. Older data is of another, even at this path."""
        if not (top := git.find_top_level(self._repository.root)):
            return 0
        place = top / ".git"
        return min(each.lstat().st_mtime_ns for each in (place, *place.glob("*")))
