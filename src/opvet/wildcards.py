"""Patterns in which * stands for any text, matched with no backtracking."""

from collections import defaultdict
from collections.abc import Iterable


class Wildcards:
    """Many patterns, indexed by their ends, so that a name meets only those that could match."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._by_ends: dict[tuple[str, str], list[tuple[int, list[str]]]] = defaultdict(list)
        for index, pattern in enumerate(patterns):
            if "*" in pattern:
                head, *middle, tail = pattern.split("*")
                self._by_ends[head, tail].append((index, middle))
            else:
                self._exact[pattern].append(index)
        self._lengths = {(len(head), len(tail)) for head, tail in self._by_ends}

    def matching(self, name: str) -> list[int]:
        """Return the positions of the patterns that match the whole name, in order."""
        found = list(self._exact.get(name, ()))
        for start, behind in self._lengths:
            if start <= (end := len(name) - behind):
                for index, middle in self._by_ends.get((name[:start], name[end:]), ()):
                    if _holds_in_order(name, middle, start, end):
                        found.append(index)
        return sorted(found)


def _holds_in_order(name: str, parts: list[str], start: int, end: int) -> bool:
    # The earliest place for each part leaves the most room for the rest.
    for part in parts:
        if (start := name.find(part, start, end)) < 0:
            return False
        start += len(part)
    return True
