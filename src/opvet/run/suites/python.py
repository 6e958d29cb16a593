"""pytest and unittest files: a process for each file, a result for each test in it.

A file runs under unittest if it holds only unittest tests, and no conftest.py or pytest
configuration applies. If importing it shows other tests, such as generated functions or an
`opvet.Check`, it starts again under pytest.
"""

import ast
import json
import os
import shutil
import sys
import time
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import Path

from opvet import files
from opvet.errors import UsageError
from opvet.processes.logs import Log
from opvet.processes.pool import BOOT, Launch, ProcessExit, WarmStart, describe
from opvet.results import Status
from opvet.run import guest, warm
from opvet.run.guest.board import OWNER, Board
from opvet.run.model import Attempt, LaunchError, ProcessReport, Test, Verdict
from opvet.run.settings import Settings
from opvet.run.suites import pytest_config, pytest_listing
from opvet.run.suites.python_events import Events, events_path, heartbeat


@dataclass(eq=False, kw_only=True)
class PythonFile(Test):
    path: Path
    settings: Settings
    named: bool
    """By the user, and not found in a folder, where pytest may be told to ignore it."""
    only_doctests: bool = False
    has_cases: bool = True

    def interpreter(self) -> str | None:
        return _interpreter(self.settings)

    def launch(self, attempt: Attempt) -> Launch:
        if not (python := self.interpreter()):  # Each machine has its own.
            raise LaunchError(_no_interpreter(self.settings))
        history = attempt.history
        runner, needs_pytest = ("pytest", True) if history.needs_pytest else self._choose_runner()
        cwd = os.getcwd()
        first = cwd if runner == "pytest" else str(self.path.parent)
        prefix = len(self.id) + 2
        orders = {
            "path": str(self.path),
            "first": first,
            "launched": time.monotonic(),
            "named": self.named,
            "needs_pytest": needs_pytest,
            "arguments": self.settings.pytest_args,
            "cases": None if attempt.cases is None else [case[prefix:] for case in attempt.cases],
            "known": {case[prefix:]: stamp for case, stamp in history.known.items()},
            "ran": [case[prefix:] for case in history.ran],
            "failed": [case[prefix:] for case in history.failed],
            "may_switch": self.settings.runner == "auto",
            "only_doctests": self.only_doctests,
            "board": None if attempt.seconds is None else attempt.board_path,
            "traced": bool(attempt.project),
            "helps": bool(attempt.helps),
            "seconds": {c[prefix:]: s for c, s in (attempt.seconds or {}).items() if attempt.helps},
        }
        if orders["board"] and not attempt.helps:
            files.write(Path(attempt.board_path), b"")
        events = events_path(attempt)
        files.write(Path(events), json.dumps(orders) + "\n")
        argv = [python, BOOT, guest.FOLDER, "cases", runner, events]
        launch = Launch(argv, cwd, dict(attempt.masks), attempt.log, attempt.timeout)
        # Sets of strings then have one order, so an id means the same in every run. A new
        # test's repeats are there to find what it depends on, so they keep a random order.
        repeats = attempt.cases and attempt.cases[0] in history.ran and not history.failed
        if not repeats and not os.environ.get("PYTHONHASHSEED"):
            launch.env["PYTHONHASHSEED"] = "0"
        if attempt.timeout:
            launch.restart_clock = heartbeat(events, attempt.timeout)
        if attempt.warm:
            modules = warm.early_imports(
                self.path, runner == "pytest", first, launch, self.settings
            )
            host: tuple[str, ...] = ()
            if runner == "pytest":
                root, late = pytest_config.root(self.path.parent), warm.loads_late(self.path.parent)
                host = ("with_pytest", str(root), "late" * late, *self.settings.pytest_args)
            launch.warm = WarmStart(
                (python,), first, (f"_opvet.with_{runner}", *modules), host, guest.FOLDER
            )
            launch.portable = frozenset(attempt.masks if attempt.helps else ())
        return launch

    def inputs(self) -> list[str]:
        return list(map(str, (self.path, *warm.conftests(self.path.parent))))

    def so_far(self, attempt: Attempt, log: Log) -> ProcessReport:
        events = Events(self.id, attempt, log)
        cases = (verdict for verdict in events.verdicts if verdict.id != self.id)
        # A part that reaches the end of the log may not be whole yet.
        if events.planned is None:
            return ProcessReport([])
        whole = takewhile(lambda case: 0 < (case.span or (0, 0))[1] < log.size, cases)
        return ProcessReport(list(whole), events.found, planned=events.planned)

    def judge(self, attempt: Attempt, ended: ProcessExit, log: Log) -> ProcessReport:
        events = Events(self.id, attempt, log)
        Path(events_path(attempt)).unlink(missing_ok=True)  # Its messages may hold secrets.
        verdicts, planned, spans = events.verdicts, events.planned, events.spans
        if attempt.helps and not planned:  # It claimed nothing, so its faults are no test's.
            return ProcessReport([])
        given_away = self._close_board(attempt)
        if ended.stopped:
            return ProcessReport(self._one_for_the_file(verdicts), planned=planned or {})
        if events.needs_pytest:
            return ProcessReport([], needs_pytest=True)
        status, cause = describe(ended)
        failed = any(verdict.status.fails for verdict in verdicts)
        judged = {verdict.id for verdict in verdicts}
        expected = (attempt.cases or ()) if planned is None else planned
        unreached = [case for case in expected if case not in judged and case not in given_away]
        rest = max(0.0, ended.seconds - sum(verdict.seconds for verdict in verdicts))
        last = spans.get(f"{self.id}::", (0, 0))
        if events.running or not events.done:
            # Between tests, it was setting up the next.
            case = events.running or (unreached[0] if planned and unreached else self.id)
            unreached = [other for other in unreached if other != case]
            if status in (Status.PASS, Status.FAIL):
                status = Status.ERROR if case == self.id else Status.CRASH
                cause = f"the process ended early, with exit code {ended.code}"
            seconds = min(rest, ended.timed_out or rest)
            verdicts.append(Verdict(case, status, seconds, cause, spans.get(case), events.offset))
        elif status.fails and not (failed and status is Status.FAIL):
            status = Status.ERROR if status is Status.FAIL else status
            when, span = ("before", events.before) if planned is None else ("after", last)
            verdicts.append(Verdict(self.id, status, rest, f"{when} its tests: {cause}", span))
        elif not (verdicts or events.found or unreached or attempt.cases):
            verdicts.append(Verdict(self.id, Status.SKIPPED, rest, "it holds no tests"))
        accounted = {*expected, *events.lost, *((attempt.cases or ()) if attempt.helps else ())}
        return ProcessReport(
            self._one_for_the_file(verdicts),
            events.found,
            unreached,
            shared=[events.before, last],
            planned=planned or {},
            lost=events.lost,
            replaced=[case for case in attempt.cases or () if case not in accounted],
        )

    def _close_board(self, attempt: Attempt) -> set[str]:
        """End the sharing of an owner's cases, and return those that helpers have claimed."""
        if attempt.helps or attempt.seconds is None:
            return set()
        board = Board(attempt.board_path)
        board.close()
        Path(board.path).unlink(missing_ok=True)
        return {f"{self.id}::{name}" for name, who in board.holders.items() if who != OWNER}

    def _one_for_the_file(self, verdicts: list[Verdict]) -> list[Verdict]:
        own = sorted((v for v in verdicts if v.id == self.id), key=lambda v: not v.status.fails)
        for other in own[1:]:
            own[0].message += f"\n{other.message}"
        return [verdict for verdict in verdicts if verdict.id != self.id] + own[:1]

    def _choose_runner(self) -> tuple[str, bool]:
        """Return the runner, and whether unittest would miss tests if pytest is not installed."""
        if self.only_doctests or self.path.suffix != ".py":
            return "pytest", True
        module = warm.parse(self.path)
        source = self.path.read_bytes() if module else b""
        needs_pytest = module is not None and _has_plain_tests(module, source)
        if self.settings.runner != "auto":
            return self.settings.runner, needs_pytest or self.settings.runner == "pytest"
        for_pytest = (
            needs_pytest
            or b"unittest" not in source
            or b"pytest" in source
            or self.settings.pytest_args
            or warm.conftests(self.path.parent)
            or pytest_config.find(self.path.parent) is not None
        )
        return "pytest" if for_pytest else "unittest", needs_pytest


