"""What `guest.cases` has recorded of a Python file's process."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from opvet.processes.logs import Log, Span
from opvet.results import Status
from opvet.run.guest.cases import MARK
from opvet.run.model import Attempt, FoundCase, Verdict

_MARK = re.compile(rb"\n" + re.escape(MARK.encode()) + rb"(.*)\n")
_REDRAWN = "cannot be repeated with the same parameters, so repeated with newly drawn ones"


class Events:
    def __init__(self, file: str, attempt: Attempt, log: Log) -> None:
        self.verdicts: list[Verdict] = []
        self.found: list[FoundCase] = []
        self.planned: dict[str, str] | None = None
        self.lost: list[str] = []
        self.needs_pytest = False
        redrawn: set[str] = set()
        self.running: str | None = None
        self.offset = 0.0
        """When the latest case started."""
        self.done = False
        marks = {
            offset + match.start(): (offset + match.end(), match[1].decode(errors="replace"))
            for offset, text, _ in log.windows()
            for match in _MARK.finditer(text)
        }
        first, *ends = [*marks, log.size]
        self.before: Span = (0, first)
        self.spans = {
            f"{file}::{name}": (start, end)
            for (start, name), end in zip(marks.values(), ends, strict=True)
        }
        """Each case's part of the log. The part after the last has an empty name."""
        lines: list[bytes] = []
        with suppress(OSError):  # A test may have removed it, and then nothing is known.
            # The first line is the orders. The last may have been cut short by a crash.
            lines = Path(events_path(attempt)).read_bytes().split(b"\n")[1:-1]
        for verb, name, *details in map(json.loads, lines):
            case = f"{file}::{name}" if name else file
            if verb == "found":
                self.found.append(FoundCase(case, *details))
            elif verb == "plan":
                self.planned = {f"{file}::{name}": stamp for name, stamp in details[0].items()}
                self.lost, redrawn = [f"{file}::{name}" for name in details[1]], set(details[2])
            elif verb == "claimed" and self.planned is not None:
                self.planned |= {f"{file}::{name}": stamp for name, stamp in details[0].items()}
            elif verb == "needs pytest":
                self.needs_pytest = True
            elif verb == "start":
                self.running, self.offset = case, details[0]
            elif verb == "end":
                status, seconds, message = details
                span = self.spans.get(case, (0, 0)) if name else self.before
                offset = self.offset if name else 0.0
                note = _REDRAWN if name in redrawn else ""
                verdict = Verdict(case, Status(status), seconds, message, span, offset, note)
                self.verdicts.append(verdict)
                self.running = None
            elif verb == "done":
                self.done = True


def events_path(attempt: Attempt) -> str:
    return attempt.log.removesuffix(".log") + ".events"


def heartbeat(path: str, timeout: float) -> Callable[[], float | None]:
    """Make a poll that gives each test the whole time limit."""
    seen = os.path.getsize(path)

    def poll() -> float | None:
        nonlocal seen
        before = seen
        with suppress(OSError):
            seen = os.path.getsize(path)
        return timeout if seen != before else None

    return poll
