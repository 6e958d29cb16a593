"""When a fork is safe.

It is not if the imports opened a file or a device, mapped shared memory, started a thread or made a
temporary folder. A gcov build may be forked, and gives equal counts.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Container

FRAMEWORKS = {"numpy", "scipy", "torch", "paddle", "jax", "triton", "onnx"}
RUNNERS = {"_opvet", "pytest", "unittest"}
"""Imported early too, but they read no settings until they are called."""

_ALWAYS_LOADED = {
    *sys.builtin_module_names,
    "__main__",
    "os",
    "abc",
    "io",
    "site",
    "stat",
    "codecs",
}


def _descriptors() -> dict[int, str]:
    found = {}
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found[int(fd)] = os.readlink(f"/proc/self/fd/{fd}")
    return found


def open_files() -> set[str]:
    """Name the open files that hold state."""
    return set(_descriptors().values()) - {os.devnull, "/dev/urandom"}


def copies_of(fd: int) -> list[int]:
    paths = _descriptors()
    return [other for other, path in paths.items() if path == paths[fd]]


def shadowed(folder: str, names: Container[str]) -> str | None:
    """Tell of a module in `folder` that a cold start would load in place of a loaded one."""
    for entry in os.listdir(folder) if os.path.isdir(folder) else ():
        name, path = entry.partition(".")[0], os.path.join(folder, entry)
        if name not in names or name in _ALWAYS_LOADED:
            continue
        if entry.endswith((".py", ".so")) or os.path.isfile(os.path.join(path, "__init__.py")):
            origin = getattr(sys.modules.get(name), "__file__", None) or ""
            if not os.path.realpath(origin).startswith(os.path.realpath(path)):
                return f"{path} hides a module that is already imported"
    return None


def tracing() -> str | None:
    monitoring = getattr(sys, "monitoring", None)
    # opvet's own tracer has seen the imports, and hands them on to each fork.
    hooks = [hook for hook in (sys.gettrace(), sys.getprofile()) if not hasattr(hook, "opvet")]
    tools = set(map(monitoring.get_tool, range(6))) if monitoring else set()
    if any(hooks) or tools - {None, "opvet"}:
        return "a coverage tool must see the imports"
    return None


def doubt(files_before: set[str]) -> str | None:
    """Name anything in this process that forks would share or lose."""
    for path in sorted(open_files() - files_before):
        return f"importing opened {path}"
    with open("/proc/self/maps", "rb") as maps:
        if b" rw-s " in maps.read():
            return "importing mapped shared memory"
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
