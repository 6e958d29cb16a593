"""A pytest run that uses OpTest: its settings, its checks, the summary and the exit code."""

import json
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from opvet.errors import UsageError
from opvet.optest import PROPERTY
from opvet.optest.ledger import LEDGER, Ledger
from opvet.optest.summary import gather, lines
from opvet.redaction import Secrets
from opvet.report.replacing import write_report
from opvet.report.text import printable
from opvet.results import Report


class Recorder:
    def __init__(self, config: pytest.Config, reports: list[Any]) -> None:
        self._config, self._reports = config, reports
        self._report: Report | None = None
        self._moved: set[str] = set()
        """The kinds of device that the files named, and did not get."""
        stack = ExitStack()
        config.add_cleanup(stack.close)
        stack.callback(vars(LEDGER).update, dict(vars(LEDGER)))
        place, devices = config.getoption("--opvet-optest"), config.getoption("opvet_device", [])
        LEDGER.place = place or next(iter(devices), None) or Ledger().place
        LEDGER.seed = config.getoption("opvet_seed", None) or 0
        LEDGER.strict, LEDGER.entries = config.getoption("--opvet-optest-strict"), []
        here = config.invocation_params.dir
        # Files change the working folder, and a registry such as live:paddle has no path.
        claims = config.getoption("opvet_claims", [])
        LEDGER.claims = tuple(str(here / c) if (here / c).exists() else c for c in claims)
        LEDGER.chip = config.getoption("opvet_chip", None)
        if place is not None:
            self._take_over_files(place, stack)

    def _take_over_files(self, place: str, stack: ExitStack) -> None:
        if not place or Path(place.partition("::")[0]).is_file() or "/" in place:
            raise pytest.UsageError("--opvet-optest takes a place, as in --opvet-optest=cpu")
        try:
            from opvet.optest.files import Files

            self._config.pluginmanager.register(Files(stack, self._moved))
        except ImportError as error:
            raise pytest.UsageError(f"--opvet-optest needs paddlepaddle: {error}") from None
        except UsageError as error:
            raise pytest.UsageError(f"--opvet-optest: {error}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if LEDGER.entries:
            item.user_properties += [(PROPERTY, json.dumps(vars(e))) for e in LEDGER.entries]
            LEDGER.entries.clear()
        return (yield)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        path = self._config.getoption("--opvet-optest-json")
        used = any(PROPERTY in dict(getattr(r, "user_properties", ())) for r in self._reports)
        idle = self._config.option.collectonly or hasattr(self._config, "workerinput")
        if idle or not (used or path or self._config.getoption("--opvet-optest")):
            return
        report = self._report = Secrets().hide_in(gather(self._reports))
        report.seconds = sum(result.seconds for result in report.results)
        report.interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
        if self._moved:
            kinds = ", ".join(sorted(self._moved))
            report.notes.append(f"the files name {kinds}, and ran on {LEDGER.place} instead")
        # pytest would pass a run in which every test skipped.
        if session.exitstatus == pytest.ExitCode.OK and not report.ok:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        try:
            if path:
                write_report(report, "json", self._config.invocation_params.dir / path)
        except UsageError as error:
            report.notes.append(f"error: {error}")
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._report is not None:
            terminalreporter.section("opvet optest")
            for line in lines(self._report, self._config.get_verbosity() > 0):
                terminalreporter.line(printable(line))
