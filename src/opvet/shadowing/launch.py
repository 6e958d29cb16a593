"""Running a script in a process of its own, so that a crash still leaves a report."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from opvet.checking.workers import heartbeat
from opvet.errors import UsageError
from opvet.results import Report, Result, Status
from opvet.shadowing.log import Log, require_savable
from opvet.shadowing.script import Order
from opvet.shadowing.settings import Settings

_START = "from opvet.shadowing.script import main; main()"
_POLL = 0.5


def run_script(
    command: Sequence[str],
    settings: Settings,
    references: str | None,
    reproduce: str,
    checkpoint: Callable[[Report], None],
) -> Report:
    """`command` is the script and its arguments."""
    if settings.save:
        require_savable(Path(settings.save))
    log, interrupted = Log(), list[int]()
    with (
        tempfile.NamedTemporaryFile(prefix="opvet-") as journal,
        tempfile.NamedTemporaryFile(prefix="opvet-") as activity,
    ):
        activity.truncate(heartbeat.SIZE)
        order = msgspec.json.encode(Order(settings, references, journal.name, activity.name))
        start = [sys.executable, "-P", "-c", _START, order.decode(), *command]
        with subprocess.Popen(start, close_fds=False) as child:

            def stop(number: int, _: object) -> None:
                # A terminal's Ctrl-C reaches the script by itself.
                if interrupted or number != signal.SIGINT or not _in_the_foreground():
                    child.send_signal(number)
                interrupted.append(number)

            usual = {n: signal.signal(n, stop) for n in (signal.SIGINT, signal.SIGTERM)}
            while child.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL)
                if news := journal.read():
                    log.follow(news)
                    checkpoint(log.report(reproduce))
            for number, handler in usual.items():
                signal.signal(number, handler)
        step = heartbeat.read(activity.fileno()).step
    if log.progress.misuse:
        raise UsageError(log.progress.misuse)
    report, code = log.report(reproduce), child.returncode
    report.interrupted = bool(interrupted) or code == -signal.SIGINT
    if code and not report.interrupted:
        report.results.append(_ending(command[0], code, log.progress.error, step))
    if settings.save:
        log.save(Path(settings.save), complete=not code)
    return report


def _in_the_foreground() -> bool:
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _ending(script: str, code: int, error: str, step: str) -> Result:
    if code < 0:
        cause = signal.strsignal(-code) or f"signal {-code}"
        return Result(script, Status.CRASH, message=f"the script crashed ({cause}) {step}".strip())
    cause = f"raised {error}" if error else f"exited with code {code}"
    return Result(script, Status.ERROR, message=f"the script {cause}")
