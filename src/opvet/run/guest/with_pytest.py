"""Run a file's tests with pytest 6 or later, or with unittest where pytest is not installed."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable

from .cases import Recorder

_INSTALLED = importlib.util.find_spec("pytest") is not None
if _INSTALLED:
    from . import pytest_host, pytest_plugin
else:
    from . import with_unittest


def run(recorder: Recorder) -> int:
    if _INSTALLED:
        return pytest_plugin.run(recorder)
    if recorder.orders["needs_pytest"]:
        cure = "install it, or choose another interpreter with --python"
        recorder.end("", "error", 0, f"{sys.executable} has no pytest: {cure}")
        return 0
    return with_unittest.run(recorder)


def host(fork: Callable[[bool], list[str]], *arguments: str) -> int:
    """In a template, start pytest before forking."""
    if _INSTALLED:
        return pytest_host.host(fork, *arguments)
    recorder = Recorder(fork(True)[-1])
    code = run(recorder)
    recorder.finish()
    return code
