"""Launching tests on one machine, and judging them where their files and logs are."""

import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from opvet.devices import discovery
from opvet.devices.cards import Machine
from opvet.processes.executor import Event, Exited, LocalExecutor, Spool
from opvet.processes.logs import Log
from opvet.processes.ports import NoPorts, Rendezvous
from opvet.run.model import Attempt, LaunchError, ProcessReport, Test, with_startup
from opvet.run.reach.model import Reach
from opvet.run.splitting import Pace

if TYPE_CHECKING:
    from opvet.run.reach.recorder import Recorder

_PACE_SECONDS = 0.025


class StartTest(NamedTuple):
    test: Test
    attempt: Attempt


class NotStarted(Event):
    reason: str


class Judged(Exited):
    report: ProcessReport
    reach: Reach | None = None


class PartlyJudged(Event):
    """The verdicts so far of a file that is still running."""

    report: ProcessReport
    warm: bool


class LocalTests(LocalExecutor[StartTest]):
    """This machine's test processes. Each ends in one `Judged` or `NotStarted`."""

    def __init__(self, machine: Machine, spool: Spool | None = None, live: bool = False) -> None:
        """`live` adds `PartlyJudged` events.

        A cluster has none: a file counts only as a whole there, since its worker may yet be lost.
        """
        super().__init__(discovery.require_listed(machine), spool)
        self.notes += machine.notes
        self._running: dict[int, tuple[Test, Attempt, dict[str, str]]] = {}
        self._recorder: Recorder | None = None
        self._paces: dict[int, Pace] = {}
        self._ports: dict[int, Rendezvous] = {}
        self._events: list[tuple[int, Event]] = []
        self._live, self._next_look = live, 0.0

    def send(self, host: str, number: int, order: StartTest) -> None:
        (test, attempt), files = order, {}
        if self._spool:
            log = f"{self._spool.folder}/{number}.log"
            attempt, files = attempt._replace(log=log), {log: attempt.log}
        try:
            launch = test.launch(attempt)
            if attempt.rendezvous:
                self._ports[number] = ports = Rendezvous(number)
                # A test that sets a port itself may have it in its arguments too.
                launch.own_env |= {
                    k: v for k, v in ports.variables().items() if k not in launch.env
                }
        except (LaunchError, NoPorts) as error:
            self._events.append((number, NotStarted(str(error))))
            return
        self._running[number] = test, attempt, files
        if attempt.seconds is not None and not attempt.helps:
            self._paces[number] = Pace(test, attempt)
        if attempt.project:
            from opvet.run.reach.recorder import Recorder

            self._recorder = self._recorder or Recorder(attempt.project)
            self._recorder.start(number, launch)
        if os.environ.get("COVERAGE_PROCESS_START"):
            launch.env = with_startup(launch.env)
        self._launch(number, launch, attempt.keep_coverage)

    def wait(self, seconds: float) -> list[tuple[int, Event]]:
        events, self._events = self._events, []
        seconds = min(seconds, _PACE_SECONDS) if self._paces else seconds
        for number, ended in self._pool.wait(0 if events else seconds):
            self._paces.pop(number, None)
            if ports := self._ports.pop(number, None):
                ports.release()
            test, attempt, files = self._running.pop(number)
            report = ProcessReport([])
            if test.has_cases or not ended.stopped:
                report = test.judge(attempt, ended, Log(attempt.log))
            reach = self._recorder.finish(number, test) if self._recorder else None
            events.append((number, Judged(ended, report, reach, files=files)))
        if self._recorder:
            self._recorder.poll()
        looks = ((number, pace.look()) for number, pace in self._paces.items())
        events += [(number, backlog) for number, backlog in looks if backlog]
        if self._live and (began := time.monotonic()) >= self._next_look:
            events += self._partial_reports()
            self._next_look = began + max(0.5, 30 * (time.monotonic() - began))
        return events

    def stop_all(self) -> None:
        self._live = False
        self._paces.clear()
        super().stop_all()

    def close(self) -> None:
        super().close()
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.close(restore_counters=not self._spool)

    def _partial_reports(self) -> Iterator[tuple[int, Event]]:
        for number, warm in self._pool.running():
            test, attempt, _ = self._running[number]
            if test.has_cases:
                yield number, PartlyJudged(test.so_far(attempt, Log(attempt.log)), warm)
