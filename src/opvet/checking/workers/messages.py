"""What the dispatcher orders, and what its workers report."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from opvet.checking.workers.heartbeat import Activity
from opvet.checking.workers.request import CellListing
from opvet.devices.cards import Changes
from opvet.errors import UsageError
from opvet.processes.executor import Event, Exited
from opvet.results import Result


class StartWorker(Struct):
    masks: Changes
    timeout: float
    first: bool
    """What users' files print as they load is passed on for the first worker only."""


class RunBatch(Struct):
    ids: Sequence[str]
    done: Mapping[str, Sequence[str]]
    """The leading cells that have a result, with the kinds of failure in each."""


class Dismiss(Struct):
    """There is no more work, so the worker should exit."""


Order = StartWorker | RunBatch | Dismiss


class Printed(Event):
    stream: str
    """Its name in `sys`."""
    lines: bytes


class Ready(Event):
    listing: CellListing


class CellFinished(Event):
    result: Result
    retiring: bool
    """The worker runs no more cells, as its device or its own state may be damaged."""


class BadInput(Event):
    error: UsageError


class WorkerExited(Exited):
    activity: Activity
