"""The process in which a script runs as it would under `python SCRIPT ARG...`.

Nothing numeric is loaded before the script imports PyTorch, so what it sets in the environment
first still counts.
"""

import atexit
import builtins
import os
import sys
import traceback
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from types import ModuleType

import msgspec

from opvet.checking.workers import heartbeat
from opvet.errors import UsageError
from opvet.shadowing.imports import when_imported
from opvet.shadowing.log import Log
from opvet.shadowing.settings import Settings


class Order(msgspec.Struct):
    settings: Settings
    references: str | None
    journal: str
    activity: str


def _watch(order: Order, log: Log, stack: ExitStack) -> None:
    from opvet.shadowing.pairs import load_references
    from opvet.shadowing.watching import watching

    try:
        references = load_references(order.references) if order.references else {}
        stack.enter_context(watching(order.settings, references, log))
    except UsageError as error:
        # The script might catch an exception, and go on unwatched.
        log.progress.misuse = str(error)
        log.changed()
        os._exit(2)


def main() -> None:
    order, path = msgspec.json.decode(sys.argv[1], type=Order), os.path.abspath(sys.argv[2])
    sys.argv = sys.argv[2:]
    sys.orig_argv = [sys.orig_argv[0], *sys.argv]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    stack, process = ExitStack(), os.getpid()
    log = Log(stack.enter_context(open(order.journal, "ab", buffering=0)))  # noqa: SIM115
    heartbeat.keep_in(order.activity)
    stack.enter_context(when_imported("torch", lambda _: _watch(order, log, stack)))
    # This comes after the script's own threads and exit handlers.
    atexit.register(stack.close)
    module, loader = ModuleType("__main__"), SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __loader__=loader, __builtins__=builtins, __cached__=None)
    sys.modules["__main__"] = module
    try:
        exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    except Exception as error:
        if os.getpid() == process:
            log.progress.error = "".join(traceback.format_exception_only(error)).strip()[:2000]
            log.changed()
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)
