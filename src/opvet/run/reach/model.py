"""What the recorder is told, and what it finds."""

from typing import NamedTuple

Item = tuple[int, str]
"""The first line of a function or one of `guest.marks`, and a path from the repository's root."""


class Project(NamedTuple):
    root: str
    commit: str
    builds: tuple[str, ...]
    """Folders that hold the tests' programs, and perhaps copies of their data."""


class Reach(NamedTuple):
    """What one process reached."""

    shared: set[Item]
    """For a file, outside its cases: this counts for all of them."""
    cases: dict[str, set[Item]]
    """By name within the file."""
    notes: tuple[str, ...] = ()
    idle: frozenset[Item] = frozenset()
    """The C++ functions that were linked in and have not been reported before, run or not."""
