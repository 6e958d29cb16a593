"""Which of a process's tests are those that the file's earlier processes named."""

from __future__ import annotations

import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any


def family(name: str) -> str:
    """Name what a test has in common with its other cases."""
    function, bracket, _ = name.partition("[")
    return function + bracket if bracket else re.sub(r"#?\d+", "", name)


_ALIKE: list[Callable[[str, str], Any]] = [
    lambda name, stamp: (name, stamp),
    lambda name, stamp: stamp and (family(name), stamp),
    lambda name, stamp: (name, stamp.partition(".")[0]),
    lambda name, stamp: stamp and (family(name), stamp.partition(".")[0]),
]
"""What makes two tests one, surest first."""


class Matching:
    def __init__(self, stamps: dict[str, str], orders: dict[str, Any]) -> None:
        """`stamps` has this process's tests, by their names here."""
        known: dict[str, str] = orders["known"]
        self._wanted, self._ran = set(orders["cases"] or ()), set(orders["ran"])
        self.names: dict[str, str] = {}
        """For each name here, the name in the run. A test that can have none is left out."""
        self._spare, self._absent = dict(stamps), dict(known)
        for key in _ALIKE:
            theirs = _groups(self._absent, lambda name, key=key: key(name, known[name]))  # type: ignore[misc]
            ours = _groups(self._spare, lambda name, key=key: key(name, stamps[name]))  # type: ignore[misc]
            for alike, own in ours.items():
                if alike and len(own) == len(theirs.get(alike, ())) == 1:
                    self._pair(own[0], theirs[alike][0])
        self._match_the_rest()
        # A pass on other values would not make up for a failure.
        failed = set(orders["failed"])
        changed = {name for own, name in self.names.items() if known.get(name) != stamps[own]}
        self.to_run = self._wanted.intersection(self.names.values()) - (failed & changed)
        self.lost = sorted(self._wanted - self.to_run)
        self.redrawn = sorted(self.to_run & changed & self._ran)

    def _pair(self, own: str, name: str) -> None:
        self.names[own] = name
        del self._spare[own], self._absent[name]

    def _match_the_rest(self) -> None:
        """Deal with the tests whose parameters, or whose very names, differ in each process."""
        shared = set(map(family, self._spare)) & set(map(family, self._absent))
        begun = set(map(family, self._ran))

        def group(name: str) -> str:
            return family(name) if family(name) in shared else ""

        theirs = _groups(self._absent, group)
        for key, spare in _groups(self._spare, group).items():
            absent = theirs.get(key, [])
            untouched = begun.isdisjoint(map(family, absent))
            if not absent or (not key and self._wanted.isdisjoint(absent)):
                self._add(spare)
            elif untouched and self._wanted.issuperset(absent) and len(spare) >= len(absent):
                # None has run, and all are to run here. So this process's tests are the ones.
                self._wanted.difference_update(absent)
                self._absent = {n: s for n, s in self._absent.items() if group(n) != key}
                self._wanted.update(self._add(spare))
            else:
                for name in spare:
                    if name in self._absent and (untouched or name in self._ran):
                        self._pair(name, name)

    def _add(self, spare: list[str]) -> list[str]:
        """Let tests keep their own names, but for those that now mean another."""
        taken = {*self.names.values(), *self._absent}
        for own in spare:
            name, number = own, 1
            while name in taken:
                number += 1
                name = f"{own}#{number}"
            self.names[own] = name
            taken.add(name)
        return [self.names[own] for own in spare]


def _groups(names: Iterable[str], key: Callable[[str], Any]) -> dict[Any, list[str]]:
    groups: dict[Any, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return groups
