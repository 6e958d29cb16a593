"""Looking problems up in one GPU's databases, with MIOpen's precedence."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from opvet.tuning import records, solvers, sqlite
from opvet.tuning.names import File, Kind
from opvet.tuning.records import Records
from opvet.tuning.selection import Selection

_SOLVERS = re.compile(r"(?:^|;)([^:;]+):")


class TuningState(NamedTuple):
    verdict: str
    solver: str
    """The quickest one listed, or empty."""
    tuned: list[str]
    """The solvers that have a perf-db record."""
    untuned: list[str]
    """The listed solvers that are tunable and have none."""


class Databases:
    """The records for some problems, given as a map from find-db key to perf-db key."""

    def __init__(self, selection: Selection, keys: Mapping[str, str], notes: list[str]) -> None:
        self._keys, self._notes = keys, notes
        self.damaged: set[str] = set()
        """The keys looked up so far whose find-db record has an item that was passed over."""
        self._with_records: set[str] = set()
        self._find = [self._read_find(f) for f in (selection.user_find, selection.system_find) if f]
        self._perf = [self._read_perf(f) for f in (selection.user_perf, selection.system_perf) if f]

    def look_up(self, key: str) -> TuningState:
        # The perf-db is asked solver by solver, so the user's and the system's records add up.
        tuned: list[str] = []
        for database in self._perf:
            if record := database.get(self._keys[key]):
                tuned += [solver for solver in records.perf_items(record) if solver not in tuned]
        # A user's find-db record replaces the system's whole.
        for database in self._find:
            if record := database.get(key):
                items = records.find_items(record)
                if len(items) <= record.count(";") and len(items) < records.count_items(record):
                    self.damaged.add(key)
                if items:
                    break
        else:
            return TuningState("unlisted", "", tuned, [])
        untuned = [s for _, s, _ in items if s not in tuned and self.is_tunable(s)]
        best = items[0][1]
        verdict = "tuned" if best in tuned else "missing" if best in untuned else "untunable"
        return TuningState(verdict, best, tuned, untuned)

    def is_tunable(self, solver: str) -> bool | None:
        """None where neither opvet nor a record for any problem can tell."""
        return solver in self._with_records or solvers.is_tunable(solver)

    def _read_find(self, file: File) -> Records:
        found: Records = {}
        for key, record, _ in records.scan(file.path, self._notes):
            if key in self._keys:
                found.setdefault(key, record)
        return found

    def _read_perf(self, file: File) -> Records:
        wanted = set(self._keys.values())
        if file.kind in (Kind.SQLITE, Kind.USER_SQLITE):
            found, named = sqlite.read(file.path, wanted)
            self._with_records |= named
            return found
        found = {}
        for key, record, _ in records.scan(file.path, self._notes):
            self._with_records.update(_SOLVERS.findall(record))
            if file.kind is Kind.LEGACY:
                key = self._keys.get(key, "")
            if key in wanted:
                found.setdefault(key, record)
        return found
