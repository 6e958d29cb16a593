"""Running Paddle's test files in one process, each as if it had a process of its own."""

import functools
import inspect
import re
import sys
import unittest
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from opvet.backends.paddle.backend import paddle
from opvet.optest import imports, places
from opvet.optest.op_test import set_mode

_STATIC_MAIN = re.compile(rb"(?ms)^if __name__ == .__main__.:.*^\s+paddle\.enable_static\(\)")


@functools.cache
def _written_for_unittest(path: Path) -> bool:
    source = path.read_bytes()
    return b"unittest.main" in source and b"pytest" not in source


class Files:
    def __init__(self, stack: ExitStack) -> None:
        self.moved: set[str] = set()
        """The kinds of device that the files named, and did not get."""
        self._device = places.chosen()
        self._states: dict[Path, tuple[bool, Any]] = {}
        self._current: Path | None = None
        stack.callback(self._set, paddle.in_dynamic_mode(), paddle.get_default_dtype())
        stack.callback(setattr, sys, "path", list(sys.path))
        places.redirect(stack, self.moved)
        imports.install(stack)

    def before_import(self, path: Path) -> None:
        # Files import their neighbours by bare names, and Paddle's white_list from one level up.
        above = [path.parent.parent] if (path.parent.parent / "white_list").is_dir() else []
        sys.path += [str(each) for each in (path.parent, *above) if str(each) not in sys.path]
        self._set(True, "float32")

    def after_import(self, path: Path, found: list[Any]) -> None:
        if _written_for_unittest(path):
            # Its classes leave Paddle's mode to each other, in unittest's order.
            found.sort(key=lambda node: node.name)
        # pytest does not run the block in which many files choose the static graph.
        dynamic = paddle.in_dynamic_mode() and not _STATIC_MAIN.search(path.read_bytes())
        self._states[path] = dynamic, paddle.get_default_dtype()

    def is_helper(self, path: Path, value: Any) -> bool:
        """Whether this only looks like a test: a file for unittest has such helpers and mixins."""
        if inspect.isclass(value):
            looks = not issubclass(value, unittest.TestCase)
        else:
            looks = inspect.isfunction(value) and value.__code__.co_argcount > 0
        return looks and _written_for_unittest(path)

    def before_test(self, path: Path) -> None:
        if path != self._current and path in self._states:
            self._set(*self._states[path])
        self._current = path

    def _set(self, dynamic: bool, dtype: Any) -> None:
        set_mode(dynamic)
        paddle.set_default_dtype(dtype)
        paddle.set_device(self._device)
