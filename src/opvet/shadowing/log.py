"""All that a run has shown, the report on it, and its way from the script's process to ours.

Nothing here loads a numeric library.
"""

import contextlib
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from opvet import files, recording
from opvet.checking.calls.ledger import Entry, Where, first_wrong, result_of, signature
from opvet.errors import UsageError
from opvet.recording import Recording
from opvet.report.json import encode
from opvet.results import Report, Status

UNSEEN = ("triton", "compiled", "module", "higher_order")
"""The namespaces of calls that do not pass the dispatcher."""


class NonFinite(Struct):
    """A call that made NaN or an infinity."""

    made: str
    """NaN, or an infinity."""
    inputs: str
    call: str
    where: Where


class Progress(Struct, omit_defaults=True):
    torch: str = ""
    steps: int = 0
    non_finite: list[NonFinite] = []
    crowded: list[str] = []
    """The operators that had too many distinct calls to keep apart."""
    unused: list[str] = []
    """The references that nothing has been paired with."""
    error: str = ""
    """What the script raised."""
    misuse: str = ""
    """Why the run could not be watched as asked."""


class RunDetails(Struct):
    """The details of the report. Calls are counted without views and allocations."""

    torch: str
    steps: int
    made: int
    judged: int
    distinct: int
    distinct_judged: int
    first_wrong: str | None
    """The id of the result that holds it."""
    non_finite: list[NonFinite]
    fell_back: list[str]


class _Line(Struct, omit_defaults=True):
    entry: Entry | None = None
    progress: Progress | None = None
    counts: list[int] = []


class Log:
    """With a `journal`, each change is also appended there, so that a crash loses nothing."""

    def __init__(self, journal: BinaryIO | None = None) -> None:
        self.entries: list[Entry] = []
        self.progress = Progress()
        self._journal, self._unread = journal, b""

    def changed(self, entry: Entry | None = None) -> None:
        """Without an entry, it is the progress and the counts that have changed."""
        if self._journal:
            counts = [] if entry else [each.call.count for each in self.entries]
            line = _Line(entry, None if entry else self.progress, counts)
            self._journal.write(encode(line) + b"\n")

    def follow(self, text: bytes) -> None:
        """Take in more of another process's journal."""
        *lines, self._unread = (self._unread + text).split(b"\n")
        for line in (msgspec.json.decode(each, type=_Line, strict=False) for each in lines):
            self.progress = line.progress or self.progress
            for entry, count in zip(self.entries, line.counts, strict=False):
                entry.call.count = count
            if line.entry:
                self.entries[line.entry.number : line.entry.number + 1] = [line.entry]

    def report(self, reproduce: str | None = None) -> Report:
        """The failures come first, in the order in which they went wrong."""
        entries, progress = [each for each in self.entries if each.computes], self.progress
        groups = defaultdict(list)
        for entry in sorted(entries, key=lambda e: e.wrong_at.order if e.wrong_at else 2**63):
            groups[entry.cell()].append(entry)
        results = [
            result_of(name, sorted(group, key=lambda each: each.number), reproduce)
            for name, group in groups.items()
        ]
        first = first_wrong(entries)
        details = RunDetails(
            progress.torch,
            progress.steps,
            sum(each.call.count for each in entries),
            sum(each.judged for each in entries),
            len(entries),
            sum(each.judged > 0 for each in entries),
            first.cell() if first else None,
            progress.non_finite,
            sorted({each.name for each in entries if each.fell_back}),
        )
        unjudged = [r.id.partition("/")[0] for r in results if r.status is Status.SKIPPED]
        return Report(
            command="shadow",
            results=results,
            notes=self._notes(details, first, list(dict.fromkeys(unjudged))),
            missing=[f"{name} has a reference, but was never called" for name in progress.unused],
            details=msgspec.to_builtins(details),
        )

    def _notes(self, details: RunDetails, first: Entry | None, unjudged: list[str]) -> list[str]:
        notes = [f"first wrong call: {signature(first.call)}\n{first.wrong_at}"] if first else []
        if first and first.findings[0].script:
            notes[0] += f"\nscript: {first.findings[0].script}"
        for each in details.non_finite:
            notes.append(f"first made {each.made} from {each.inputs}: {each.call}\n{each.where}")
        lists = {
            "fell back to the CPU": details.fell_back,
            "not judged": unjudged,
            "had too many distinct calls, so the later ones were sampled": self.progress.crowded,
        }
        notes += [f"{label}: {', '.join(names)}" for label, names in lists.items() if names]
        if not details.made:
            return [*notes, "no PyTorch operator was called. Other processes are not watched"]
        judged = f"judged {details.distinct_judged:,} of {details.distinct:,} distinct calls"
        return [*notes, f"{judged}, and {details.judged:,} of all {details.made:,}"]

    def save(self, folder: Path, complete: bool) -> None:
        """Replace the folder's recording. Its earlier values go only once the new one is whole."""
        unseen = [each for each in self.entries if each.name.partition("::")[0] in UNSEEN]
        hidden = {each.number for each in unseen}
        if not (calls := [each.call for each in self.entries if each.number not in hidden]):
            return
        earlier: set[str | None] = set()
        with contextlib.suppress(UsageError):
            earlier = {call.values for call in recording.read(folder).calls}
        names = list(dict.fromkeys(each.name for each in unseen))
        complete = complete and not self.progress.crowded
        facts = {"torch": self.progress.torch, "steps": self.progress.steps, "unseen": names}
        recording.write(folder, Recording(complete=complete, calls=calls, **facts))  # type: ignore[arg-type]
        for name in filter(None, earlier - {call.values for call in calls}):
            with files.cannot("remove", folder / name):
                (folder / name).unlink(missing_ok=True)


def require_savable(folder: Path) -> None:
    """Refuse now a folder that could not be written, or whose calls.json is not ours."""
    index = folder / recording.INDEX
    files.require_writable(index)
    if index.exists() and recording.FORMAT.encode() not in files.read_bytes(index)[:200]:
        raise UsageError(
            f"{index}: is not a recording, so it is not replaced", "choose a new folder"
        )
