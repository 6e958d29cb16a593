"""`opvet run` over a cluster: the client's site, and the desk that serves it on each worker."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from opvet.cluster.agent import Event
from opvet.cluster.counters import CoverageSpool
from opvet.cluster.executor import Fleet
from opvet.config import Config
from opvet.devices import discovery
from opvet.devices.cards import Host, Machine
from opvet.errors import UsageError
from opvet.processes.logs import Log
from opvet.run.executor import Ended, HostChanges, LocalSite
from opvet.run.model import Attempt, LaunchError, ProcessReport, Test
from opvet.run.selection import Rules, Selection
from opvet.run.session import SuiteRun
from opvet.run.settings import Settings

_PIECE = 1 << 20


def open_session(
    address: str,
    config: Config,
    choices: Sequence[str],
    paths: Sequence[str],
    settings: Settings,
    rules: Rules,
    selection: Selection,
) -> SuiteRun:
    discovery.check_choices(config, choices)
    site = ClusterSite(Fleet(address, config, choices, _Desk))
    return SuiteRun(paths, settings, site, rules, selection)


class ClusterSite:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self.notes = fleet, fleet.notes
        self._logs: dict[int, str] = {}

    def open(self) -> list[Host]:
        self._fleet.open()
        return self._fleet.hosts

    def expect(self, tests: Sequence[Test]) -> None:
        self._fleet.require({path for test in tests for path in test.inputs()})

    def start(self, number: int, host: str, test: Test, attempt: Attempt) -> None:
        self._logs[number] = attempt.log
        self._fleet.call(host, "start", number, test.alone(), attempt)

    def wait(self, seconds: float) -> list[tuple[int, Ended | LaunchError]]:
        over = []
        for number, verb, value in self._fleet.wait(seconds):
            if verb == "log":
                _append(self._logs[number], value)
            else:
                del self._logs[number]
                over.append((number, value))
        return over

    def so_far(self) -> Iterator[tuple[int, ProcessReport, Log, bool]]:
        # A file counts only as a whole, with its coverage, since its worker may yet be lost.
        return iter(())

    def host_changes(self) -> HostChanges | None:
        return self._fleet.host_changes()

    def stop_all(self) -> None:
        self._fleet.hurried = True
        for host in self._fleet.hosts:
            self._fleet.call(host.name, "stop_all")

    def wake(self) -> None:
        self._fleet.wake()

    def close(self) -> None:
        self._fleet.close()


def _append(path: str, piece: bytes) -> None:
    try:
        with open(path, "ab") as stream:
            stream.write(piece)
    except OSError as error:
        raise UsageError(f"{path}: cannot write: {error.strerror}") from error


class _Desk:
    def __init__(self, machine: Machine, gatherer: CoverageSpool, folder: Path) -> None:
        self._site = LocalSite(discovery.require_listed(machine), gatherer.adapt)
        self._gatherer, self._folder = gatherer, folder
        self._site.open()
        self.notes = self._site.notes
        self.stop_all, self.wake, self.close = (
            self._site.stop_all,
            self._site.wake,
            self._site.close,
        )

    def start(self, number: int, test: Test, attempt: Attempt) -> None:
        self._site.start(number, "", test, attempt._replace(log=f"{self._folder}/{number}.log"))
        if not attempt.counts:
            self._gatherer.forget(number)

    def wait(self, seconds: float) -> Iterator[Iterable[Event]]:
        return (self._remains(*ending) for ending in self._site.wait(seconds))

    def _remains(self, number: int, ending: Ended | LaunchError) -> Iterator[Event]:
        log = Log(f"{self._folder}/{number}.log")
        for start in range(0, log.size, _PIECE):
            yield number, "log", log.read(start, min(start + _PIECE, log.size))
        Path(log.path).unlink(missing_ok=True)
        for data in self._gatherer.take(number):
            yield number, "coverage", data
        yield number, "ended", ending
