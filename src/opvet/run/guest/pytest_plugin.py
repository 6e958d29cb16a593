"""The pytest plugin that selects a file's tests and records their verdicts."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest
from _pytest import runner
from _pytest.assertion import rewrite

from . import marks
from .cases import Recorder, hollow_pass
from .stamps import Stamper

_MARKER = (
    "cards(count=1, *, exclusive=False, memory=None, vendor=None, arch=None, timeout=None):"
    " what the test needs under opvet run"
)


class Plugin:
    recorder: Recorder
    """Set before collection."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._reports: list[Any] = []
        self._turns: Iterator[Any] = iter(())
        self._next: Any = None
        self._claims = self._has_chosen = False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Any:
        # opvet spreads the work and reports it, whatever the project's addopts say.
        vars(config.option).update(numprocesses=0, dist="no", tx=[], maxfail=0)
        vars(config.option).update(verbose=-2, no_header=True, no_summary=True)
        config.option.continue_on_collection_errors = True
        # Every process would rewrite these two lists of the whole suite's tests.
        for name in ("lfplugin", "nfplugin"):
            config.pluginmanager.set_blocked(name)
        yield

    def pytest_configure(self, config: Any) -> None:
        config.addinivalue_line("markers", _MARKER)
        for pattern in (*config.getini("norecursedirs"), *config.getini("python_files")):
            fnmatch("", pattern)  # In a template, this compiles it once for all forks.

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> bool | None:
        """Honour collect_ignore and --ignore, which pytest waives for a file named to it."""
        orders = self.recorder.orders
        # Paths in addopts have processes of their own.
        session.config.args[:] = [orders["path"]]
        if not orders["named"] and _is_ignored(Path(orders["path"]), session):
            self.recorder.end("", "skipped", 0, "pytest is set to ignore it")
            session.items = []
            return True
        return None

    if hasattr(pytest, "version_tuple"):  # pytest 6 has no such argument, and no such need.

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
            """Spare each process a node for every other file in the folder."""
            own = self.recorder.orders["path"] + "/"
            on_the_way = own.startswith(str(collection_path).rstrip("/") + "/")
            return None if on_the_way or collection_path.name == "__init__.py" else True

    def pytest_collectstart(self, collector: Any) -> None:
        manager = collector.config.pluginmanager
        if self.recorder.tracer and not manager.has_plugin("opvet-fixtures"):
            manager.register(_SharedFixtures(self.recorder.tracer), "opvet-fixtures")
            rewrite.rewrite_asserts = self.recorder.tracer.calls.unseen(rewrite.rewrite_asserts)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            status = "skipped" if report.skipped else "error"
            self.recorder.end("", status, 0, _message(report))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Any:
        yield
        if self.recorder.orders["only_doctests"]:
            items[:] = [item for item in items if not isinstance(item, pytest.Function)]
        stamper = Stamper()
        names = self.recorder.select([_describe(item, stamper) for item in items])
        self._names = {id(item): name for item, name in zip(items, names) if name}  # noqa: B905
        if self.recorder.orders["helps"]:
            from . import bonds

            named = dict(zip(names, items))  # noqa: B905
            items[:] = [named[name] for name in self.recorder.helpers_order(bonds.of_items(items))]
        items[:] = [item for item in items if id(item) in self._names]

    def pytest_runtestloop(self, session: Any) -> bool | None:
        """Run the tests that this process claims, one claim at a time."""
        if not self.recorder.orders["board"] or session.config.option.collectonly:
            return None
        following = dict(zip(map(id, session.items), session.items[1:]))  # noqa: B905
        self._turns = (i for i in session.items if self.recorder.claim(self._names[id(i)]))
        self._claims = True
        while self._choose_next():
            item, self._has_chosen = self._next, False
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following.get(id(item)))
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)
        return True

    def _choose_next(self) -> Any:
        if not self._has_chosen:
            self._next, self._has_chosen = next(self._turns, None), True
        return self._next

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: Any, nextitem: Any) -> None:
        """Claim the next test only now, and end the fixtures that it has no use for."""
        if self.recorder.tracer:
            asked = getattr(getattr(item, "_request", None), "_fixture_defs", ())
            self.recorder.tracer.use_fixtures({*getattr(item, "fixturenames", ()), *asked})
            if hasattr(item, "dtest"):
                self.recorder.tracer.note(marks.DOCSTRINGS)
        if self._claims and self._choose_next() is not nextitem:
            runner.pytest_runtest_teardown(item, self._next)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Any:
        name, self._reports = self._names[id(item)], []
        self.recorder.start(name)
        outcome = yield
        if outcome.excinfo:  # pytest.exit, or an interrupt.
            verdict = ("error", f"it ended the session: {outcome.excinfo[1]!r}")
        else:
            verdict = _verdict(self._reports)
        cause = verdict[0] == "pass" and hollow_pass(getattr(item, "cls", None), item.name)
        if cause:
            verdict = ("error", cause)
        seconds = sum(report.duration for report in self._reports if not hasattr(report, "context"))
        self.recorder.end(name, verdict[0], seconds, verdict[1])

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._reports.append(report)
        if report.when == "teardown" and report.caplog:
            print(report.caplog)

    def pytest_warning_recorded(self, warning_message: Any) -> None:
        print(f"{warning_message.category.__name__}: {warning_message.message}")


