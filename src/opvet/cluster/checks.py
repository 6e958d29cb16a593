"""`opvet check` over a cluster: the client's workshop, and the desk that serves it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from opvet import files
from opvet.checking.workers.channel import Event, LocalWorkers
from opvet.checking.workers.dispatcher import CheckDispatcher
from opvet.checking.workers.request import Collector, Request
from opvet.cluster.counters import CoverageSpool
from opvet.cluster.executor import Fleet
from opvet.config import Config
from opvet.devices.cards import Changes, Host, Machine
from opvet.errors import UsageError
from opvet.results import Result
from opvet.run.executor import HostChanges


def run_checks(
    address: str, request: Request, collector: Collector, jobs: int | None, timeout: float | None
) -> None:
    if jobs == 0:
        raise UsageError("-j 0 runs the cells in this process, and --cluster in others")
    fleet = Fleet(address, Config.find(), (), partial(_Desk, request))
    CheckDispatcher(request, collector, jobs, timeout, ClusterShop(fleet, request)).run()


class ClusterShop:
    def __init__(self, fleet: Fleet, request: Request) -> None:
        self._fleet, self._request, self.notes = fleet, request, fleet.notes
        self._hosts: dict[int, str] = {}

    def open(self) -> None:
        self._fleet.open()
        try:
            self._fleet.require(word for word in self._request.words if word.endswith(".py"))
        except BaseException:
            self._fleet.close()
            raise

    def hosts(self, with_cards: bool) -> list[Host]:
        return self._fleet.hosts

    def start(self, number: int, host: str, masks: Changes, timeout: float, first: bool) -> None:
        self._hosts[number] = host
        self._call("start", number, host, masks, timeout, first)

    def order(self, number: int, ids: Sequence[str], done: Mapping[str, Sequence[str]]) -> None:
        self._call("order", number, ids, done)

    def rest(self, number: int) -> None:
        self._call("rest", number)

    def dismiss(self, number: int) -> None:
        self._call("dismiss", number)

    def wait(self, seconds: float) -> list[Event]:
        events = self._fleet.wait(seconds)
        for _, verb, value in events:
            if verb == "script" and self._request.scripts:
                files.write(self._request.scripts / Path(value[0]).name, value[1])
        return [event for event in events if event[1] != "script"]

    def host_changes(self) -> HostChanges | None:
        return self._fleet.host_changes()

    def wake(self) -> None:
        self._fleet.wake()

    def close(self) -> None:
        self._fleet.close()

    def _call(self, method: str, number: int, *arguments: object) -> None:
        self._fleet.call(self._hosts[number], method, number, *arguments)


class _Desk:
    def __init__(
        self, request: Request, machine: Machine, gatherer: CoverageSpool, folder: Path
    ) -> None:
        links = self._links = LocalWorkers(request, gatherer.adapt)
        self._gatherer, self.notes = gatherer, links.notes
        self.start, self.order, self.rest = links.start, links.order, links.rest
        self.dismiss, self.wake, self.close = links.dismiss, links.wake, links.close
        links.open()

    def wait(self, seconds: float) -> Iterator[Iterable[Event]]:
        return (self._with_files(*event) for event in self._links.wait(seconds))

    def _with_files(self, number: int, verb: str, value: object) -> Iterator[Event]:
        if isinstance(value, Result):
            for finding in value.details.get("findings", ()):
                if script := finding.get("script"):
                    yield number, "script", (script, Path(script).read_bytes())
        for data in self._gatherer.take(number) if verb == "ended" else ():
            yield number, "coverage", data
        yield number, verb, value
