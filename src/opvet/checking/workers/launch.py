"""Choosing where a request runs: on a cluster, in local workers or in this process."""

import os
import sys
from contextlib import chdir
from functools import partial

from opvet.checking.workers.request import Collector, Request
from opvet.config import Config
from opvet.errors import UsageError
from opvet.report.streams import relayed


def run_request(
    request: Request,
    collector: Collector,
    jobs: int | None,
    timeout: float | None,
    cluster: str | None = None,
) -> None:
    if cluster is None and (jobs == 0 or sys.platform != "linux"):
        _run_in_process(request, collector, timeout)
        return
    from opvet.checking.workers.channel import LocalWorkers
    from opvet.checking.workers.dispatcher import CheckDispatcher

    if cluster is None:
        CheckDispatcher(request, collector, jobs, timeout, LocalWorkers(request)).run()
    elif jobs == 0:
        raise UsageError("-j 0 runs the cells in this process, and --cluster in others")
    else:
        from opvet.cluster.executor import RemoteExecutor

        remote = RemoteExecutor(cluster, Config.find(), (), partial(LocalWorkers, request))
        CheckDispatcher(request, collector, jobs, timeout, remote).run()


def _run_in_process(request: Request, collector: Collector, timeout: float | None) -> None:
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
