"""Ask pytest which files it would collect, without importing any but the conftest files."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

import pytest


class _Lister:
    def __init__(self) -> None:
        self.files: dict[str, bool] = {}
        """For each, whether it is a module of tests, and not only of doctests or the like."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        if not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
            return None
        # pytest 6 has no path, and exports no class of report.
        path = str(getattr(collector, "path", None) or collector.fspath)
        of_tests = type(collector).__name__ != "DoctestModule"
        self.files[path] = self.files.get(path, False) or of_tests
        return sys.modules["_pytest.reports"].CollectReport(collector.nodeid, "passed", None, [])


def main(output: str, *arguments: str) -> None:
    sys.path.insert(0, os.getcwd())
    lister = _Lister()
    pytest.main(["--collect-only", *arguments], plugins=[lister])
    with open(output, "w") as stream:
        json.dump(lister.files, stream)