def load(path: Path, inner: str, settings: Settings) -> list[PythonFile]:
    if not (python := _interpreter(settings)):
        raise UsageError(_no_interpreter(settings), "choose one with --python")
    whole = Path(os.path.abspath(path))
    paths = {whole: False}
    if path.is_dir():
        paths = pytest_listing.files_below(whole, python, settings.pytest_args)
    if not paths:
        raise UsageError(
            f"{path}: no CTestTestfile.cmake here, and no test_*.py or *_test.py below",
            "for a CMake project, name the build folder",
        )
    tests = []
    for file, only_doctests in paths.items():
        name = os.path.relpath(file)
        name = os.path.normpath(file) if name.startswith("../") else name
        only = [f"{name}::{inner}"] if inner else []
        tests.append(
            PythonFile(
                id=name,
                source=name if file.suffix == ".py" and not only_doctests else str(path),
                path=Path(os.path.normpath(file)),
                settings=settings,
                named=path.is_file(),
                only=only,
                only_doctests=only_doctests,
            )
        )
    return tests


def merged(tests: list[Test]) -> list[Test]:
    """Keep one test for a file that several paths lead to."""
    kept: dict[object, Test] = {}
    for test in tests:
        first = kept.setdefault(test.id if test.has_cases else test, test)
        if isinstance(first, PythonFile) and isinstance(test, PythonFile) and first is not test:
            first.only = first.only + test.only if first.only and test.only else []
            first.named |= test.named
    return list(kept.values())


def _interpreter_name(settings: Settings) -> str:
    active = os.environ.get("VIRTUAL_ENV")
    return settings.python or (f"{active}/bin/python" if active else sys.executable)


def _interpreter(settings: Settings) -> str | None:
    found = shutil.which(_interpreter_name(settings))
    return found and os.path.abspath(found)


def _no_interpreter(settings: Settings) -> str:
    return f"{_interpreter_name(settings)}: no such interpreter"


def _starts_unittest(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "unittest.main(" in ast.unparse(node)


def _has_plain_tests(module: ast.Module, source: bytes) -> bool:
    """Look for tests that only pytest runs. A name that is used elsewhere is a helper's."""
    after_main = dropwhile(lambda node: not _starts_unittest(node), module.body)
    if list(after_main)[1:]:  # unittest.main() exits before the rest of the file is read.
        return True
    for node in module.body:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) if name[:4] == "test":
                pass
            case ast.ClassDef(name=name, bases=[] | [ast.Name(id="object")]) if name[:4] == "Test":
                pass
            case _:
                continue
        uses = (n for n in ast.walk(module) if isinstance(n, ast.Name) and n.id == name)
        if b"unittest" not in source or not any(uses):
            return True
    return False
