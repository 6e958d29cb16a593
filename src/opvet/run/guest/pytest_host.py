"""Start pytest in a template, and fork as late as no code but pytest's own has run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import pytest

from . import pytest_plugin
from .cases import Recorder

_STATELESS = {
    *("_opvet", "_pytest", "pytest", "opvet", "xdist", "_hypothesis_pytestplugin", "anyio"),
    *("pytest_asyncio", "pytest_mock", "pytest_subtests", "pytest_timeout"),
}
"""Plugins that start a session without making anything that its forks would share."""


class _Host:
    def __init__(self, fork: Callable[[bool], list[str]], plugin: pytest_plugin.Plugin, late: bool):
        self._fork, self._plugin, self._late = fork, plugin, late
        self._stateless = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Any:
        options = early_config.known_args_namespace
        plugins = filter(None, early_config.pluginmanager.get_plugins())
        homes = {getattr(p, "__name__", type(p).__module__).partition(".")[0] for p in plugins}
        self._stateless = homes <= _STATELESS
        self._late = self._late and self._stateless and not options.noconftest
        if self._late:
            options.noconftest = True
        else:
            args[-1] = self._take_a_file(options)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: Any) -> Any:
        if self._late:
            config, options = session.config, session.config.known_args_namespace
            config.args[-1] = config.option.file_or_dir[-1] = self._take_a_file(options)
            options.noconftest = False
            config.pytest_load_initial_conftests(config)
        yield

    def _take_a_file(self, options: Any) -> str:
        self._plugin.recorder = Recorder(self._fork(self._stateless)[-1])
        path = sys.argv[-1] = options.file_or_dir[-1] = self._plugin.recorder.orders["path"]
        return str(path)


def host(fork: Callable[[bool], list[str]], root: str, conftests: str, *arguments: str) -> int:
    """`conftests` is "late" if they can be loaded once the session has started."""
    plugin = pytest_plugin.Plugin()
    # pytest 6, which has no version_tuple, would remember that there were none.
    late = conftests == "late" and hasattr(pytest, "version_tuple")
    code = pytest_plugin.main([*arguments, root], plugin, _Host(fork, plugin, late))
    plugin.recorder.finish()
    return code
