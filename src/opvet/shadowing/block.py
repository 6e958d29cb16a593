"""`with opvet.shadow() as report:`, and the watching that it shares with the command."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from msgspec import structs
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from opvet.errors import UsageError
from opvet.results import Report
from opvet.shadowing.log import Log, require_savable
from opvet.shadowing.pairs import Function, Pairs
from opvet.shadowing.session import Session
from opvet.shadowing.settings import Settings
from opvet.shadowing.watch import Watch

_running: list[Session] = []


def _leave_to_the_parent() -> None:
    for session in _running:
        session.active = False


os.register_at_fork(after_in_child=_leave_to_the_parent)


@contextmanager
def watching(settings: Settings, references: Mapping[Any, Function], log: Log) -> Iterator[None]:
    """Judge the calls of this thread, of autograd's, and of those that start meanwhile."""
    if any(session.active for session in _running):
        raise UsageError("this program is being shadowed already")
    session = Session(settings, log)
    pairs = Pairs(session, references)
    watch, start = Watch(session, pairs), threading.Thread.start

    def start_watched(thread: threading.Thread) -> None:
        # A daemon may be stopped in the middle of PyTorch's code as Python exits, which aborts.
        if not thread.daemon:
            thread.run = watch.in_this_thread()(thread.run)  # type: ignore[method-assign]
        start(thread)

    with ExitStack() as stack:
        _running.append(session)
        stack.callback(_running.remove, session)
        stack.enter_context(register_optimizer_step_pre_hook(session.places.before_step))
        stack.enter_context(register_optimizer_step_post_hook(session.places.after_step))
        pairs.install(stack)
        threading.Thread.start = start_watched  # type: ignore[method-assign, assignment]
        stack.callback(setattr, threading.Thread, "start", start)
        with watch:
            try:
                yield
            finally:
                if session.active:
                    session.tell_progress()
                session.active = False


@contextmanager
def shadow(
    *,
    references: Mapping[Any, Function] | None = None,
    every: int | None = None,
    arithmetic: Sequence[str] = (),
    strict: bool = False,
    watch_nan: bool = True,
    save: str | os.PathLike[str] | None = None,
    save_values: bool = False,
    scripts: str | os.PathLike[str] | None = None,
) -> Iterator[Report]:
    """Judge the PyTorch operator calls in a block, each on the inputs that it gets.

    The report is filled in as the block ends, even by an exception. docs/shadow.md has the options.
    """
    settings = Settings(
        every=every,
        arithmetic=(arithmetic,) if isinstance(arithmetic, str) else tuple(arithmetic),
        strict=strict,
        watch_nan=watch_nan,
        save=os.path.abspath(save) if save else None,
        save_values=save_values,
        scripts=os.path.abspath(scripts) if scripts else None,
    )
    if settings.save:
        require_savable(Path(settings.save))
    log, start, ended = Log(), time.perf_counter(), False
    report = Report(command="shadow", missing=["the block has not ended"])
    try:
        with watching(settings, references or {}, log):
            yield report
        ended = True
    finally:
        for name, value in structs.asdict(log.report()).items():
            setattr(report, name, value)
        report.seconds = time.perf_counter() - start
        report.missing += ["the rest of the block, which raised"] * (not ended)
        if settings.save:
            log.save(Path(settings.save), ended)
