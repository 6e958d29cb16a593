"""The pytest options that run Paddle-style test files unchanged.

pytest loads this file in every run, so it imports nothing more until an OpTest is in use.
"""

import sys
from pathlib import Path

import pytest

from opvet.optest import PROPERTY

_RECORDER = "opvet-optest-recorder"
# These must act before a file is imported.
_STARTING = ("optest", "optest_json", "optest_strict", "device")
_UNSET: tuple[object, ...] = (None, False, [])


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
    config.pluginmanager.register(_Watch(config))


class _Watch:
    """Starts the recorder on an option, on an import of OpTest, or on a worker's first check."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._reports: list[pytest.TestReport | pytest.CollectReport] = []
        if any(config.getoption(f"opvet_{name}", None) not in _UNSET for name in _STARTING):
            self._start()

    def _start(self) -> None:
        if not self._config.pluginmanager.has_plugin(_RECORDER):
            from opvet.optest.recorder import Recorder

            self._config.pluginmanager.register(Recorder(self._config, self._reports), _RECORDER)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._reports.append(report)
        if "opvet.optest.testcase" in sys.modules:
            self._start()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        if PROPERTY in dict(report.user_properties):
            self._start()
