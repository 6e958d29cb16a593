"""Run a file's tests with unittest, as `python FILE` would if it ends in unittest.main()."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
import time
import traceback
import unittest
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .beyond_unittest import other_tests
from .cases import Recorder, hollow_pass
from .stamps import Stamper


class _Result(unittest.TestResult):
    def __init__(self, recorder: Recorder, names: dict[int, str], tests: list[Any]) -> None:
        super().__init__()
        self._recorder, self._names = recorder, names
        self._waiting = dict(zip(map(id, tests), tests))  # noqa: B905
        self._running: Any = None
        self._verdict = ("pass", "")

    def startTest(self, test: Any) -> None:
        super().startTest(test)
        self._running, self._verdict, self._started = test, ("pass", ""), time.monotonic()
        self._part_passed = False
        self._waiting.pop(id(test), None)
        self._recorder.start(self._names[id(test)])

    def stopTest(self, test: Any) -> None:
        if self._running is test:
            status, message = self._verdict
            seconds = time.monotonic() - self._started
            self._recorder.end(self._names[id(test)], status, seconds, message)
        self._running = None

    def _note(self, test: Any, status: str, message: str) -> None:
        if self._running is not None:
            if self._verdict[0] not in ("fail", "error"):
                self._verdict = (status, message)
            return
        # A class's or module's setup stands for the tests that it keeps from running.
        step, _, scope = str(test).rstrip(")").partition(" (")
        blocked = [
            key
            for key, waiting in self._waiting.items()
            if waiting is test
            or (step.startswith("setUp") and waiting.id().startswith(f"{scope}."))
        ]
        for key in blocked:
            del self._waiting[key]
            self._recorder.start(self._names[key])
            self._recorder.end(self._names[key], status, 0, message)
        if not blocked:
            self._recorder.end("", status, 0, f"{step}: {message}")

    def _fault(self, test: Any, status: str, error: Any, where: str = "") -> None:
        headline = traceback.format_exception_only(*error[:2])[-1].strip().partition("\n")[0]
        trace = self._exc_info_to_string(error, test)  # type: ignore[attr-defined]
        self._note(test, status, f"{where}{headline}\n{trace}".rstrip())

    def addError(self, test: Any, err: Any) -> None:
        super().addError(test, err)
        self._fault(test, "error" if self._running is None else "fail", err)

    def addFailure(self, test: Any, err: Any) -> None:
        super().addFailure(test, err)
        self._fault(test, "fail", err)

    def addSubTest(self, test: Any, subtest: Any, err: Any) -> None:
        super().addSubTest(test, subtest, err)
        if err:
            self._fault(test, "fail", err, f"{subtest._subDescription()} ")
        else:
            self._part_passed = True
            self._note(test, "pass", "")

    def addSkip(self, test: Any, reason: str) -> None:
        if not (self._running and self._part_passed):
            self._note(test, "skipped", str(reason))

    def addSuccess(self, test: Any) -> None:
        cause = hollow_pass(type(test), getattr(test, "_testMethodName", ""))
        self._note(test, "error" if cause else "pass", cause or "")

    def addExpectedFailure(self, test: Any, err: Any) -> None:
        self._note(test, "known", "expected to fail")

    def addUnexpectedSuccess(self, test: Any) -> None:
        super().addUnexpectedSuccess(test)
        self._note(test, "fail", "it passed, but is expected to fail")


def _flatten(suite: Any) -> Iterator[Any]:
    if isinstance(suite, unittest.TestSuite):
        for part in suite:
            yield from _flatten(part)
    else:
        yield suite


def _name(test: Any) -> str:
    method = getattr(test, "_testMethodName", "runTest")
    return str(test.id()) if method == "runTest" else f"{type(test).__name__}::{method}"


def _select(tests: list[Any], recorder: Recorder) -> dict[int, str]:
    stamper, counts = Stamper(), Counter(map(_name, tests))

    def stamp(test: Any) -> str:
        # Instances with one name differ by what they were given.
        given = vars(test) if counts[_name(test)] > 1 else {}
        return stamper.stamp(given, type(test), getattr(test, "_testMethodName", ""))

    names = recorder.select([(_name(test), [], {}, stamp(test)) for test in tests])
    return {id(test): name for test, name in zip(tests, names) if name}  # noqa: B905


def _account_for(others: list[str], recorder: Recorder) -> None:
    """Leave the file to pytest, if it has tests that would be lost here."""
    if others and recorder.orders["may_switch"]:
        recorder.send("needs pytest", "")
        sys.exit(0)
    if others and not recorder.orders["known"]:
        recorder.end("", "skipped", 0, f"only pytest would run {', '.join(others)}")


class _Claimed(unittest.TestSuite):
    """Asks for each test only when the one before it has run."""

    _cleanup = False

    def __init__(self, turns: Iterator[Any]) -> None:
        super().__init__()
        self._turns = turns

    def __iter__(self) -> Iterator[Any]:
        return self._turns


def _is_plain(suite: Any) -> bool:
    if isinstance(suite, unittest.TestSuite):
        return type(suite) is unittest.TestSuite and all(map(_is_plain, suite))
    return isinstance(suite, unittest.TestCase)


def _run_suite(suite: unittest.TestSuite, recorder: Recorder) -> unittest.TestResult:
    tests = list(_flatten(suite))
    named = _select(tests, recorder)
    kept = [test for test in tests if id(test) in named]
    if recorder.orders["helps"] and _is_plain(suite):
        from . import bonds

        by_name = {named[id(test)]: test for test in tests}
        kept = [by_name[name] for name in recorder.helpers_order(bonds.of_unittests(tests))]
    result = _Result(recorder, named, kept)
    with warnings.catch_warnings():
        if not sys.warnoptions:
            warnings.simplefilter("default")
        # The file's own suite may be of a class that does more than run its parts.
        if _is_plain(suite):
            _Claimed(test for test in kept if recorder.claim(named[id(test)])).run(result)
        elif not recorder.orders["helps"]:
            (suite if len(kept) == len(tests) else unittest.TestSuite(kept)).run(result)
    return result


def run(recorder: Recorder) -> int:
    path = recorder.orders["path"]
    results = []

    def run_tests(program: Any) -> None:
        if program.module:
            loader = unittest.defaultTestLoader
            fewer = program.testNames and (
                program.test.countTestCases()
                < loader.loadTestsFromModule(program.module).countTestCases()
            )
            left_out = ["what defaultTest leaves out"] if fewer else []
            _account_for(other_tests(program.module) + left_out, recorder)
        program.result = _run_suite(program.test, recorder)
        results.append(program.result)
        if program.exit:
            sys.exit(not program.result.wasSuccessful())

    folder, name = os.path.split(os.path.splitext(path)[0])
    while os.path.exists(os.path.join(folder, "__init__.py")):
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    sys.path[:0] = [entry for entry in (folder, os.getcwd()) if entry not in sys.path]
    sys.argv[:] = [path]
    try:
        with open(path, "rb") as stream:
            source = stream.read()
        if sys.flags.optimize and _has_assert(source):
            recorder.end("", "error", 0, "PYTHONOPTIMIZE would remove its assert statements")
            return 0
        if b"unittest.main(" in source:
            unittest.TestProgram.runTests = run_tests  # type: ignore[method-assign,assignment]
            if "." in name:
                runpy.run_module(name, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(path, run_name="__main__")
        if not results:
            module = _load(name, path)
            _account_for(other_tests(module), recorder)
            suite = unittest.defaultTestLoader.loadTestsFromModule(module)
            results.append(_run_suite(suite, recorder))
    except SystemExit as stop:
        if not results:
            raise
        return 1 if stop.code else 0
    except unittest.SkipTest as skip:
        recorder.end("", "skipped", 0, str(skip))
    except Exception as error:
        recorder.end("", "error", 0, f"{error!r}\n{traceback.format_exc()}".rstrip())
    return 0


def _has_assert(source: bytes) -> bool:
    import ast

    return any(isinstance(node, ast.Assert) for node in ast.walk(ast.parse(source)))


def _load(name: str, path: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
