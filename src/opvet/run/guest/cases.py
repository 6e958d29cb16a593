"""Run the tests of one Python file, and tell opvet of each as it starts and ends.

Orders and events share a file of JSON lines, which outlasts a crash. Output goes straight to the
log, where a marked line opens each test's part.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from time import CLOCK_MONOTONIC
from time import clock_gettime as _clock  # Tests replace time.monotonic.

from .board import OWNER, Board
from .matching import Matching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    Found = tuple[str, list[str], dict[str, Any], str]
    """A test's name, labels, wants and stamp."""

MARK = "=== opvet test: "
_COROUTINE, _GENERATOR = 0x80, 0x20 | 0x200
"""Flags of code objects. inspect has them too, but is slow to import."""


class Recorder:
    def __init__(self, path: str) -> None:
        with open(path, "r+b") as stream:
            self.orders: dict[str, Any] = json.loads(stream.readline())
            stream.truncate(stream.tell())  # A warm start may have been given up.
        self._path, self._pid = path, os.getpid()
        self._log = os.dup(1)
        self._board = Board(self.orders["board"] or "")
        # An outer opvet's tracer, if a test runs opvet, has cases of its own.
        module = sys.modules.get("_opvet_reach.tracer") if self.orders["traced"] else None
        self.tracer: Any = getattr(module, "current", None)
        """Set while a map is being written."""
        self._stamps: dict[str, str] = {}
        self._units: dict[str, list[str]] = {}
        if sys.path[0] != self.orders["first"]:
            sys.path.insert(0, self.orders["first"])
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(line_buffering=True)  # Keep what is printed before a crash.

    def select(self, tests: Sequence[Found]) -> list[str | None]:
        """Return for each test the name under which to run it here, if it is to run."""
        own_names = unique(test[0] for test in tests)
        stamps = {own: test[3] for own, test in zip(own_names, tests)}  # noqa: B905
        if self.orders["helps"]:
            self._stamps = stamps
            self.send("plan", "", {}, [], [])
            return list(own_names)
        matching, first = Matching(stamps, self.orders), self.orders["cases"] is None
        chosen: list[str | None] = []
        for own, (_, labels, wants, stamp) in zip(own_names, tests):  # noqa: B905
            name = matching.names.get(own)
            runs = name in matching.to_run or (first and not wants)
            chosen.append(name if runs else None)
            if name and not runs:
                self.send("found", name, labels, wants, stamp)
        planned = {name: stamps[own] for own, name in zip(own_names, chosen) if name}  # noqa: B905
        self.send("plan", "", planned, matching.lost, matching.redrawn)
        return chosen

    def helpers_order(self, bonds: list[set[object]]) -> list[str]:
        """Return the cases that a helper may claim, in the order in which to try them."""
        from .bonds import units

        known, wanted = self.orders["known"], set(self.orders["cases"])
        names, seconds = list(self._stamps), self.orders["seconds"]
        found = [[names[index] for index in unit] for unit in units(bonds)]
        # The longest go first, so that none is left for the end.
        for unit in sorted(found, key=lambda unit: -sum(seconds.get(name, 0) for name in unit)):
            # Otherwise the owner has other tests, and may have them under other names.
            if all(known.get(name) == self._stamps[name] for name in unit):
                due = [name for name in unit if name in wanted]
                self._units.update(dict.fromkeys(due, due))
        return list(self._units)

    def claim(self, name: str) -> bool:
        """Tell whether a case falls to this process, which must then run it."""
        if not self.orders["helps"]:
            return self._board.claim(OWNER, [name])
        unit = self._units[name]
        if name == unit[0] and self._board.claim(self._path, unit):
            self.send("claimed", "", {case: self._stamps[case] for case in unit})
        return self._board.holders.get(name) == self._path

    def start(self, name: str) -> None:
        self._mark(name)
        self.send("start", name, _clock(CLOCK_MONOTONIC) - self.orders["launched"])
        if self.tracer:
            self.tracer.start_case(name)

    def end(self, name: str, status: str, seconds: float, message: str) -> None:
        """Give a test's verdict or, with no name, the whole file's."""
        if self.tracer:
            self.tracer.start_case("")
        if len(message) > 16000:
            message = f"{message[:4000]}\n...\n{message[-12000:]}"
        self.send("end", name, status, seconds, clean(message, "\n"))

    def finish(self) -> None:
        self._mark("")
        self.send("done", "")

    def send(self, *event: Any) -> None:
        if os.getpid() == self._pid:  # Not a test's own fork, running on.
            # Opened each time, since tests close descriptors that are not theirs.
            fd = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            os.write(fd, json.dumps(event, default=repr).encode() + b"\n")
            os.close(fd)

    def _mark(self, name: str) -> None:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
            os.write(self._log, f"\n{MARK}{name}\n".encode())
        except (OSError, ValueError):
            pass


def clean(text: str, newline: str = "\\n") -> str:
    """Make text safe to store as UTF-8 and, by default, on one line."""
    return text.encode(errors="backslashreplace").decode().replace("\n", newline)


def unique(names: Iterable[str]) -> list[str]:
    seen: dict[str, int] = {}
    numbered = []
    for name in map(clean, names):
        seen[name] = seen.get(name, 0) + 1
        numbered.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return numbered


def hollow_pass(kind: Any, name: str) -> str | None:
    """Tell why a method of a unittest class passed, if its body was never run."""
    case = getattr(sys.modules.get("unittest"), "TestCase", None)
    if not (case and isinstance(kind, type) and issubclass(kind, case)):
        return None
    flags = getattr(getattr(getattr(kind, name, None), "__code__", None), "co_flags", 0)
    # A class that calls its methods in a way of its own may well finish them.
    steps = ("__call__", "run", "_callTestMethod")
    if any(getattr(kind, step, None) is not getattr(case, step, None) for step in steps):
        return None
    if flags & _COROUTINE:
        return "its body never ran: an async test needs unittest.IsolatedAsyncioTestCase"
    return "its body never ran, since it holds a yield" if flags & _GENERATOR else None


def main(runner: str, events: str) -> None:
    recorder = Recorder(events)
    code = importlib.import_module(f"{__package__}.with_{runner}").run(recorder)
    recorder.finish()
    sys.exit(code)
