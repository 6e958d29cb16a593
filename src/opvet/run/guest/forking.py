"""When a fork is safe, and how to make one begin and end as a fresh interpreter would."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import os
import random
import signal
import sys
import threading
from typing import Any, NoReturn

RUNNERS = {"_opvet", "pytest", "unittest"}
"""Imported early too, but they read no settings until they are called."""

ALWAYS_LOADED = {*sys.builtin_module_names, "__main__", "os", "abc", "io", "site", "stat", "codecs"}

_LIBC = ctypes.CDLL(None)


def open_files() -> set[str]:
    found = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found.add(os.readlink(f"/proc/self/fd/{fd}"))
    return found


def shadowed(folder: str, names: set[str]) -> str | None:
    """Tell of a module in `folder` that a cold start would load in place of a loaded one."""
    for entry in os.listdir(folder) if os.path.isdir(folder) else ():
        name, path = entry.partition(".")[0], os.path.join(folder, entry)
        if name not in names or name in ALWAYS_LOADED:
            continue
        if entry.endswith((".py", ".so")) or os.path.isfile(os.path.join(path, "__init__.py")):
            origin = getattr(sys.modules.get(name), "__file__", None) or ""
            if not os.path.realpath(origin).startswith(os.path.realpath(path)):
                return f"{path} hides a module that is already imported"
    return None


def tracing() -> str | None:
    monitoring = getattr(sys, "monitoring", None)
    if (
        sys.gettrace()
        or sys.getprofile()
        or (monitoring and any(map(monitoring.get_tool, range(6))))
    ):
        return "a coverage tool must see the imports"
    return None


def doubt(files_before: set[str]) -> str | None:
    """Name anything in this process that forks would share or lose."""
    for path in sorted(open_files() - files_before):
        return f"importing opened {path}"
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax._src.xla_bridge")
    for device in ("cuda", "xpu"):
        if getattr(getattr(torch, device, None), "is_initialized", bool)():
            return f"importing initialised torch.{device}"
    if getattr(jax, "backends_are_initialized", bool)():
        return "importing initialised JAX's backends"
    weakref = sys.modules.get("weakref")
    for cleanup in weakref.finalize._registry.values() if weakref else ():
        if "TemporaryDirectory" in getattr(cleanup.func, "__qualname__", ""):
            return "importing made a temporary folder"
    # Libraries that survive a fork, such as OpenBLAS, stop their threads when they see one coming.
    pid = os.fork()
    if not pid:
        os._exit(0)
    os.waitpid(pid, 0)
    if _threads() > 1 and (threading.Event().wait(0.05) or _threads() > 1):
        return "importing started a thread"
    return tracing()


def _threads() -> int:
    return len(os.listdir("/proc/self/task"))


class Seeds:
    """The global random generators, each of which a fresh process seeds from the system."""

    def __init__(self) -> None:
        self._state = random.getstate()

    def doubt(self) -> str | None:
        """Tell if an import chose a seed, which `renew` would undo."""
        numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
        if (
            random.getstate() != self._state
            # Seeding from the system sets just this bit of the first word.
            or (numpy and numpy.get_state()[1][0] != 1 << 31)
            or (hasattr(torch, "initial_seed") and torch and torch.initial_seed() < 1 << 32)
        ):
            return "importing used or seeded a random generator"
        return None

    def renew(self) -> None:
        # Python itself reseeds `random` after a fork. Devices' generators do not exist yet.
        seed = int.from_bytes(os.urandom(8), "big")
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if hasattr(sys.modules.get("torch"), "default_generator"):
            sys.modules["torch"].default_generator.manual_seed(seed)
        for name in ("paddle.base.core", "paddle.fluid.core"):
            if name in sys.modules:
                sys.modules[name].default_cpu_generator().manual_seed(seed >> 1)
                break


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


class Ending:
    """The interpreter's shutdown, less the slow dismantling of the modules imported so far."""

    def __init__(self) -> None:
        self._inherited = set(sys.modules) - {"__main__"}

    def exit(self, code: int) -> NoReturn:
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
            # Unlike os._exit, this runs C's exit handlers, which write gcov's data among others.
            _LIBC.exit(code)
        raise AssertionError

    def _release_modules(self) -> None:
        """Run the finalizers of the program's objects, and flush the files that it left open."""
        import weakref

        names = [name for name in sys.modules if name not in self._inherited]
        modules: list[Any] = [
            weakref.ref(sys.modules.pop(name))
            for name in names
            if type(sys.modules[name]) is type(sys)
        ]
        self._flush_files()
        gc.collect()
        for module in filter(None, [reference() for reference in reversed(modules)]):
            for name in [name for name in vars(module) if name != "__builtins__"]:
                vars(module)[name] = None
        gc.collect()
        self._flush_files()

    @staticmethod
    def _flush_files() -> None:
        for item in gc.get_objects():
            if type(item) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with contextlib.suppress(OSError, ValueError):
                    item.flush()
