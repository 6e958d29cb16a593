"""The pytest plugin: one test for each cell of each opvet.Check in a test module.

pytest loads this file in every run, so it imports nothing of opvet until a module holds a check.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from opvet.baseline import Baseline
    from opvet.checking.declare.claims import Claims
    from opvet.checking.engine.cell import Cell

_BASELINE: pytest.StashKey[Baseline] = pytest.StashKey()
_CLAIMS: pytest.StashKey[Claims] = pytest.StashKey()
_SELECTORS = ("backend", "device", "dtype", "mode")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opvet", "kernel checks")
    for name in _SELECTORS:
        group.addoption(f"--opvet-{name}", action="append", default=[], help=f"check this {name}")
    group.addoption("--opvet-seed", type=int, help="draw other cases")
    group.addoption("--opvet-seconds", type=float, help="try further seeds this long, per cell")
    group.addoption("--opvet-baseline", type=Path, help="a TOML file of known failures")
    group.addoption(
        "--opvet-claims", action="append", default=[], help="hold cells to these claims"
    )
    group.addoption("--opvet-chip", help="whose claims, if they are of several chips")
    group.addoption("--opvet-scripts", type=Path, help="write a script for each finding here")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "opvet: a cell of an opvet.Check")
    config.addinivalue_line("markers", "cards(count, ...): the cards that `opvet run` gives it")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    wanted = "opvet.checking.declare.check" in sys.modules and isinstance(collector, pytest.Module)
    if not (wanted and report.passed):
        return report
    from opvet.errors import UsageError

    try:
        report.result = [*report.result, *_items(collector)]
    except UsageError as error:
        return pytest.CollectReport(collector.nodeid, "failed", f"error: {error}", [])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    try:
        yield
    finally:
        declared = getattr(sys.modules.get("opvet.checking.declare.check"), "never_run", [])
        idle, declared[:] = len(declared), []
    if idle:
        pytest.fail(
            "error: this test declares an opvet.Check and never runs it, so nothing was judged\n"
            "  hint: move it to the top level of the module, or write: assert opvet.check(...)",
            pytrace=False,
        )


def _items(module: Any) -> Iterator[CellItem]:
    from opvet.checking.declare.check import Selection, declared_in
    from opvet.checking.declare.claimed import notes_on_claims

    option = module.config.getoption
    selection = Selection(*(option(f"--opvet-{name}") for name in _SELECTORS))
    given = {name: option(f"--opvet-{name}") for name in ("seed", "seconds")}
    given["claims"] = claims = _claims(module.config)
    overrides = {name: value for name, value in given.items() if value is not None}
    file = os.path.relpath(module.path, module.config.invocation_params.dir)
    checks = declared_in(module.obj)
    cells = [cell for check in checks for cell in check.cells(selection, overrides, file)]
    for note in notes_on_claims(claims, cells, whole=False):
        module.warn(pytest.PytestWarning(note))
    for cell in cells:
        yield CellItem.from_parent(module, name=cell.id, cell=cell)


def _claims(config: pytest.Config) -> Claims | None:
    if _CLAIMS not in config.stash and (sources := config.getoption("--opvet-claims")):
        from opvet.support.chip_claims import read_claims

        config.stash[_CLAIMS] = read_claims(*sources, chip=config.getoption("--opvet-chip"))
    return config.stash.get(_CLAIMS, None)


class CellItem(pytest.Item):
    """The pytest test that runs one cell."""

    def __init__(self, *, cell: Cell, **options: Any) -> None:
        super().__init__(**options)
        self.cell = cell
        self.add_marker("opvet")

    def setup(self) -> None:
        # An error in set-up blames the device, where a failure would blame this kernel.
        if (obstacle := self.cell.obstacle()) and obstacle.status.fails:
            pytest.fail(obstacle.message, pytrace=False)

    def runtest(self) -> None:
        from opvet.checking.engine.cell import run_cells
        from opvet.errors import UsageError
        from opvet.redaction import Secrets
        from opvet.report.text import printable
        from opvet.results import Status

        try:
            option = self.config.getoption
            scripts = option("--opvet-scripts")
            scripts = scripts and self.config.invocation_params.dir / scripts
            (result,) = run_cells([self.cell], scripts, bool(option("--opvet-baseline")))
            result = Secrets().hide_in_result(self._baseline().apply(result))
        except UsageError as error:
            raise pytest.fail.Exception(f"error: {error}", pytrace=False) from None
        self.user_properties += [("opvet", result.status.value), ("opvet_message", result.message)]
        message = printable(result.message)
        if result.status.fails:
            pytest.fail(message, pytrace=False)
        if result.status is Status.KNOWN:
            pytest.xfail(message.partition("\n")[0])
        if not result.status.judged:
            pytest.skip(f"{result.status}: {message}")

    def _baseline(self) -> Baseline:
        from opvet.baseline import Baseline
        from opvet.cells import kinds_of

        if _BASELINE not in self.config.stash:
            path = self.config.getoption("--opvet-baseline")
            # An earlier test may have changed the folder.
            path = path and self.config.invocation_params.dir / path
            baseline = Baseline.read(path, kinds_of) if path else Baseline([], kinds_of)
            self.config.stash[_BASELINE] = baseline
        return self.config.stash[_BASELINE]

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def pytest_sessionfinish(session: pytest.Session) -> None:
    """pytest passes a run in which every test skipped. If those were cells, nothing was judged."""
    reporter: Any = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.exitstatus != pytest.ExitCode.OK or reporter is None:
        return
    stats = reporter.stats
    cells = any(
        "opvet" in dict(getattr(r, "user_properties", ())) for r in stats.get("skipped", ())
    )
    if cells and not (stats.get("passed") or stats.get("xfailed")):
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