class _SharedFixtures:
    """Tells the tracer what belongs to a fixture, and not to the test that happens to need it."""

    def __init__(self, tracer: Any) -> None:
        self._tracer = tracer

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Any:
        if fixturedef.scope == "function":
            yield
            return
        # Finalizers run last to first. The teardown falls in a test that may have no use for
        # the fixture, so it counts for the whole file.
        request.addfinalizer(self._tracer.resume_case)
        self._tracer.open_fixture(fixturedef.argname)
        yield
        self._tracer.close_fixture(fixturedef.argname)
        request.addfinalizer(self._tracer.pause_case)


def _is_ignored(file: Path, session: Any) -> bool:
    config = session.config
    names = config.pluginmanager.hook.pytest_ignore_collect.spec.argnames
    # opvet has applied norecursedirs already, and only below the folder that the user named.
    folders = [
        folder
        for folder in file.parents
        if config.rootpath in folder.parents
        and not any(fnmatch(folder.name, name) for name in config.getini("norecursedirs"))
    ]
    for path in (file, *folders):
        # pytest 7 added collection_path beside path, whose type is older. pytest 9 dropped path.
        forms = {"collection_path": path} if "collection_path" in names else {}
        forms.update({"path": type(config.rootdir)(path)} if "path" in names else {})
        folder = path.parent if "collection_path" in names else type(config.rootdir)(path.parent)
        if session.gethookproxy(folder).pytest_ignore_collect(config=config, **forms):
            return True
    return False


def _describe(item: Any, stamper: Stamper) -> tuple[str, list[str], dict[str, Any], str]:
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    owner = getattr(item, "cls", None) or getattr(item, "module", None)
    stamp = stamper.stamp(parameters, owner, getattr(item, "originalname", None) or item.name)
    labels = [mark.name for mark in item.iter_markers()]
    return item.nodeid.partition("::")[2] or item.name, labels, _wants(item), stamp


def _wants(item: Any) -> dict[str, Any]:
    wants: dict[str, Any] = {}
    for mark in reversed(list(item.iter_markers("cards"))):
        options = {
            ("cards" if key == "count" else key): value for key, value in mark.kwargs.items()
        }
        if mark.args:
            options["cards"] = mark.args[0] if len(mark.args) == 1 else mark.args
        wants.update(options)
    return wants


def _verdict(reports: list[Any]) -> tuple[str, str]:
    for report in reports:
        if report.failed:
            return "fail" if report.when == "call" else "error", _message(report)
    if any(report.outcome == "rerun" for report in reports) and reports[-2].passed:
        return "flaky", "it passed when pytest ran it again"
    # A subtest's report has a context, and does not speak for its test.
    for report in (report for report in reports if not hasattr(report, "context")):
        if report.skipped and hasattr(report, "wasxfail"):
            status = "skipped" if report.wasxfail.startswith("[NOTRUN]") else "known"
            return status, report.wasxfail or "expected to fail"
        if report.skipped:
            return "skipped", _message(report)
    if any(report.when == "call" for report in reports):
        return "pass", ""
    return "skipped", "pytest did not call it"


def _message(report: Any) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2]).replace("Skipped: ", "", 1)
    text = str(report.longrepr)
    crash = getattr(report.longrepr, "reprcrash", None)
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    headline = (crash.message if crash else errors[-1] if errors else "").partition("\n")[0]
    return f"{headline}\n{text}".strip()


def main(arguments: list[str], *plugins: object) -> int:
    """Run pytest on the path that is the last argument."""
    # With capture off, a test's output survives its crash and is never held in memory.
    sys.argv[:] = ["pytest", *arguments[:-1], "--capture=no", arguments[-1]]
    code = pytest.main(sys.argv[1:], plugins=list(plugins))
    return 0 if code == pytest.ExitCode.NO_TESTS_COLLECTED else int(code)


def run(recorder: Recorder) -> int:
    plugin = Plugin()
    plugin.recorder = recorder
    return main([*recorder.orders["arguments"], recorder.orders["path"]], plugin)
