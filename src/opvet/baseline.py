"""Known failures, each with a reason, kept in the user's TOML file."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Annotated, Self

import msgspec
import tomli_w

from opvet import files
from opvet.config import Document, Table
from opvet.redaction import Secrets
from opvet.results import Result, Status

KindsOf = Callable[[Result], Collection[str]]
"""Names the kinds of failure in a result, so that a new kind in a known result still fails."""


class Entry(Table):
    id: str
    """A result's id, in which * stands for any text."""
    kinds: Annotated[list[str], msgspec.Meta(min_length=1)]
    reason: Annotated[str, msgspec.Meta(pattern=r"\S")]


class _File(Table):
    schema: Annotated[int, msgspec.Meta(ge=1, le=1)] = 1
    known: list[Entry] = []


class Baseline:
    def __init__(self, entries: Iterable[Entry], kinds_of: KindsOf) -> None:
        self.entries = list(entries)
        self._kinds_of = kinds_of
        self._exact: dict[str, list[int]] = {}
        self._patterns: list[tuple[re.Pattern[str], int]] = []
        for index, entry in enumerate(self.entries):
            if "*" in entry.id:
                pattern = ".*".join(map(re.escape, entry.id.split("*")))
                self._patterns.append((re.compile(pattern), index))
            else:
                self._exact.setdefault(entry.id, []).append(index)
        # For each entry that names a judged result, the kinds of failure seen there.
        self._seen: dict[int, set[str]] = {}
        self._new: list[Entry] = []

    @classmethod
    def read(cls, path: Path, kinds_of: KindsOf) -> Self:
        return cls(Document(files.read_text(path), str(path)).convert(_File).known, kinds_of)

    def _matching(self, name: str) -> list[int]:
        wild = [index for pattern, index in self._patterns if pattern.fullmatch(name)]
        return self._exact.get(name, []) + wild

    def listed(self, name: str) -> frozenset[str]:
        """The kinds of failure that are known for this id."""
        return frozenset(kind for i in self._matching(name) for kind in self.entries[i].kinds)

    def apply(self, result: Result) -> Result:
        """Return the result, as `known` if every kind of failure in it is listed."""
        if not result.status.judged:
            return result
        indices = self._matching(result.id)
        kinds = set(self._kinds_of(result)) if result.status.fails else set()
        # An error stops the judging early, so it says nothing about which entries are stale.
        if kinds or not result.status.fails:
            for index in indices:
                self._seen.setdefault(index, set()).update(kinds)
        if not kinds:
            return result
        entries = [entry for i in indices if kinds.intersection((entry := self.entries[i]).kinds)]
        if new := sorted(kinds.difference(*(entry.kinds for entry in entries))):
            self._new.append(Entry(result.id, new, result.message.partition("\n")[0] or new[0]))
            if not entries:
                return result
            message = f"not in the baseline: {', '.join(new)}\n{result.message}"
            return msgspec.structs.replace(result, message=message)
        reason = "; ".join(dict.fromkeys(entry.reason for entry in entries))
        return msgspec.structs.replace(
            result,
            status=Status.KNOWN,
            message=f"known: {reason}\n{result.message}".rstrip(),
            details={**result.details, "known": reason},
        )

    def notes(self) -> list[str]:
        """Describe the entries that did not match the results applied so far."""
        notes = [
            f"stale baseline entry: {entry.id} no longer fails with {', '.join(gone)}"
            for index, entry in enumerate(self.entries)
            if index in self._seen
            and (gone := [kind for kind in entry.kinds if kind not in self._seen[index]])
        ]
        if idle := [entry.id for i, entry in enumerate(self.entries) if i not in self._seen]:
            more = f" and {len(idle) - 3} more" if len(idle) > 3 else ""
            notes.append(f"baseline entries that match nothing judged: {', '.join(idle[:3])}{more}")
        return notes

    def write(self, path: Path) -> None:
        """Write the baseline that accepts the results applied so far.

        Reasons are kept, and so are entries for results that were not judged.
        """
        kept = []
        for index, entry in enumerate(self.entries):
            if kinds := [kind for kind in entry.kinds if kind in self._seen.get(index, [kind])]:
                kept.append(Entry(entry.id, kinds, entry.reason))
        # Results of parallel work come in no fixed order.
        hide = Secrets().hide
        for entry in sorted(self._new, key=lambda entry: entry.id):
            kept.append(Entry(hide(entry.id, "*"), entry.kinds, hide(entry.reason)))
        tables = (tomli_w.dumps(msgspec.to_builtins(entry)) for entry in kept)
        files.write(path, "schema = 1\n" + "".join(f"\n[[known]]\n{table}" for table in tables))
