"""What the dispatcher tells the owner of a run."""

from typing import TYPE_CHECKING, Protocol

from opvet.results import Result
from opvet.run.model import Test
from opvet.run.plan import Job
from opvet.run.reach.model import Reach

if TYPE_CHECKING:
    from opvet.run.dispatcher import RunDispatcher


class Listener(Protocol):
    def result(self, job: Job, result: Result) -> Result:
        """Take a final result, and return it as it was reported."""

    def reached(self, test: Test, reach: Reach) -> None: ...

    def over(self, test: Test, seconds: float, failed: bool) -> None: ...

    def tick(self, dispatcher: "RunDispatcher") -> None: ...
