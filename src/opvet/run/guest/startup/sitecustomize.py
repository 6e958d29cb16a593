"""Starts in every Python process of a test, while a map is written or coverage is measured.

opvet puts this folder first in PYTHONPATH.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def _unbroken(method: Callable[[], None]) -> Callable[[], None]:
    """Hold SIGTERM back while coverage.py saves, since its handler would cut the file short.

    A pool of multiprocessing tells its workers to exit, and terminates them in the same breath.
    """
    import signal

    def call() -> None:
        held: list[int] = []
        try:
            handler = signal.signal(signal.SIGTERM, lambda number, frame: held.append(number))
        except ValueError:  # Only the main thread may.
            return method()
        try:
            return method()
        finally:
            signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)
            if held:
                os.kill(os.getpid(), signal.SIGTERM)

    return call


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    if sys.version_info >= (3, 8) and os.environ.get("OPVET_REACH"):
        package = sys.modules["_opvet_reach"] = type(sys)("_opvet_reach")
        package.__path__ = [os.path.dirname(here)]
        __import__("_opvet_reach.tracer", fromlist=["start"]).start()
    coverage = sys.modules.get("coverage")
    if coverage and coverage.Coverage.current():
        measuring = coverage.Coverage.current()
        measuring.save = _unbroken(measuring.save)
    # The interpreter's own sitecustomize, which this one hides, must still run.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if error.name != "sitecustomize":
            raise


_start()
