"""Running a request on this machine."""

import os
import sys
from contextlib import chdir

from opvet.checking.workers.request import Collector, Request
from opvet.errors import UsageError
from opvet.report.streams import relayed


def run_locally(
    request: Request, collector: Collector, jobs: int | None, timeout: float | None
) -> None:
    """Use workers where there can be any, and otherwise this process."""
    if jobs != 0 and sys.platform == "linux":
        from opvet.checking.workers.dispatcher import CheckDispatcher

        CheckDispatcher(request, collector, jobs, timeout).run()
        return
    from opvet.checking.workers.worker import CellWorker

    if timeout:
        collector.report.notes.append("--timeout has no effect without workers")
    try:
        # What the user's code does to the folder must not move the reports.
        with relayed(), chdir(os.getcwd()):
            CellWorker(request).run_here(collector)
    except KeyboardInterrupt:
        collector.interrupt()
    except SystemExit as error:
        raise UsageError(f"a file of checks called sys.exit({error.code!r})") from error
