"""What Python's audit events show of a test: files, native code, children and compilers."""

from __future__ import annotations

import os
import sys
from posix import getcwd, stat  # Tests replace those of os.

from . import marks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any, Protocol

    from .calls import Calls

    class Tracer(Protocol):
        calls: Calls
        names: set[str]

        def is_ours(self, path: str) -> bool: ...
        def note(self, number: int, path: str = "", lasting: bool = False) -> None: ...
        def explain(self, path: str) -> None: ...
        def hand_over(self, code: CodeType, compiles: bool) -> None: ...


_LOADERS = {"importlib", "_frozen_importlib_external", "zipimport", "runpy", "_pytest", "_opvet"}
_LOADERS |= {"coverage", "pytest", "warnings", "hypothesis", "site"}
"""They open sources and list folders to run or report on them, which the tracer sees."""
_PLUMBING = {"pathlib", "os", "glob", "io", "codecs", "tokenize", "linecache", "inspect", "pkgutil"}
_PLUMBING |= {"py", "doctest", "contextlib"}
"""They open files for their callers."""
TRANSPARENT = {"_pytest", "pluggy", "_opvet", "_opvet_reach", "unittest", "doctest", "hypothesis"}
TRANSPARENT |= {"contextlib", "typing", "typing_extensions", "dataclasses", "mock", "coverage"}
TRANSPARENT |= {"abc", "enum", "asyncio", "types", "warnings", "traceback", "bdb", "pdb"}
"""They look at functions or wrap them, but neither compile them nor keep their results."""
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_FUNCTION = type(lambda: None)


def package_of(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0] if frame else ""


def _reads_resources(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("importlib.resources")


class Auditor:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def hook(self) -> Callable[[str, Any], None]:
        handlers: dict[str, Callable[[Any], None]] = {
            "open": self._open,
            "os.listdir": self._list,
            "os.scandir": self._list,
            "sqlite3.connect": self._open,
            "import": self._import,
            "ctypes.dlopen": self._dlopen,
            "subprocess.Popen": self._spawn,
            "os.exec": self._spawn,
            "os.posix_spawn": self._spawn,
            "os.system": lambda arguments: self._tracer.note(marks.NATIVE),
            "os.kill": self._kill,
            "os.killpg": self._kill,
            "sys.settrace": self._settrace,
            "sys.setprofile": self._setprofile,
            "exec": self._exec,
            "function.__new__": self._exec,
        }

        def audit(event: str, arguments: Any) -> None:
            if event == "object.__getattr__":  # By far the most frequent.
                if arguments[1] == "__code__":
                    self._code(arguments[0])
            elif event in handlers:
                try:
                    handlers[event](arguments)
                except (OSError, ValueError, TypeError):
                    return  # The call itself will refuse such arguments.

        return audit

    def _caller(self) -> FrameType | None:
        return sys._getframe(2).f_back

    def _is_loading(self, frame: FrameType | None) -> bool:
        while frame and (package_of(frame) in _PLUMBING or _reads_resources(frame)):
            frame = frame.f_back
        return frame is None or package_of(frame) in _LOADERS

    def _absolute(self, path: Any) -> str:
        name = os.fsdecode(path)
        return name if name.startswith("/") else f"{getcwd()}/{name}"

    def _open(self, arguments: Any) -> None:
        if isinstance(arguments[0], int):
            return
        path, tracer = self._absolute(arguments[0]), self._tracer
        compiled = path.endswith(".pyc")
        if tracer.is_ours(path) if compiled else path.rpartition("/")[2] in tracer.names:
            stat(path)
            if compiled:  # If it was moved with its tree, its code names the old place.
                tracer.calls.begin()
            if arguments[1:]:  # SQLite may open its file any number of times.
                tracer.explain(path)
            if not compiled and not (path.endswith(".py") and self._is_loading(self._caller())):
                # linecache opens a source only for the first test that asks.
                tracer.note(marks.READ, path, lasting=path.endswith(".py"))

    def _list(self, arguments: Any) -> None:
        if not isinstance(arguments[0], int):
            path = self._absolute(arguments[0] or ".") + "/"
            if self._tracer.is_ours(path) and not self._is_loading(self._caller()):
                self._tracer.note(marks.READ, path)

    def _import(self, arguments: Any) -> None:
        if arguments[1] and not arguments[1].startswith(os.path.dirname(os.__file__) + "/lib-"):
            self._tracer.note(marks.LIBRARY, arguments[1])

    def _dlopen(self, arguments: Any) -> None:
        if arguments[0]:
            name = os.fsdecode(arguments[0])
            self._tracer.note(marks.LIBRARY, self._absolute(name) if "/" in name else name)

    def _spawn(self, arguments: Any) -> None:
        program, words, env = os.fsdecode(arguments[0]), arguments[1], arguments[-1]
        if not os.path.basename(program).startswith("python"):
            folder = arguments[2] if len(arguments) > 3 and arguments[2] else getcwd()
            found = os.path.join(self._absolute(folder), program) if "/" in program else program
            self._tracer.note(marks.PROGRAM, found)
        else:
            options = [str(word) for word in words[1:2] if str(word)[:2] not in ("-c", "-m")]
            if any(word[:1] == "-" and set(word) & set("IES") for word in options):
                self._tracer.note(marks.BLIND)
        if env is None:
            return
        search = os.fsdecode(env.get("PYTHONPATH", ""))
        if marks.LOG not in env or (len(arguments) < 4 and _STARTUP not in search):
            self._tracer.note(marks.BLIND)
        elif _STARTUP not in search:  # Popen reads the variables only after this event.
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, search]))

    def _kill(self, arguments: Any) -> None:
        if arguments[1]:  # A program that is killed writes no counters.
            self._tracer.note(marks.NATIVE)

    def _settrace(self, arguments: Any) -> None:
        # These two put back or pass on the function that they find.
        if package_of(self._caller()) not in ("doctest", "threading", "_opvet_reach"):
            self._tracer.calls.fall_back()

    def _setprofile(self, arguments: Any) -> None:
        if package_of(self._caller()) not in ("threading", "_opvet_reach"):
            self._tracer.calls.lose_profile()

    def _exec(self, arguments: Any) -> None:
        if self._tracer.is_ours(getattr(arguments[0], "co_filename", "<")):
            self._tracer.calls.begin()

    def _code(self, function: Any) -> None:
        """Numba, Dynamo and JAX read a function's code, and may never call it."""
        frame = sys._getframe(1).f_back
        reader = package_of(frame)
        if reader in TRANSPARENT or type(function) is not _FUNCTION:
            return
        for_source = False
        while frame and package_of(frame) == "inspect":
            for_source |= frame.f_code.co_name == "findsource"
            frame = frame.f_back
        if frame is None or package_of(frame) in TRANSPARENT:
            return
        ours = self._tracer.is_ours(frame.f_code.co_filename)
        if for_source or reader != "inspect":
            self._tracer.hand_over(function.__code__, compiles=not ours)
