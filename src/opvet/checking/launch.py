"""Running a request on this machine."""

import sys

from opvet.checking.request import Collector, Request
from opvet.report.streams import relayed


def run_locally(
    request: Request, collector: Collector, jobs: int | None, timeout: float | None
) -> None:
    """Use workers where there can be any, and otherwise this process."""
    if jobs != 0 and sys.platform == "linux":
        from opvet.checking.crew import Crew

        Crew(request, collector, jobs, timeout).run()
        return
    from opvet.checking.worker import Work

    if timeout:
        collector.report.notes.append("--timeout has no effect without workers")
    try:
        with relayed():
            Work(request).run_here(collector)
    except KeyboardInterrupt:
        collector.interrupt()
