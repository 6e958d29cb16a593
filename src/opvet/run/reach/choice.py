"""The tests that a change reaches, with the reason for each."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opvet import git
from opvet.errors import UsageError
from opvet.report.text import plural, some
from opvet.run.model import Test
from opvet.run.reach import mapfile, surroundings
from opvet.run.reach.changes import Changes
from opvet.run.reach.effects import Effects, Unplaced
from opvet.run.reach.mapfile import Part
from opvet.run.suites.ctest import CTest

_NEW = "it is not in the map"


@dataclass
class _Entry:
    reason: str = ""
    """Why all of it runs."""
    cases: dict[str, str] = field(default_factory=dict)
    """Each mapped case, with the reason to run it, if any."""
    whole: bool = False
    may_have_others: bool = False


class Choice:
    """Decides for each test and case, and counts those that it leaves out."""

    def __init__(
        self,
        maps: Sequence[Path],
        base: str,
        terms: dict[str, str],
        tests: Sequence[Test],
        suites: Sequence[str] = (),
    ) -> None:
        self.everything = ""
        """Why no test is left out."""
        self.left_out: set[str] = set()
        self._entries: dict[str, _Entry] = defaultdict(_Entry)
        root = git.top_level(Path())
        git.merge_base(root, base)  # A wrong base is an error, whatever the map is like.
        test_files = {os.path.relpath(os.path.realpath(t.id), root) for t in tests if t.has_cases}
        try:
            paths = mapfile.files_in(maps)
            changes = Changes(root, base, paths, all(isinstance(test, CTest) for test in tests))
            installed = surroundings.installed(tests, suites)
            for path in paths:
                for part in mapfile.read(path):
                    _require_fit(part, path, root, terms)
                    _require_alike(part, path, installed)
                    self._add(part, Effects(part, changes, test_files))
        except UsageError as error:
            self.everything = f"the map cannot be used: {error.message}"
        except Unplaced as error:
            self.everything = str(error)
        self._follow_links(tests)

    def reason(self, test: Test, name: str) -> str:
        """Say why a test or a case of it is to run. Nothing means that it is left out."""
        if self.everything or test.id not in self._entries:
            return self.everything or _NEW
        entry = self._entries[test.id]
        if entry.reason or name == test.id:
            return entry.reason
        return entry.cases.get(name[len(test.id) + 2 :], _NEW)

    def needs(self, test: Test) -> bool:
        """Tell whether to start a test, or to look into a file."""
        if self.reason(test, test.id):
            return True
        entry = self._entries[test.id]
        unsure = entry.may_have_others or not entry.whole
        return test.has_cases and (unsure or any(entry.cases.values()))

    def mapped_cases(self, file: Test) -> list[str]:
        return [f"{file.id}::{name}" for name in self._entries[file.id].cases]

    def take(self, test: Test, reason: str) -> None:
        """Have all of a test run."""
        if not self.reason(test, test.id):
            self._entries[test.id].reason = reason

    def details(self) -> dict[str, Any]:
        return {"left_out": len(self.left_out), "everything": self.everything or None}

    def note(self) -> str:
        if self.everything:
            return f"no test was left out: {self.everything}"
        return f"left out {plural(len(self.left_out), 'test')} that the change does not reach"

    def _add(self, part: Part, effects: Effects) -> None:
        row, reasons, redefined = 0, effects.reasons, effects.redefined
        for test in part.tests:
            entry = self._entries[test.id]
            entry.whole |= test.whole
            entry.may_have_others |= row in redefined
            own = reasons.get(row) or ("" if test.cases else redefined.get(row, ""))
            entry.reason = entry.reason or own
            for number, name in enumerate(test.cases, row + 1):
                found = reasons.get(number) or redefined.get(number, "")
                entry.cases[name] = entry.cases.get(name) or found
            row += 1 + len(test.cases)

    def _follow_links(self, tests: Sequence[Test]) -> None:
        """A test may use what an earlier one made. So it runs if that does, and then needs it."""
        later: dict[Test, list[Test]] = defaultdict(list)
        for test in tests:
            for earlier in test.after:
                later[earlier].append(test)
        cleanups = {step for test in tests for step in test.cleanups}
        pending = [test for test in tests if self.reason(test, test.id)]
        for test in pending:
            for other in later[test]:
                if not self.reason(other, other.id) and not other.auxiliary:
                    self.take(other, f"it follows {test.id}")
                    pending.append(other)
        for test in pending:
            for other in test.setups if test in cleanups else test.after:
                if not self.reason(other, other.id):
                    self.take(other, f"{test.id} needs it")
                    pending.append(other)


def _require_fit(part: Part, path: Path, root: Path, terms: dict[str, str]) -> None:
    for name, value in terms.items():
        if (then := part.terms.get(name)) != value:
            raise UsageError(f'{path}: its {name} was "{then}", and is now "{value}"')
    try:
        git.commit(root, part.commit)
    except UsageError as error:
        raise UsageError(f"{path}: its commit {part.commit[:12]} is not in this clone") from error


def _require_alike(part: Part, path: Path, installed: dict[str, list[str]]) -> None:
    """With other packages or options, the same tests may reach other code."""
    for title in sorted(installed.keys() & part.installed.keys()):
        then, now = set(part.installed[title]), set(installed[title])
        sides = (("no longer has", then - now), ("now has", now - then))
        if said := [f"{verb} {some(sorted(facts))}" for verb, facts in sides if facts]:
            raise UsageError(f"{path}: {title} {', and '.join(said)}")
