"""End a fork as the interpreter would, less the slow freeing of the frameworks' own memory."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import os
import resource
import signal
import sys
import threading
import weakref
from typing import Any

from . import forking

_LIBC = ctypes.CDLL(None)
_TIDY = {"numpy", "scipy", "torch"}
"""Their static destructors only free memory, unless they were built for coverage or the like."""


def flush() -> bool:
    """Flush Python's and C's standard streams, and tell whether that worked."""
    _LIBC.fflush(None)
    try:
        for stream in (sys.stdout, sys.stderr):
            if stream and not getattr(stream, "closed", False):
                stream.flush()
    except Exception:
        return False
    return True


class Shutdown:
    """Made in the template, once it has imported all that it will."""

    def __init__(self, frameworks: set[str]) -> None:
        # The program's modules will be those after this one. Reading the others would copy them.
        sys.modules[__name__] = sys.modules.pop(__name__)
        self._code: int | None = None
        for finalizer, entry in list(weakref.finalize._registry.items()):  # type: ignore[attr-defined]
            # These take torch's own operators out of a table that is about to vanish.
            if getattr(entry.func, "__module__", "") == "torch.library":
                finalizer.atexit = False
        plain = frameworks <= _TIDY and not os.environ.get("LD_PRELOAD")
        if plain and "torch" in frameworks and _exits_silently():
            homes = [sys.modules[name].__file__ or "" for name in frameworks]
            homes.append(os.path.join(os.path.dirname(os.__file__), "lib-dynload", "any"))
            self._homes = tuple(os.path.dirname(os.path.realpath(file)) + "/" for file in homes)
            self._libraries = _libraries()
            # C runs handlers last to first, so this follows all that a test registers.
            self._handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._skip_destructors)
            _LIBC["__cxa_atexit"](self._handler, None, None)

    def exit(self, code: int) -> None:
        """Never returns. A negative code is a signal to die of."""
        try:
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            if not flush():
                code = 120
            self._release_modules()
            flush()
        finally:
            if code < 0:
                signal.signal(-code, signal.SIG_DFL)
                os.kill(os.getpid(), -code)
            self._code = code
            # Unlike os._exit, this runs C's exit handlers, which write gcov's data among others.
            _LIBC.exit(code)

    def _skip_destructors(self, _: object) -> None:
        """Leave now, unless the test used a card or native code that the trial did not cover."""
        on_card = any(path.startswith("/dev/") for path in forking.open_files())
        loaded = _libraries() - self._libraries
        if (
            self._code is not None
            and not on_card
            and all(p.startswith(self._homes) for p in loaded)
        ):
            _LIBC.fflush(None)
            os._exit(self._code)

    def _release_modules(self) -> None:
        """Run the finalizers of the program's objects, and flush the files that it left open."""
        modules: list[Any] = []
        while __name__ in sys.modules:
            module = sys.modules.popitem()[1]
            modules += [weakref.ref(module)] if type(module) is type(sys) else []
        del modules[-1:]
        _flush_files()
        gc.collect()
        for module in filter(None, [reference() for reference in modules]):
            for name in [name for name in vars(module) if name != "__builtins__"]:
                vars(module)[name] = None
        gc.collect()
        _flush_files()


def _flush_files() -> None:
    for item in gc.get_objects():
        if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                item.flush()


def _exits_silently() -> bool:
    """Run C's exit handlers in a trial fork, which dies if they write a byte to any file."""
    pid = os.fork()
    if not pid:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        signal.alarm(10)
        for limit in (resource.RLIMIT_FSIZE, resource.RLIMIT_CORE):
            resource.setrlimit(limit, (0, 0))
        _LIBC.exit(0)
    return os.waitpid(pid, 0)[1] == 0


def _libraries() -> set[str]:
    """Name the files that hold this process's code."""
    with open("/proc/self/maps", "rb") as maps:
        lines = (line.split(None, 5) for line in maps.read().split(b"\n") if b" r-xp " in line)
        return {os.fsdecode(fields[5]) for fields in lines if len(fields) > 5}
