"""The exit code of `unittest.main`, which would pass a run in which every test skipped."""

import sys
import traceback
import unittest
from typing import Any

from opvet.results import Exit


def guard(result: Any) -> None:
    """Have such a run exit as one that judged nothing. Other runners' results are left alone."""
    if not isinstance(result, unittest.TextTestResult) or "stopTestRun" in vars(result):
        return
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    if not any(isinstance(each, unittest.TestProgram) and each.exit for each in callers):
        return
    stop = result.stopTestRun

    def stop_or_exit() -> None:
        stop()
        # A skipped subtest or class fixture is listed too, though it is no test.
        skipped = [test for test, _ in result.skipped if _is_test(test)]
        if skipped and len(skipped) >= result.testsRun and result.wasSuccessful():
            reasons = dict.fromkeys(reason for _, reason in result.skipped)
            print("\nNothing was judged: all tests skipped.", *reasons, sep="\n  ", file=sys.stderr)
            sys.exit(Exit.NOTHING_JUDGED)

    vars(result)["stopTestRun"] = stop_or_exit


def _is_test(test: Any) -> bool:
    return isinstance(test, unittest.TestCase) and not hasattr(test, "test_case")
