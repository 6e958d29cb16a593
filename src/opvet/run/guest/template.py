"""An interpreter that imports the frameworks once, and forks for each Python program.

A fork must be unable to tell that it was not started cold. Where that is in doubt, the template
or the fork sends "refuse", and opvet starts the program cold.
"""

from __future__ import annotations

import builtins
import gc
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from . import forking, tree
from .launcher import Launcher
from .wire import Wire

if TYPE_CHECKING:
    from .launcher import Request


def main(fd: str, mark: str, first_folder: str, *modules: str) -> None:
    tree.set_mark(int(mark))
    os.set_inheritable(int(fd), False)
    wire = Wire(int(fd))
    search_first = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    # What this package imported must not hide a module of the same name beside the program.
    hidden = forking.shadowed(first_folder, set(sys.modules) - forking.ALWAYS_LOADED)
    if search_first:
        sys.path.insert(0, first_folder)
    files = forking.open_files()
    seeds = forking.Seeds()
    try:
        _import(modules)
        doubt = hidden or seeds.doubt() or forking.doubt(files)
    except BaseException as error:
        doubt = f"importing raised {error!r}"
    if doubt:
        wire.send("refuse", 0, doubt)
        os._exit(0)
    with open("/proc/self/fd/1", "rb") as output:
        printed = output.read()
    ending = forking.Ending()
    environ, path = dict(os.environ), list(sys.path)
    gc.freeze()  # A collection in a fork would otherwise copy every page of the frameworks.

    def fork(request: Request, output: int) -> int:
        pid = os.fork()
        if not pid:
            os.setpgid(0, 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
        return pid

    launcher = Launcher(wire, fork)
    wire.send("ready", 0)
    request = launcher.serve()
    if request is None:
        if launcher.groups:
            tree.Ending(range(0), launcher.groups, grace=2).wait()
        os._exit(0)
    os.write(2, printed)
    seeds.renew()
    frameworks = {name.partition(".")[0] for name in modules} - forking.RUNNERS
    _guard_imports(frameworks, environ, path, wire, request["mark"])
    ending.exit(_run(request["program"]))


def _import(modules: tuple[str, ...]) -> None:
    collecting = gc.isenabled()
    gc.disable()  # Importing makes many objects and next to no garbage.
    for name in modules:
        importlib.import_module(name)
    if collecting:
        gc.enable()
    forking.flush()


def _guard_imports(
    frameworks: set[str], environ: dict[str, str], path: list[str], wire: Wire, mark: int
) -> None:
    """Give up if, where the program imports a framework, a real import could go differently."""
    if not frameworks:
        os.close(wire.fd)
        return
    real_import = builtins.__import__
    loaded = {name: module for name, module in sys.modules.items() if "." not in name}

    def doubt() -> str | None:
        changed = {name for name, _ in os.environ.items() ^ environ.items()}
        changed -= {"PYTEST_VERSION", "PYTEST_CURRENT_TEST"}
        if changed:
            return f"{min(changed)} is set before the frameworks are imported"
        if any(sys.modules.get(name) is not loaded[name] for name in frameworks):
            return "a framework is replaced in sys.modules"
        added = [folder for folder in sys.path[: sys.path.index(path[-1])] if folder not in path]
        hidden = (forking.shadowed(folder, set(loaded)) for folder in added)
        return forking.tracing() or next(filter(None, hidden), None)

    def guarded_import(name: str, *arguments: Any, **options: Any) -> Any:
        top = name.partition(".")[0]
        level = arguments[3] if len(arguments) > 3 else options.get("level", 0)
        if top in frameworks and not level:
            reason = doubt() if path[-1] in sys.path else "sys.path is replaced"
            if reason:
                wire.send("refuse", mark, reason)
                os._exit(1)
            frameworks.remove(top)
            if not frameworks:
                os.close(wire.fd)
                if builtins.__import__ is guarded_import:
                    builtins.__import__ = real_import
        return real_import(name, *arguments, **options)

    builtins.__import__ = guarded_import


def _run(program: list[str]) -> int:
    """Do what the interpreter does with these arguments, and return the exit code."""
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__dict__.update(__builtins__=builtins, __annotations__={})
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[sys.orig_argv.index(sys.argv[0]) :] = program
    try:
        if program[0] == "-m":
            sys.argv[:] = ["-m", *program[2:]]
            importlib.import_module("runpy")._run_module_as_main(program[1])
        else:
            sys.argv[:] = program
            script = program[0] if sys.version_info < (3, 9) else os.path.abspath(program[0])
            loader = importlib.import_module("importlib.machinery").SourceFileLoader
            main.__loader__ = source = loader("__main__", script)
            main.__dict__.update(__file__=script, __cached__=None)
            exec(source.source_to_code(source.get_data(script), script), main.__dict__)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return (stop.code or 0) & 0xFF
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        own_frames_removed = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(own_frames_removed), own_frames_removed)
        return -2 if isinstance(error, KeyboardInterrupt) else 1
    return 0
