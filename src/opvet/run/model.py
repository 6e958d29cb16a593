"""What a suite format gives the dispatcher: tests that can be launched and judged."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from opvet.devices.cards import Card, Changes
from opvet.processes.logs import Log, Span
from opvet.processes.needs import Need
from opvet.processes.pool import Launch, ProcessExit
from opvet.results import Status
from opvet.run import guest
from opvet.run.reach.model import Project


class LaunchError(Exception):
    """The test cannot be started, which fails it."""


class CaseHistory(NamedTuple):
    """What a file's earlier processes found and ran, for a later one to match its cases to."""

    known: Mapping[str, str] = {}
    """Each case's stamp, a digest of its parameters."""
    ran: Sequence[str] = ()
    failed: Sequence[str] = ()
    needs_pytest: bool = False


class Attempt(NamedTuple):
    """What the dispatcher has decided for one process of a test."""

    cards: Sequence[Card]
    masks: Changes
    log: str
    timeout: float | None
    warm: bool
    cases: Sequence[str] | None = None
    """For a file of cases: which to run. None is all that need nothing special."""
    keep_coverage: bool = True
    """False for a setup that runs again on another host, as its coverage is already counted."""
    served: Sequence[tuple[str, Card]] = ()
    """The name of each of its resource requests, and the unit that serves it."""
    history: CaseHistory = CaseHistory()
    rendezvous: bool = False
    """Whether it gets ports of its own."""
    seconds: Mapping[str, float] | None = None
    """For a file that helpers may share, the remembered seconds of its cases."""
    helps: str = ""
    """For a helper, the board from which it claims some of `cases`."""
    project: Project | None = None
    """Set while a map is being written."""

    @property
    def board_path(self) -> str:
        return self.helps or self.log.removesuffix(".log") + ".board"


@dataclass(slots=True)
class Verdict:
    id: str
    status: Status
    seconds: float = 0.0
    message: str = ""
    span: Span | None = None
    """Its part of the log, if not all."""
    offset: float = 0.0
    """The seconds from its process's launch to its own start."""
    note: str = ""
    """What the run's notes should say of it, and of others like it."""


class FoundCase(NamedTuple):
    """A test found in a file, which has yet to be given cards."""

    id: str
    labels: Sequence[str]
    wants: dict[str, Any]
    stamp: str = ""
    """A digest of its parameters: see `guest.stamps`."""

    def is_under(self, name: str) -> bool:
        """Tell whether a name is its id, its class's, or its own less the parameters."""
        return self.id == name or self.id.startswith((f"{name}::", f"{name}["))


class ProcessReport(NamedTuple):
    verdicts: list[Verdict]
    found: Sequence[FoundCase] = ()
    unreached: Sequence[str] = ()
    """Cases that the process ended before."""
    shared: Sequence[Span] = ()
    """Output from before the first case and after the last."""
    planned: Mapping[str, str] = {}
    """The stamp of each case that the process set out to run."""
    lost: Sequence[str] = ()
    """Cases that it was to run, and does not have."""
    replaced: Sequence[str] = ()
    """Cases that had yet to run, and that it has under other names or parameters."""
    needs_pytest: bool = False
    """It ran nothing, since unittest would have missed some of the tests."""


@dataclass(eq=False, kw_only=True)
class Test(ABC):
    __test__ = False

    id: str
    """Unique in a run."""
    name: str = ""
    """What filters see: the id, before it was made unique."""
    source: str = ""
    """The path that runs it again."""
    need: Need = field(default_factory=Need)
    labels: Sequence[str] = ()
    timeout: float | None = None
    """Infinite to refuse the run's limit."""
    cost: float | None = None
    """The suite's own estimate of its seconds."""
    skip: str | None = None
    notes: Sequence[str] = ()
    """What the run's notes should say of it, if it is chosen."""
    after: list["Test"] = field(default_factory=list)
    setups: list["Test"] = field(default_factory=list)
    """Tests that must not fail for this one to run. A selection takes them along."""
    cleanups: list["Test"] = field(default_factory=list)
    auxiliary: bool = False
    """Not a test but a step of the suite, reported only if it fails."""
    prepares: bool = False
    """Whether it may leave a daemon for later tests."""
    has_cases: bool = False
    only: list[str] = field(default_factory=list)
    """The ids of the classes and cases that the user named in a file."""

    @abstractmethod
    def launch(self, attempt: Attempt) -> Launch: ...

    @abstractmethod
    def judge(self, attempt: Attempt, ended: ProcessExit, log: Log) -> ProcessReport: ...

    def unlinked(self) -> Self:
        """Copy it without the tests that it is linked to, to send it to another machine."""
        return replace(self, after=[], setups=[], cleanups=[])

    def inputs(self) -> list[str]:
        """Name the files that another machine must have, unchanged, to run the same test."""
        return []

    def variables(self) -> Mapping[str, str | None]:
        """Give those that it sets for itself, which may be secrets."""
        return {}

    def interpreter(self) -> str | None:
        """Name the Python that runs it here, if one does."""
        return None

    def so_far(self, attempt: Attempt, log: Log) -> ProcessReport:
        """While it runs, return those of its verdicts that `judge` will begin with."""
        return ProcessReport([])


def components(tests: Sequence[Test], links: Callable[[Test], Iterable[Test]]) -> dict[Test, Test]:
    """Map each test to the first, by id, of its connected component."""
    above = {test: test for test in tests}

    def leader(test: Test) -> Test:
        while above[test] is not test:
            above[test] = above[above[test]]
            test = above[test]
        return test

    for test in tests:
        for other in filter(above.__contains__, links(test)):
            first, second = sorted((leader(test), leader(other)), key=lambda test: test.id)
            above[second] = first
    return {test: leader(test) for test in tests}


def with_startup(env: Changes) -> Changes:
    """Have each Python process of a test begin with `guest/startup`."""
    inherited = env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    search = os.pathsep.join(filter(None, [f"{guest.FOLDER}/startup", inherited]))
    return {**env, "PYTHONPATH": search}
