"""Reading a tracer's log into what each case reached."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from opvet.run.guest import marks
from opvet.run.reach.model import Item, Reach
from opvet.run.reach.sources import Sources


class TracerLog:
    def __init__(self, path: str) -> None:
        self.traced = False
        self._cases: dict[str, set[Item]] = defaultdict(set)
        """Absolute paths, and marks yet to be resolved. The file itself has an empty name."""
        self._processes: dict[str, set[Item]] = defaultdict(set)
        self._children: dict[str, set[str]] = defaultdict(set)
        self._read(path)

    def _read(self, path: str) -> None:
        main = case = ""
        lasting: set[Item] = set()
        is_lasting = False
        for pid, number, text in _lines(path):
            main = main or pid
            if number == marks.STARTED:
                self.traced = True
                self._cases[""] |= {(n, t) for _, n, t in _lines(text) if n != marks.STARTED}
            elif number == marks.CASE:
                main, case, is_lasting = pid, text, False
                self._cases[case] |= lasting if case else set()
            elif number == marks.LASTING:
                is_lasting = True
            elif pid == main:
                (lasting if is_lasting else self._cases[case]).add((number, text))
            else:
                self._processes[pid].add((number, text))
                self._cases[case].add((number, text))
                self._children[case].add(pid)

    def reach(self, sources: Sources, counted: bool) -> Reach:
        """`counted` is whether the process left gcov's counters."""
        cases = {name: self._with_children(name) for name in list(self._cases)}
        cases.setdefault("", self._with_children(""))
        every = set[Item]().union(*cases.values())
        own = [p for n, p in every if n == marks.LIBRARY and sources.may_have_built(p)]
        found = {name: set(_placed(items, sources, counted)) for name, items in cases.items()}
        shared = found.pop("")
        # Python's forks end with _exit, and so write no counters.
        forked = (marks.FORKED, "") in every
        if own and (forked or not counted or not all(map(sources.counts, own))):
            shared.add((marks.NATIVE, ""))
        return Reach(shared, {name: items - shared for name, items in found.items()})

    def _with_children(self, case: str) -> set[Item]:
        items = self._cases[case]
        pids = {text for number, text in items if number == marks.ALIVE}
        for name in (text for number, text in items if number == marks.CHILDREN):
            pids |= self._children[name]
        return items.union(*(self._processes[pid] for pid in pids))


def _placed(items: Iterable[Item], sources: Sources, counted: bool) -> Iterator[Item]:
    for number, path in items:
        if number == marks.PROGRAM:
            if not (counted and sources.counts(shutil.which(path) or path)):
                yield marks.NATIVE, ""
        elif number >= marks.READ:
            yield from ((number, name) for name in sources.behind(path))
        elif number > marks.LIBRARY:
            yield number, ""


def _lines(path: str) -> Iterator[tuple[str, int, str]]:
    content = b""
    with suppress(OSError):
        content = Path(path).read_bytes() if path else b""
    for line in os.fsdecode(content).split("\0")[:-1]:
        pid, number, text = line.split("\t", 2)
        yield pid, int(number), text
