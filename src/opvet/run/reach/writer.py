"""Gathering a run's processes into a map."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from opvet import files, git
from opvet.devices.cards import Host
from opvet.errors import UsageError
from opvet.redaction import Secrets
from opvet.report.text import plural
from opvet.results import Status
from opvet.run.guest import marks
from opvet.run.model import Test
from opvet.run.reach import mapfile, surroundings
from opvet.run.reach.changes import is_code
from opvet.run.reach.model import Item, Project, Reach
from opvet.run.settings import Settings


def terms(settings: Settings, hosts: Iterable[Host]) -> dict[str, str]:
    kinds = {card.kind for host in hosts for card in host.machine.cards}
    return {
        "folder": os.path.relpath(Path.cwd().resolve(), git.top_level(Path())),
        "kind of card": " ".join(sorted(kinds - {"cpu"})) or "cpu",
        "build configuration": settings.build_config or "",
        "pytest-args": Secrets().hide(" ".join(settings.pytest_args)),
    }


class MapWriter:
    def __init__(self, path: Path, suites: Sequence[str], tests: Sequence[Test]) -> None:
        if not git.find_top_level(Path.cwd()):
            raise UsageError(f"{Path.cwd()}: not a git repository, which --write-map needs")
        if path.is_dir():
            raise UsageError(f"{path}: is a folder", "name the file of the map")
        files.require_writable(path)
        self._path, self.root = path, git.top_level(Path())
        commit = git.commit(self.root, "HEAD")
        self.project = Project(str(self.root), commit, surroundings.builds(suites))
        self._installed = surroundings.installed(tests, suites)
        self._tracked = set(git.tracked_files(self.root))
        if not mapfile.may_replace(path):
            raise UsageError(f"{path}: would replace a file that is not a map", "name another")
        self._before = self._uncommitted()
        self._numbers: dict[Item, int] = {}
        self._reached: dict[Test, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._statuses: dict[Test, dict[str, Status]] = defaultdict(dict)
        self._notes: dict[str, None] = {}

    def add(self, test: Test, reach: Reach) -> None:
        numbers = self._numbers
        for name, items in (("", reach.shared), *reach.cases.items()):
            self._reached[test][name] += [numbers.setdefault(i, len(numbers)) for i in items]
        for item in reach.idle:
            numbers.setdefault(item, len(numbers))
        self._notes |= dict.fromkeys(reach.notes)

    def judged(self, test: Test, name: str, status: Status) -> None:
        """Take a status from before the quarantine, so that `known` is an expected failure."""
        case, statuses = name[len(test.id) + 2 :], self._statuses[test]
        if statuses.get(case, Status.PASS) is Status.PASS:
            statuses[case] = Status.PASS if status is Status.KNOWN else status

    def write(self, run_terms: dict[str, str], is_whole: Callable[[Test], bool]) -> list[str]:
        """Return the notes for the report."""
        tests, unfinished = [], {}
        rows: list[list[int]] = [[] for _ in self._numbers]
        row, hide = 0, Secrets().hide
        # A test that is left out of the map counts as new, and so runs.
        for test in sorted((t for t in self._reached if hide(t.id) == t.id), key=lambda t: t.id):
            reached, statuses = self._reached[test], self._statuses[test]
            cases = [name for name in statuses if name and hide(name) == name]
            whole = is_whole(test) and len(cases) == sum(map(bool, statuses))
            tests.append(mapfile.MappedTest(test.id, cases, whole))
            for name in ("", *cases):
                status = statuses.get(name, Status.PASS)
                if status is not Status.PASS or name not in reached:
                    unfinished[row] = (
                        Status.SKIPPED.value if status is Status.PASS else status.value
                    )
                for number in set(reached.get(name, ())):
                    rows[number].append(row)
                row += 1
        by_item = {item: rows[n] for item, n in self._numbers.items() if _is_text(item[1])}
        groups, by_path = mapfile.index(by_item)
        after = self._uncommitted()
        # A file that changed during the run matches no version of it.
        uncommitted = {
            path: after[path] if self._before.get(path) == after.get(path) else "?"
            for path in self._before | after
            if _is_text(path) and (path in self._tracked or path in by_path or is_code(path))
        }
        commit = self.project.commit
        part = mapfile.Part(
            mapfile.SCHEMA, commit, uncommitted, run_terms, tests, unfinished, groups, by_path
        )
        part.installed, part.variables = self._installed, surroundings.variables()
        mapfile.write(self._path, part)
        count = sum(len(test.cases) or 1 for test in tests)
        notes = [f"wrote the map of {plural(count, 'test')} to {self._path}", *self._notes]
        for mark, consequence in _GAPS.items():
            if gaps := len(by_item.get((mark, ""), ())):
                notes.append(f"in the map, {plural(gaps, 'test or file')} {consequence}")
        return notes

    def _uncommitted(self) -> dict[str, str]:
        paths = (*git.changed_paths(self.root, self.project.commit), *git.new_files(self.root))
        return {path: mapfile.digest(self.root / path) for path in paths}


_GAPS = {
    marks.BLIND: "could not be followed in full, and will always run",
    marks.NATIVE: "may run compiled code without --coverage, and will run for any C++ change",
}


def _is_text(path: str) -> bool:
    """A name that is not UTF-8 is left out, so a change to its file runs everything."""
    return path.isascii() or path == path.encode(errors="replace").decode()
