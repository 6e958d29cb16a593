"""Starting and ending the watch on a program, for the command and for a block."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from opvet.errors import UsageError
from opvet.shadowing.log import Log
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
