"""The pytest options that run Paddle-style test files unchanged, and the summary of their checks.

pytest loads this file in every run, so it imports nothing heavy until an OpTest is in use.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from opvet.optest.ledger import SESSION, Session

if TYPE_CHECKING:
    from opvet.optest.files import Files
    from opvet.results import Report

_PROPERTY = "opvet_optest"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opvet", "kernel checks")
    group.addoption(
        "--opvet-optest",
        metavar="PLACE",
        help="run files that import Paddle's op_test with opvet's OpTest, on cpu, gpu:0, npu:0...",
    )
    group.addoption(
        "--opvet-optest-json", type=Path, metavar="FILE", help="write each OpTest check here"
    )
    group.addoption(
        "--opvet-optest-strict",
        action="store_true",
        help="fail a test if one of its requested checks could not run",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Run(config), "opvet-optest-run")


class _Run:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._reports = config, list[Any]()
        self._report: Report | None = None
        self._files: Files | None = None
        self._stack = ExitStack()
        config.add_cleanup(self._stack.close)
        self._stack.callback(vars(SESSION).update, dict(vars(SESSION)))
        place, devices = config.getoption("--opvet-optest"), config.getoption("opvet_device", [])
        SESSION.place = place or next(iter(devices), None) or Session().place
        SESSION.seed = config.getoption("opvet_seed", None) or 0
        SESSION.strict, SESSION.entries = config.getoption("--opvet-optest-strict"), []
        if place is not None:
            self._files = self._prepare(place)

    def _prepare(self, place: str) -> Files:
        from opvet.errors import UsageError

        if not place or Path(place.partition("::")[0]).is_file() or "/" in place:
            raise pytest.UsageError("--opvet-optest takes a place, as in --opvet-optest=cpu")
        try:
            from opvet.optest.files import Files

            return Files(self._stack)
        except ImportError as error:
            raise pytest.UsageError(f"--opvet-optest needs opvet[paddle]: {error}") from None
        except UsageError as error:
            raise pytest.UsageError(f"--opvet-optest: {error}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not (self._files and isinstance(collector, pytest.Module)):
            return (yield)
        self._files.before_import(collector.path)
        report = yield
        self._files.after_import(collector.path, report.result)
        return report

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        # Paddle's op_test.py and prim_op_test.py match pytest's pattern for test files.
        name = collection_path.name
        helper = name == "op_test.py" or name.endswith("_op_test.py")
        return True if self._files and helper and not name.startswith("test") else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, obj: object) -> Any:
        at_top = isinstance(collector, pytest.Module)
        return [] if self._files and at_top and self._files.is_helper(collector.path, obj) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._files:
            self._files.before_test(item.path)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if SESSION.entries:
            import json

            item.user_properties += [(_PROPERTY, json.dumps(vars(e))) for e in SESSION.entries]
            SESSION.entries.clear()
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._reports.append(report)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        path = self._config.getoption("--opvet-optest-json")
        used = any(_PROPERTY in dict(getattr(r, "user_properties", ())) for r in self._reports)
        idle = self._config.option.collectonly or hasattr(self._config, "workerinput")
        if idle or not (used or path or self._files):
            return
        from opvet import files
        from opvet.errors import UsageError
        from opvet.optest.summary import gather
        from opvet.report.json import render

        report = self._report = gather(self._reports)
        report.seconds = sum(result.seconds for result in report.results)
        report.interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        if self._files and self._files.moved:
            kinds = ", ".join(sorted(self._files.moved))
            report.notes.append(f"the files name {kinds}, and ran on {SESSION.place} instead")
        # pytest would pass a run in which every test skipped.
        if session.exitstatus == pytest.ExitCode.OK and not report.ok:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        try:
            if path:
                files.write(self._config.invocation_params.dir / path, render(report))
        except UsageError as error:
            report.notes.append(f"error: {error}")
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report is not None:
            from opvet.optest.summary import lines
            from opvet.report.text import printable

            terminalreporter.section("opvet optest")
            for line in lines(self._report, self._config.get_verbosity() > 0):
                terminalreporter.line(printable(line))
