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

from . import forking, shutdown, tree
from .launcher import Launcher
from .seeds import Seeds
from .wire import Wire

if TYPE_CHECKING:
    from .launcher import Request


def main(fd: str, mark: str, first_folder: str, modules: str, *host: str) -> None:
    """`host` names a sibling, and its arguments, that does more of the common work, then forks."""
    tree.set_mark(int(mark))
    os.set_inheritable(int(fd), False)
    template = Template(Wire(int(fd)), first_folder, modules.split(","))
    try:
        if host:
            code = importlib.import_module(f"{__package__}.{host[0]}").host(
                template.fork, *host[1:]
            )
        else:
            code = _run(template.fork())
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            code = (stop.code or 0) & 0xFF
        else:
            print(stop.code, file=sys.stderr)
            code = 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        code = -2 if isinstance(error, KeyboardInterrupt) else 1
    if template.shutdown is None:
        os._exit(1)
    template.shutdown.exit(code)


class Template:
    def __init__(self, wire: Wire, first_folder: str, modules: list[str]) -> None:
        self._wire = wire
        self.shutdown: shutdown.Shutdown | None = None
        self._frameworks = {name.partition(".")[0] for name in modules} - forking.RUNNERS
        # What this package imported must not hide a module of the same name beside the program.
        self._refuse_if(forking.shadowed(first_folder, set(sys.modules)))
        if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
            sys.path.insert(0, first_folder)
        self._files, self._seeds = forking.open_files(), Seeds()
        collecting = gc.isenabled()
        gc.disable()  # Importing makes many objects and next to no garbage.
        try:
            for name in modules:
                importlib.import_module(name)
        except BaseException as error:
            self._refuse_if(f"importing raised {error!r}")
        gc.freeze()  # A collection in a fork would copy every page of the frameworks.
        if collecting:
            gc.enable()
        self._environ, self._path = dict(os.environ), list(sys.path)

    def fork(self, stateless: bool = True) -> list[str]:
        """Serve opvet. Return only in a fork, with the arguments of its program.

        `stateless` is whether the host has loaded only code that cares nothing for the cards.
        """
        shutdown.flush()
        self._refuse_if(forking.doubt(self._files) or self._seeds.doubt())
        with open("/proc/self/fd/1", "rb") as output:
            printed = output.read()
        outputs = forking.copies_of(1)
        self._loaded = {name: module for name, module in sys.modules.items() if "." not in name}
        self.shutdown = shutdown.Shutdown(self._frameworks)
        gc.freeze()

        def start(request: Request, output: int) -> int:
            pid = os.fork()
            if not pid:
                os.setpgid(0, 0)
                for fd in outputs:
                    os.dup2(output, fd, inheritable=fd <= 2)
            return pid

        launcher = Launcher(self._wire, start)
        self._wire.send("ready", 0, stateless and not self._frameworks)
        request = launcher.serve()
        if request is None:
            if launcher.groups:
                tree.Termination(range(0), launcher.groups, grace=2).wait()
            os._exit(0)
        os.write(2, printed)
        self._seeds.renew()
        os.environ.update(request["env"])
        self._environ.update(request["env"])
        tracer = getattr(sys.modules.get("_opvet_reach.tracer"), "current", None)
        if tracer:
            tracer.adopt()
        self._guard_imports(request["mark"])
        return list(request["program"])

    def _refuse_if(self, doubt: str | None, mark: int = 0) -> None:
        if doubt:
            self._wire.send("refuse", mark, doubt)
            os._exit(1)

    def _guard_imports(self, mark: int) -> None:
        """Give up if, where the program imports a framework, a real import could go otherwise."""
        real_import, awaited = builtins.__import__, set(self._frameworks)

        def guarded_import(name: str, *arguments: Any, **options: Any) -> Any:
            top = name.partition(".")[0]
            level = arguments[3] if len(arguments) > 3 else options.get("level", 0)
            if top in awaited and not level:
                self._refuse_if(self._import_doubt(top), mark)
                awaited.remove(top)
                if not awaited:
                    os.close(self._wire.fd)
                    if builtins.__import__ is guarded_import:
                        builtins.__import__ = real_import
            return real_import(name, *arguments, **options)

        if awaited:
            builtins.__import__ = guarded_import
        else:
            os.close(self._wire.fd)

    def _import_doubt(self, framework: str) -> str | None:
        changed = {name for name, _ in os.environ.items() ^ self._environ.items()}
        changed -= {"PYTEST_VERSION"}
        if changed:
            return f"{min(changed)} is set before {framework} is imported"
        if (
            sys.modules.get(framework) is not self._loaded[framework]
            or self._path[-1] not in sys.path
        ):
            return f"{framework} is replaced before it is imported"
        ahead = sys.path[: sys.path.index(self._path[-1])]
        hidden = (
            forking.shadowed(folder, self._loaded) for folder in ahead if folder not in self._path
        )
        return forking.tracing() or next(filter(None, hidden), None)


def _run(program: list[str]) -> int:
    """Do what the interpreter does with these arguments."""
    del sys.modules["__main__"]
    main = sys.modules["__main__"] = type(sys)("__main__")
    main.__dict__.update(__builtins__=builtins, __annotations__={})
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[sys.orig_argv.index(sys.argv[0]) :] = program
    if program[0] == "-m":
        sys.argv[:] = ["-m", *program[2:]]
        importlib.import_module("runpy")._run_module_as_main(program[1])
        return 0
    sys.argv[:] = program
    script = program[0] if sys.version_info < (3, 9) else os.path.join(os.getcwd(), program[0])
    source = importlib.import_module("importlib.machinery").SourceFileLoader("__main__", script)
    main.__dict__.update(__file__=script, __cached__=None, __loader__=source)
    exec(source.source_to_code(source.get_data(script), script), main.__dict__)
    return 0
