"""End a fork as the interpreter would, in a quarter of the CPU time for a small file of tests.

Most of that time would go to freeing torch's own memory. Where skipping that loses nothing else,
it is skipped, and the rest of the shutdown is done here.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import glob
import io
import os
import re
import resource
import signal
import sys
import threading
import weakref
from typing import Any

from . import forking

# PyDLL keeps the interpreter's lock during a call, as exit handlers may expect.
_LIBC = ctypes.PyDLL(None)
_TIDY = {"numpy", "scipy", "torch"}
"""Their static destructors only free memory, unless they were built for coverage or the like."""
_SYSTEM = re.compile(
    rf"\[\w+\]|(|/usr|{re.escape(os.path.realpath(sys.base_prefix))})"
    r"/(bin|lib|lib64|lib/\w+-linux-gnu)/[^/]+"
)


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
        packages = [
            os.path.realpath(os.path.dirname(getattr(sys.modules[name], "__file__", None) or ""))
            for name in _TIDY.intersection(sys.modules)
        ]
        standard = os.path.realpath(os.path.join(os.path.dirname(os.__file__), "lib-dynload"))
        self._homes = tuple(home + end for home in (*packages, standard) for end in ("/", ".libs/"))
        self._libraries = _libraries()
        others = {path for path in self._libraries if not path.startswith(self._homes)}
        published = all(map(_is_published, packages)) and all(map(_SYSTEM.fullmatch, others))
        plain = frameworks <= _TIDY and not os.environ.get("LD_PRELOAD")
        self._tidy = plain and (published or _exits_silently())
        if not self._tidy:
            return
        registry = weakref.finalize._registry  # type: ignore[attr-defined]
        for finalizer, entry in list(registry.items()):
            # These take torch's own operators out of a table that is about to vanish.
            if getattr(entry.func, "__module__", "") == "torch.library":
                finalizer.atexit = False
        # C runs handlers last to first, so this one follows all that a test registers.
        self._handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._leave)
        self._owner = ctypes.c_void_p(id(self))
        _LIBC["__cxa_atexit"](self._handler, None, self._owner)

    def exit(self, code: int) -> None:
        """Never returns. A negative code is a signal to die of."""
        if code >= 0 and not self._may_be_brief():
            if self._tidy:  # The handler must not outlive the interpreter.
                _LIBC["__cxa_finalize"](self._owner)
            sys.exit(code)
        try:
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            if not flush():
                code = 120
            _release_modules()
            flush()
        finally:
            if code < 0:
                signal.signal(-code, signal.SIG_DFL)
                os.kill(os.getpid(), -code)
            self._code = code
            _LIBC.exit(code)

    def _may_be_brief(self) -> bool:
        """Tell whether the program kept off the cards, and to native code known to be tidy."""
        return (
            self._tidy
            and threading.active_count() == 1
            and not any(path.startswith("/dev/") for path in forking.open_files())
            and all(path.startswith(self._homes) for path in _libraries() - self._libraries)
        )

    def _leave(self, _: object) -> None:
        if self._code is not None:
            _LIBC.fflush(None)
            os._exit(self._code)


def _release_modules() -> None:
    """Run the finalizers of the program's objects, and flush the files that it left open."""
    modules: list[Any] = []
    while __name__ in sys.modules:
        module = sys.modules.popitem()[1]
        if type(module) is type(sys) and vars(module) is not globals():
            modules.append(weakref.ref(module))
    _flush_files()
    gc.collect()
    for module in filter(None, [reference() for reference in modules]):
        # Not a second name for a module of the template's.
        if sys.modules.get(vars(module).get("__name__", "")) is not module:
            vars(module).update({name: None for name in vars(module) if name != "__builtins__"})
    gc.collect()
    _flush_files()


def _flush_files() -> None:
    for item in gc.get_objects():
        if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                item.flush()


def _is_published(package: str) -> bool:
    """Tell a release's wheel from a local build, which is never tagged manylinux."""
    for path in glob.glob(f"{glob.escape(package)}-*.dist-info/WHEEL"):
        with open(path, "rb") as wheel:
            return b"manylinux" in wheel.read()
    return False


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
