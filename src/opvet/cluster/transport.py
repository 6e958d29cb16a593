"""The Dask client, in a thread of its own: a connection to an agent on each worker.

All goes through the scheduler, so only its address is ever dialled. Dask's tasks are not used:
their resources name no card, and Dask would start them again without ending their children.
"""

import asyncio
import logging
import queue
import threading
import uuid
import warnings
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from opvet import __version__
from opvet.cluster import address
from opvet.errors import UsageError
from opvet.processes.guest.wire import Reader, pack

try:
    import distributed
    from distributed.comm.core import CommClosedError

    from opvet.cluster import relay
except ImportError as error:
    raise UsageError(
        f"--cluster needs Dask: {error}", 'install it with: pip install "dask[distributed]"'
    ) from error

_TO_CONNECT = 5.0
_TO_LOAD = 60.0
"""The least seconds that an agent has for its imports, as from a cold network disk."""
_BACKLOG = 256
"""Pieces that may wait for the main thread before the workers are held up."""


class Peer:
    """One agent. Its notices are `opened` or `unfit`, then `messages`, and at last `closed`."""

    def __init__(self, worker: str) -> None:
        self.worker, self.name, self.threads = worker, worker, 1
        self.outbox: asyncio.Queue[bytes] = asyncio.Queue()


Notice = tuple[Peer | None, str, Any]


class Transport:
    """Owns the Dask client and its event loop. All that it receives goes into `notices`."""

    def __init__(self, scheduler: str, patience: float) -> None:
        """A worker that is silent for `patience` seconds is lost."""
        self.notices: queue.SimpleQueue[Notice] = queue.SimpleQueue()
        self._scheduler, self._patience = scheduler, patience
        self._security = _security(scheduler)
        self._tasks: dict[Peer, asyncio.Task[None]] = {}
        # We say what goes wrong ourselves.
        for name in ("distributed", "distributed.client", "tornado", "asyncio"):
            logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module="distributed")
        self._loop = asyncio.new_event_loop()
        self._main = self._loop.create_task(self._serve())
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def dial(self, worker: str) -> Peer:
        peer = Peer(worker)
        self._soon(lambda: self._tasks.update({peer: asyncio.create_task(self._talk(peer))}))
        return peer

    def send(self, peer: Peer, *message: Any) -> None:
        self._soon(peer.outbox.put_nowait, pack(*message))

    def hang_up(self, peer: Peer) -> None:
        self._soon(lambda: self._tasks[peer].cancel())

    def close(self) -> None:
        self._soon(self._main.cancel)
        self._thread.join(5)
        if not self._thread.is_alive():
            self._loop.close()

    def _soon(self, function: Any, *arguments: Any) -> None:
        self._loop.call_soon_threadsafe(function, *arguments)

    def _run(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._main)

    async def _serve(self) -> None:
        try:
            self._client = await distributed.Client(  # type: ignore[no-untyped-call]
                self._scheduler,
                security=self._security,
                timeout=min(_TO_CONNECT, self._patience),
                asynchronous=True,
                set_as_default=False,
                direct_to_workers=False,
                connection_limit=1 << 16,
            )
            async with asyncio.timeout(self._patience):
                self.notices.put((None, "roster", list(await self._client.nthreads())))
        except Exception as error:
            self.notices.put((None, "unreachable", _cause(error)))
            return
        try:
            while True:
                await asyncio.sleep(0.5)
                with suppress(Exception):  # The connections notice, too.
                    self.notices.put((None, "roster", list(await self._client.nthreads())))
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
            with suppress(Exception):
                await asyncio.wait_for(self._client.close(), 2)

    async def _talk(self, peer: Peer) -> None:
        silent, hold, key = False, None, f"opvet-{uuid.uuid4().hex}"
        try:
            address.safe(peer.worker)  # The scheduler passes on to it all that we send.
            async with asyncio.timeout(self._patience):
                held = await self._client.scatter({key: 0}, workers=[peer.worker], direct=False)
                hold = held[key]
                await self._greet(peer, key)
            self.notices.put((peer, "opened", None))
            cause = await _first_of(self._receive(peer, key), self._send(peer, key))
        except UsageError as error:
            self.notices.put((peer, "unfit", error))
            cause = error.message
        except TimeoutError:
            silent, cause = True, f"it did not answer for {self._patience:g} s"
        except CommClosedError:
            cause = "its connection closed"
        except Exception as error:
            cause = _cause(error)
        finally:
            if hold:
                hold.release()
        self.notices.put((peer, "closed", (cause, silent)))

    async def _greet(self, peer: Peer, key: str) -> None:
        cure = f"install opvet {__version__} beside Dask on each worker"
        try:
            replies = await self._client.run(
                relay.start, __version__, key, self._patience, workers=[peer.worker]
            )
        except OSError:
            raise
        except Exception as error:  # Dask passes on only the text of a failed import.
            raise UsageError(f"cannot load opvet: {error}", cure) from error
        version, peer.name, peer.threads = replies[peer.worker]
        if version != __version__:
            raise UsageError(f"it has opvet {version}, and this is {__version__}", cure)

    async def _call(self, peer: Peer, operation: str, **arguments: Any) -> Any:
        message = {"op": operation, **arguments}
        return await self._client.scheduler.proxy(msg=message, worker=peer.worker)

    async def _receive(self, peer: Peer, key: str) -> str:
        reader, patience = Reader(), max(self._patience, _TO_LOAD)
        while True:
            while self.notices.qsize() > _BACKLOG:
                await asyncio.sleep(0.05)
            async with asyncio.timeout(patience):
                data = await self._call(peer, f"{key}-receive")
            patience = self._patience
            if isinstance(data, str):
                return f"opvet ended there: {data}" if data else "opvet ended there"
            if messages := [each for each in reader.feed(data) if each != ("pong",)]:
                self.notices.put((peer, "messages", messages))

    async def _send(self, peer: Peer, key: str) -> str:
        while True:
            pieces = [pack("ping")]
            with suppress(TimeoutError):
                async with asyncio.timeout(self._patience / 10):
                    pieces.append(await peer.outbox.get())
            pieces += [peer.outbox.get_nowait() for _ in range(peer.outbox.qsize())]
            await self._call(peer, f"{key}-send", data=b"".join(pieces))


async def _first_of(*coroutines: Coroutine[Any, Any, str]) -> str:
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _security(scheduler: str) -> Any:
    variables = "CA_FILE", "CLIENT__CERT", "CLIENT__KEY"
    cure = "set " + ", ".join(f"DASK_DISTRIBUTED__COMM__TLS__{name}" for name in variables)
    try:
        security = distributed.Security()  # type: ignore[no-untyped-call]
        context = security.get_connection_args("client")["ssl_context"]  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot load the TLS certificates: {error}", cure) from error
    if scheduler.startswith("tls://") and context is None:
        raise UsageError(f"{scheduler}: no TLS certificate is configured", cure)
    return security


def _cause(error: BaseException) -> str:
    """Dask wraps the specific error in a general one."""
    cause = error.__cause__ or error
    return str(cause).rpartition(">: ")[2] or "it did not answer"
