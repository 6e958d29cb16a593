"""One run, from paths to a report, with the records that it leaves."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from opvet.devices.cards import Host
from opvet.errors import UsageError
from opvet.processes.executor import Executor
from opvet.processes.pool import interrupts
from opvet.processes.quarantine import quarantine, with_secrets_of
from opvet.redaction import Secrets
from opvet.results import Report, Result, Status
from opvet.run import cmake_regex, state, suites
from opvet.run.dispatcher import RunDispatcher
from opvet.run.executor import StartTest
from opvet.run.guest.cases import clean
from opvet.run.model import Test
from opvet.run.plan import Job, Plan
from opvet.run.reach.model import Reach
from opvet.run.selection import Rules, Selection
from opvet.run.settings import Settings

if TYPE_CHECKING:
    from opvet.run.reach.writer import MapWriter

_OUTER_FILTERS = {
    "GTEST_FILTER": r"[^*]",
    "PYTEST_ADDOPTS": r"(^|\s)(-k|-m|--deselect|--ignore)",
}
"""Variables that hide tests from opvet, and the values by which they do."""


class SuiteRun:
    """Owns the report, the journal and the durations of one run, and listens to its dispatcher."""

    def __init__(
        self,
        paths: Sequence[str],
        settings: Settings,
        executor: Executor[StartTest],
        rules: Rules,
        selection: Selection,
    ) -> None:
        self._paths, self._settings = paths, settings
        self._executor = executor
        self._rules, self._selection = rules, selection
        self.report = Report(command="run")
        self.same_options: Sequence[str] = ()
        """For the command that reproduces a failure."""
        self.excuse: Callable[[Result], Result] = lambda result: result
        self.show: Callable[[Result], None] = lambda result: None
        self.watch: Callable[[RunDispatcher], None] = lambda dispatcher: None
        self._ids: Counter[str] = Counter()
        self._any_tests = False
        self._journal: state.Journal | None = None
        self._hosts: list[Host] = []
        self._history: state.History
        self._writer: MapWriter | None = None

    def list_tests(self, base: str | None = None) -> Report:
        """Report each chosen test as skipped. Python files are imported to find theirs."""
        with self._open(), tempfile.TemporaryDirectory() as logs:
            self._run(self._plan(base, only_list=True), Path(logs))
        self._report_choice()
        return self.report

    def run(self, base: str | None = None) -> Report:
        with self._open():
            plan = self._plan(base)
            if path := self._settings.write_map:
                from opvet.run.reach.writer import MapWriter

                self._writer = MapWriter(Path(path), self._paths, plan.tests)
                plan.project = self._writer.project
            planned = [test.id for test in plan.tests]
            journal = state.Journal(Path(self._settings.state), self._paths, planned)
            with closing(journal):
                self._journal = journal
                self.report.details["logs"] = str(journal.folder)
                self._run(plan, journal.folder)
        notes = self.report.notes
        try:
            self._history.save()
        except UsageError as error:  # The verdicts matter more.
            notes.append(f"durations were not saved: {error.message}")
        notes += self._history.notes
        if base:
            new = sum("new" in result.details for result in self.report.results)
            notes.append(f"tests new since {base}: {new}")
        notes += self._notes_on_the_selection()
        self._report_choice()
        if self._writer and (self.report.interrupted or not self.report.results):
            notes.append("no map was written, since the run is not whole")
        elif self._writer:
            notes += self._writer.write(self._terms(), self._selection.takes_whole)
        return self.report

    def _terms(self) -> dict[str, str]:
        from opvet.run.reach.writer import terms

        return terms(self._settings, self._hosts)

    def _report_choice(self) -> None:
        if choice := self._selection.choice:
            self.report.details["selection"] = choice.details()
            self.report.notes.append(choice.note())

    def reached(self, test: Test, reach: Reach) -> None:
        assert self._writer
        self._writer.add(test, reach)

    def _notes_on_the_selection(self) -> Iterator[str]:
        ids = [result.id for result in self.report.results]
        if self._selection.takes_all and (unused := self._rules.unused()):
            yield f"rules that match no test: {', '.join(unused)}"
        if not ids:
            yield "no test was selected" if self._any_tests else "the suites hold no tests"
        elif not self.report.interrupted:
            yield from (f'-R "{source}" chose no test' for source in self._selection.unused(ids))
        for name, pattern in _OUTER_FILTERS.items():
            if re.search(pattern, value := os.environ.get(name, "")):
                yield f"{name}={value}: the tests that this leaves out are not counted"

    def result(self, job: Job, result: Result) -> Result:
        test, details = job.test, result.details
        if self._writer:
            self._writer.judged(test, result.id, result.status)
        if test.auxiliary and not result.status.fails:
            return result
        details["needs"] = job.need.width
        if choice := self._selection.choice:
            details["chosen"] = choice.reason(test, result.id) or "another chosen test needs it"
        if self._hosts[0].name:
            details.setdefault("worker", None)
        if test.has_cases and result.id != test.id and self._journal and details["attempts"]:
            self._history.record(result.id, result.seconds, not result.status.fails)
        if result.status.fails:
            where = "".join(f"\n{k}: {details[k]}" for k in ("worker", "log") if details.get(k))
            result.message += f"{where}\nreproduce: {self._reproduce(test, result.id)}"
        result.message = clean(result.message, "\n")
        self._ids[result.id] += 1
        if self._ids[result.id] > 1:  # Each of a file's processes can have a fault of its own.
            details["rerun"] = result.id
            result = replace(result, id=f"{result.id}#{self._ids[result.id]}")
        result = self.excuse(result)
        self.report.results.append(result)
        if self._journal:
            self._journal.add(result)
        self.show(result)
        return result

    def over(self, test: Test, seconds: float, failed: bool) -> None:
        if self._journal:
            self._journal.over(test.id)
            if seconds and (not test.has_cases or self._selection.takes_whole(test)):
                self._history.record(test.id, seconds, not failed)

    def tick(self, dispatcher: RunDispatcher) -> None:
        self.watch(dispatcher)

    @contextmanager
    def _open(self) -> Iterator[None]:
        self._executor.open()
        # The fullest host stands for all, where a suite asks what the machine has.
        self._hosts = sorted(self._executor.hosts(), key=lambda host: -len(host.accelerators))
        with closing(self._executor):
            cards = [card for host in self._hosts for card in host.machine.cards]
            self.report.details["devices"] = list(map(str, cards))
            path = Path(self._settings.history or Path(self._settings.state, "durations.json"))
            self._history = state.History(path, cards[0])
            self._take_notes()
            yield

    def _take_notes(self) -> None:
        self.report.notes += self._executor.notes
        self._executor.notes.clear()

    def _plan(self, base: str | None, only_list: bool = False) -> Plan:
        is_new = None
        if base and not only_list:
            from opvet.run import newness

            is_new = newness.since(base, self._settings.build_config)
        tests, empty = suites.load(
            self._paths, self._settings, self._hosts[0].machine, self._selection.names
        )
        if base and self._settings.maps:
            from opvet.run.reach.choice import Choice

            maps = self._settings.maps
            self._selection.choice = Choice(maps, base, self._terms(), tests, self._paths)
        self._any_tests = bool(tests)
        # One suite's passes must not cover for another that was configured without its tests.
        self.report.missing += [f"{path} holds no tests" for path in empty if tests]
        seconds = self._history.seconds
        return Plan(tests, self._selection, self._rules, self._settings, seconds, is_new, only_list)

    def _run(self, plan: Plan, folder: Path) -> None:
        self._executor.require(path for test in plan.tests for path in test.inputs())
        with quarantine(folder, with_secrets_of(test.variables() for test in plan.tests)) as logs:
            dispatcher = RunDispatcher(plan, self._executor, self._hosts, logs, self)
            with interrupts(dispatcher.interrupt), closing(self._executor):
                dispatcher.run()
        self._take_notes()
        self.report.notes += dispatcher.notes
        self.report.interrupted = dispatcher.interrupted
        self.report.results += [
            Result(
                test.id, Status.SKIPPED, 0, "the run was interrupted", {"attempts": 0, "cards": []}
            )
            for test in dispatcher.unfinished
            if test.id not in self._ids and not test.auxiliary
        ]

    def _reproduce(self, test: Test, name: str) -> str:
        source = f"./{test.source}" if test.source.startswith("-") else test.source
        words = [source]
        if not test.auxiliary and (not test.has_cases or name != test.id):
            # Before it is escaped and quoted, after which the filter may not know a secret.
            parts = Secrets().hide(name if test.has_cases else test.name, "\0").split("\0")
            words += ["-R", f"^{'.*'.join(map(cmake_regex.escape, parts))}$"]
        return shlex.join(["opvet", "run", *words, *self.same_options])
