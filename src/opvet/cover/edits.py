"""Telling by file times, as make does, that a source was edited after its data was written.

Times mean something only in the tree that was built, so data from elsewhere is never dated.
"""

import os
from functools import cache, cached_property

from opvet import git
from opvet.cover.paths import Repository, normalise


class Edits:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._edited = cache(self._edit_time)

    def outdate(self, spelling: str, data_file: str) -> bool:
        """Whether a source, given by its path in a data file, was edited here after that file."""
        edited = self._edited(spelling)
        # Unpacking an archive restores old modification times, but not this one.
        return bool(edited) and self._checked_out <= os.stat(data_file).st_ctime_ns < edited

    def are_visible_in(self, data_file: str) -> bool:
        """Whether a file of counts lies in the checkout, as one that was measured there does."""
        inside = os.path.realpath(data_file).startswith(os.path.join(self._repository.root, ""))
        return inside and bool(self._checked_out) and os.path.isfile(data_file)

    def _edit_time(self, spelling: str) -> int:
        repository = self._repository
        name = repository.local(os.path.realpath(repository.root / normalise(spelling)))
        ours = repository.has(name) and repository.holds(name)
        if not ours or repository.mapped(spelling) != normalise(spelling):
            return 0
        status = os.stat(repository.root / name)
        # No rebuild would catch up with a time in the future.
        return min(status.st_mtime_ns, status.st_ctime_ns)

    @cached_property
    def _checked_out(self) -> int:
        """A time at which this checkout existed. Older data is of another, even at this path."""
        if not (top := git.find_top_level(self._repository.root)):
            return 0
        place = top / ".git"
        return min(each.lstat().st_mtime_ns for each in (place, *place.glob("*")))
