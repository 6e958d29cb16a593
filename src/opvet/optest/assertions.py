"""Noticing whether a test that makes no check asserts anything of its own."""

import ast
import functools
import inspect
import re
import sys
import sysconfig
import textwrap
from types import CodeType, FrameType
from typing import Any

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
_INSTALLED = re.compile(r"/(site|dist)-packages/")


class AssertionWatch:
    """Watches calls until the first assertion or check, so that it costs next to nothing."""

    def __init__(self) -> None:
        # If a profiler has the hook, the test gets the benefit of the doubt.
        self.seen = self._taken = sys.getprofile() is not None

    def start(self) -> None:
        if not self._taken:
            sys.setprofile(self._event)

    def stop(self) -> None:
        if not self._taken:
            sys.setprofile(None)

    def _event(self, frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code.co_name.startswith(("assert", "raises", "check_out_")):
            self.seen = frame.f_back is not None and _is_users(frame.f_back)
        elif event == "return" and _is_users(frame):
            self.seen = _has_asserted(frame.f_code, frame.f_lineno)
        if self.seen:
            self.stop()


def _is_users(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    file = frame.f_code.co_filename
    # A system's or a user's packages lie outside the environment's own folders.
    return package != "opvet" and not (file.startswith(_LIBRARIES) or _INSTALLED.search(file))


@functools.cache
def _has_asserted(code: CodeType, last_line: int) -> bool:
    """Whether a function that returned on this line has passed an unconditional `assert`."""
    try:
        (function,) = ast.parse(textwrap.dedent(inspect.getsource(code))).body
    except (OSError, SyntaxError, ValueError):
        return False
    waiting = list(getattr(function, "body", ()))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Assert) and code.co_firstlineno + node.lineno - 1 <= last_line:
            return True
        if isinstance(node, ast.For | ast.With | ast.Try):
            waiting += node.body
    return False
