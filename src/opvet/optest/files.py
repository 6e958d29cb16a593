"""Running Paddle's test files in one process, each as if it had a process of its own."""

import functools
import inspect
import re
import sys
import unittest
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from opvet.backends.paddle import evidence
from opvet.backends.paddle.backend import paddle
from opvet.optest import chip, imports, places
from opvet.optest.ledger import LEDGER
from opvet.optest.op_test import set_mode

# The legacy static graph and PIR each have default programs.
_GRAPHS = (paddle.base.framework, paddle.pir.core)
_STATIC_MAIN = re.compile(rb"(?ms)^if __name__ == .__main__.:.*^\s+(\w+\.)*enable_static\(\)")


@functools.cache
def _written_for_unittest(path: Path) -> bool:
    source = path.read_bytes()
    return b"unittest.main" in source and b"pytest" not in source


class _State(NamedTuple):
    """Paddle's process-wide state, which each test file assumes that it alone changes."""

    dynamic: bool
    dtype: Any
    programs: list[tuple[Any, Any]]

    @classmethod
    def now(cls) -> "_State":
        programs = [(g.default_main_program(), g.default_startup_program()) for g in _GRAPHS]
        return cls(paddle.in_dynamic_mode(), paddle.get_default_dtype(), programs)

    @classmethod
    def fresh(cls) -> "_State":
        return cls(True, "float32", [(graph.Program(), graph.Program()) for graph in _GRAPHS])


class Files:
    """The pytest hooks of `--opvet-optest`."""

    def __init__(self, stack: ExitStack, moved: set[str]) -> None:
        self._device = places.chosen()
        self._states: dict[Path, _State] = {}
        self._current: Path | None = None
        stack.callback(self._set, _State.now())
        stack.callback(setattr, sys, "path", list(sys.path))
        places.redirect(stack, moved)
        chip.impersonate(stack)
        imports.install(stack)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not isinstance(collector, pytest.Module):
            return (yield)
        self._before_import(collector.path)
        report = yield
        self._after_import(collector.path, report.result)
        return report

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        # Paddle's op_test.py and prim_op_test.py match pytest's pattern for test files.
        name = collection_path.name
        helper = name == "op_test.py" or name.endswith("_op_test.py")
        return True if helper and not name.startswith("test") else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, obj: object) -> Any:
        at_top = isinstance(collector, pytest.Module)
        return [] if at_top and self._is_helper(collector.path, obj) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.path != self._current and item.path in self._states:
            self._set(self._states[item.path])
        self._current = item.path

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        """Skip a test that calls Paddle itself, as a check is, if the place refuses its dtype."""
        report = yield
        error = call.excinfo.value if call.excinfo and report.failed else None
        if error and not (LEDGER.strict or isinstance(error, AssertionError)):
            reason = evidence.missing_kernel(error, self._device)
            if reason and reason.dtype:
                report.outcome, line = "skipped", (item.location[1] or 0) + 1
                report.longrepr = str(item.path), line, f"Skipped: {reason}"
        return report

    def _before_import(self, path: Path) -> None:
        # Files import their neighbours by bare names, and Paddle's white_list from one level up.
        above = [path.parent.parent] if (path.parent.parent / "white_list").is_dir() else []
        sys.path += [str(each) for each in (path.parent, *above) if str(each) not in sys.path]
        self._set(_State.fresh())

    def _after_import(self, path: Path, found: list[Any]) -> None:
        if _written_for_unittest(path):
            # Its classes leave Paddle's mode to each other, in unittest's order.
            found.sort(key=lambda node: node.name)
        # pytest does not run the block in which many files choose the static graph.
        state = _State.now()
        dynamic = state.dynamic and not _STATIC_MAIN.search(path.read_bytes())
        self._states[path] = state._replace(dynamic=dynamic)

    def _is_helper(self, path: Path, value: Any) -> bool:
        """Whether this only looks like a test: a file for unittest has such helpers and mixins."""
        if inspect.isclass(value):
            looks = not issubclass(value, unittest.TestCase)
        else:
            looks = inspect.isfunction(value) and value.__code__.co_argcount > 0
        return looks and _written_for_unittest(path)

    def _set(self, state: _State) -> None:
        set_mode(state.dynamic)
        paddle.set_default_dtype(state.dtype)
        for graph, (main, startup) in zip(_GRAPHS, state.programs, strict=True):
            graph.switch_main_program(main)
            graph.switch_startup_program(startup)
        paddle.set_device(self._device)
