"""The client's side of a cluster: an executor whose hosts are Dask's workers."""

import math
import os
import pickle
import queue
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from opvet import files
from opvet.cluster import address, counters, environment, messages
from opvet.cluster.manifest import Manifest
from opvet.config import Config
from opvet.devices.cards import Host, Machine
from opvet.errors import UsageError
from opvet.processes.executor import MOST_LOSSES, Event, HostChanges
from opvet.processes.pool import GRACE

if TYPE_CHECKING:
    from opvet.cluster.transport import Peer, Transport

PATIENCE = "OPVET_CLUSTER_PATIENCE"
_USUAL_PATIENCE = 15.0
TO_REGISTER = 5.0
"""The seconds that a cluster with no workers has to get one."""
TO_RETURN = 15.0
"""The seconds that a nanny has to start a worker again, if no other can do its work."""


@dataclass(eq=False)
class _Member:
    peer: "Peer"
    opened: bool = False
    host: Host | None = None
    boot: str = ""
    """The kernel's boot id, which workers on one machine share."""
    has_files: bool = False
    dead_at: float | None = None
    """Once it is lost, the time by which its children are dead."""
    notes: list[str] | None = None
    """Its executor's notes, once it has left."""
    coverage: list[counters.CoverageFile] = field(default_factory=list)
    """Held until the event that ends its process, so that lost work is not counted."""


class RemoteExecutor:
    """Passes orders to an agent on each worker, which has a local executor, and events back.

    It owns the membership: a worker becomes a host once it has listed its cards and has the
    client's files. An event is delivered only after its files and its coverage data are in place.
    """

    def __init__(
        self,
        scheduler: str,
        config: Config,
        choices: Sequence[str],
        make_executor: messages.ExecutorFactory,
    ) -> None:
        """`make_executor` is pickled, and called on each worker."""
        self.notes: list[str] = []
        self._stopping = False
        self._scheduler, self._patience = address.of_scheduler(scheduler), _patience()
        self._setup = messages.AgentSetup(
            os.getcwd(),
            sys.argv,
            environment.to_send(),
            counters.settings(),
            config,
            choices,
            make_executor,
        )
        self._members: dict[Peer, _Member] = {}
        self._working: dict[str, _Member] = {}
        """The members that the caller knows as hosts. A lost one stays until it is reported."""
        self._dialled: Counter[str] = Counter()
        self._barred: set[str] = set()
        self._manifest: Manifest | None = None
        self._receiver = counters.CoverageReceiver()
        self._events: list[tuple[int, Event]] = []
        self._starting, self._listed, self._closed = True, False, False
        self._transport: Transport

    def hosts(self, with_cards: bool = True) -> list[Host]:
        return [member.host for member in self._working.values() if member.host]

    def open(self) -> None:
        """Wait until each worker has listed its cards. One that cannot be used is an error."""
        from opvet.cluster.transport import Transport

        self._transport = Transport(self._scheduler, self._patience)
        try:
            self._wait_until(lambda: self._listed)
            # A script may have started its workers only a moment ago.
            deadline = time.monotonic() + TO_REGISTER
            self._wait_until(lambda: bool(self._members) or time.monotonic() > deadline)
            self._wait_until(lambda: all(member.host for member in self._members.values()))
            if not self._members:
                raise UsageError(
                    "; ".join([f"{self._scheduler} has no workers to use", *self.notes]),
                    f"start one on each machine with: dask worker {self._scheduler}",
                )
        except BaseException:
            self._transport.close()
            raise
        for member in sorted(self._members.values(), key=lambda member: member.peer.name):
            self._admit(member)

    def require(self, paths: Iterable[str]) -> None:
        """Make sure that every worker, now and later, has these files as they are here."""
        self._manifest = Manifest(map(os.path.abspath, paths))
        for member in self._members.values():
            self._compare(member)
        self._wait_until(lambda: all(m.has_files for m in self._members.values() if m.host))
        self._starting = False

    def send(self, host: str, number: int, order: object) -> None:
        self._tell(self._working[host], (number, order))

    def stop_all(self) -> None:
        self._stopping = True
        for member in self._working.values():
            self._tell(member, messages.StopAll())

    def wait(self, seconds: float) -> list[tuple[int, Event]]:
        self._listen(0 if self._events else seconds)
        events, self._events = self._events, []
        return events

    def wake(self) -> None:
        self._transport.notices.put((None, "woken", None))

    def host_changes(self) -> HostChanges | None:
        """Report a loss once its children are dead, so that no lock has two holders."""
        if self._events:
            return None
        lost = [name for name, member in self._working.items() if self._is_gone(member)]
        for name in lost:
            del self._working[name]
        joined = [
            self._admit(member)
            for member in list(self._members.values())
            if member.has_files and member.peer.name not in self._working
        ]
        self.notes += [f"worker {host.name} joined" for host in joined]
        return HostChanges(lost, joined) if lost or joined else None

    def close(self) -> None:
        """Let each worker end what was left running, and send the last of its coverage."""
        if self._closed:
            return
        self._closed, self._starting = True, False
        try:
            leaving = [member for member in self._working.values() if member.dead_at is None]
            for member in leaving:
                self._tell(member, messages.Leave())
            self._wait_until(lambda: all(m.notes is not None or m.dead_at for m in leaving))
        finally:
            self._transport.close()
        workers_by_note = defaultdict(list)
        for member in leaving:
            for note in member.notes or ():
                workers_by_note[note].append(member.peer.name)
        self.notes += [f"on {', '.join(names)}: {note}" for note, names in workers_by_note.items()]
        self.notes += self._receiver.notes()

    def _is_gone(self, member: _Member) -> bool:
        if member.dead_at is None or (late := time.monotonic() - member.dead_at) < 0:
            return False
        others = (other.host for other in self._members.values() if other.has_files)
        replaced = any(not _cards(member.host) - _cards(other) for other in others)
        return replaced or self._stopping or late > min(TO_RETURN, self._patience)

    def _admit(self, member: _Member) -> Host:
        assert member.host
        for other in self._working.values():
            if other.boot == member.boot and _ids(other.host) & _ids(member.host):
                self._note("some workers are on one machine, and use the same cards")
        self._working[member.host.name] = member
        return member.host

    def _tell(self, member: _Member, message: object) -> None:
        self._transport.send(member.peer, pickle.dumps(message))

    def _compare(self, member: _Member) -> None:
        if member.host and self._manifest:
            self._tell(member, messages.CompareFiles(self._manifest.stamps))

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _wait_until(self, done: Callable[[], bool]) -> None:
        while not done():
            self._listen(1)

    def _listen(self, seconds: float) -> None:
        notices = self._transport.notices
        try:
            first = notices.get(timeout=seconds)
        except queue.Empty:
            return
        for peer, verb, value in [first, *(notices.get() for _ in range(notices.qsize()))]:
            if verb == "unreachable":
                raise UsageError(
                    f"cannot reach the scheduler at {self._scheduler}: {value}",
                    "check that `dask scheduler` runs there, and that both use TLS or neither",
                )
            if verb == "roster":
                self._dial(value)
            elif peer and (member := self._members.get(peer)):
                self._hear(member, verb, value)

    def _dial(self, workers: Sequence[str]) -> None:
        self._listed = True
        taken = self._barred.union(peer.worker for peer in self._members)
        for worker in workers:
            if worker not in taken and self._dialled[worker] < MOST_LOSSES and not self._closed:
                peer = self._transport.dial(worker)
                self._members[peer] = _Member(peer)

    def _hear(self, member: _Member, verb: str, value: Any) -> None:
        if verb == "opened":
            member.opened = True
            self._dialled[member.peer.worker] += 1
            self._tell(member, self._setup)
        elif verb == "unfit":
            self._bar(member, value)
        elif verb == "closed":
            self._lose(member, *value)
        else:
            for (message,) in value:
                self._take(member, messages.unpack(message))

    def _take(self, member: _Member, message: Any) -> None:
        match message:
            case messages.Unusable(error):
                self._bar(member, error)
            case messages.Described(machine, boot_id):
                self._meet(member, machine, boot_id)
            case messages.Compared(digests):
                assert self._manifest
                try:
                    self._manifest.require_same(digests)
                    member.has_files = True
                except UsageError as error:
                    self._bar(member, error)
            case messages.FilePiece():
                _write(message)
            case counters.CoverageFile():
                member.coverage.append(message)
            case messages.Left(notes):
                self._keep_coverage(member)
                member.notes = notes
            case (number, event):
                self._keep_coverage(member)
                self._events.append((number, event))

    def _keep_coverage(self, member: _Member) -> None:
        while member.coverage:
            self._receiver.keep(member.coverage.pop(0), member.peer.name)

    def _meet(self, member: _Member, machine: Machine, boot: str) -> None:
        peer = member.peer
        if self._setup.choices and not machine.cards:
            cause = UsageError(f"it has no card for --devices {' '.join(self._setup.choices)}")
            self._bar(member, cause, is_error=False)
            return
        machine.cards = [replace(card, host=peer.name) for card in machine.cards]
        member.host, member.boot = Host(peer.name, machine, peer.threads), boot
        self._compare(member)

    def _bar(self, member: _Member, error: UsageError, is_error: bool = True) -> None:
        """Stop using a worker. At the start of a run, an error ends the run instead."""
        if self._starting and is_error:
            raise UsageError(f"worker {member.peer.name}: {error.message}", error.hint)
        self._barred.add(member.peer.worker)
        self._transport.hang_up(member.peer)
        self._lose(member, error.message, silent=False)

    def _lose(self, member: _Member, cause: str, silent: bool) -> None:
        del self._members[member.peer]
        # A silent agent gives up on us at most one ping later than we on it.
        member.dead_at = time.monotonic() + GRACE + 0.5 + silent * self._patience / 5
        fate = "was lost" if member in self._working.values() else "was not used"
        # The scheduler lists a lost worker for a while, so a failed redial needs no note.
        missed = not member.opened and self._dialled[member.peer.worker]
        if member.notes is None and not missed:
            self._note(f"worker {member.peer.name} {fate}: {cause}")
        if self._starting:
            self._barred.add(member.peer.worker)


def _write(piece: messages.FilePiece) -> None:
    if not piece.offset:
        files.write(Path(piece.path), piece.content)
        return
    with files.cannot("write", piece.path), open(piece.path, "ab") as stream:
        stream.write(piece.content)


def _cards(host: Host | None) -> Counter[tuple[object, ...]]:
    cards = host.machine.cards if host else []
    return Counter((card.kind, card.vendor, card.arch, card.memory) for card in cards)


def _ids(host: Host | None) -> set[tuple[str, str]]:
    return {(card.kind, card.id) for card in (host.accelerators if host else ())}


def _patience() -> float:
    text = os.environ.get(PATIENCE) or str(_USUAL_PATIENCE)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 1 <= seconds <= 86400:
        raise UsageError(f'{PATIENCE}: "{text}" is not a number of seconds from 1 to 86400')
    return seconds
