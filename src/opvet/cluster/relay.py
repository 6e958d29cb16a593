"""All that runs inside a Dask worker: it starts an agent, and passes bytes to it and back.

Other versions of opvet call `start` too, to learn which this is, so its arguments must stay.
"""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask

from opvet import __version__

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[4:];"
    " from opvet.cluster.agent import main; main(*sys.argv[1:4])"
)
_PIECE = 1 << 20
_LINGER = 10
_relays: set[asyncio.Task[None]] = set()


async def start(version: str, key: str, patience: float, dask_worker: Any) -> tuple[str, str, int]:
    """Return this opvet's version, and the worker's name and threads.

    The agent lasts while the worker holds `key`, which Dask frees when the client is gone.
    """
    if version == __version__:
        relay = _Relay(dask_worker, key, patience)
        _relays.add(task := asyncio.create_task(relay.last()))
        task.add_done_callback(_relays.discard)
    return __version__, str(dask_worker.name), dask_worker.state.nthreads


class _Relay:
    def __init__(self, worker: Any, key: str, patience: float) -> None:
        self._worker, self._key = worker, key
        self._folder = Path(tempfile.mkdtemp(prefix="opvet-", dir=worker.local_directory))
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        arguments = [str(theirs.fileno()), str(patience), str(self._folder / "work")]
        with theirs, open(self._folder / "output", "wb") as output:
            self._agent = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *arguments, *map(os.path.abspath, sys.path)],
                env=_environment(under_nanny=bool(worker.nanny)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._handlers = {f"{key}-send": self._send, f"{key}-receive": self._receive}
        worker.handlers.update(self._handlers)

    async def last(self) -> None:
        try:
            while self._key in self._worker.data:
                await asyncio.sleep(0.2)
        finally:
            self._socket.shutdown(socket.SHUT_RDWR)
        # A call that is still on its way must find its handler.
        await asyncio.sleep(_LINGER)
        for name in self._handlers:
            del self._worker.handlers[name]
        self._socket.close()
        self._agent.kill()
        await asyncio.to_thread(self._agent.wait)
        await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)

    async def _send(self, data: bytes) -> None:
        with suppress(OSError):  # `_receive` reports that the agent is gone.
            await asyncio.get_running_loop().sock_sendall(self._socket, data)

    async def _receive(self) -> bytes | str:
        """Wait for bytes. Once the agent is gone, return the last line that it printed."""
        with suppress(OSError):
            if data := await asyncio.get_running_loop().sock_recv(self._socket, _PIECE):
                return data
        output = (self._folder / "output").read_text(errors="replace")
        return "".join(output.strip().splitlines()[-1:])


def _environment(under_nanny: bool) -> dict[str, str]:
    """Leave out Dask's own settings, which may hold keys, and its limits on threads."""
    imposed = dask.config.get("distributed.nanny.pre-spawn-environ") if under_nanny else ()
    dropped = {*imposed, "PYTHONHASHSEED"} if under_nanny else set()
    return {
        name: value
        for name, value in os.environ.items()
        if name not in dropped and not name.startswith("DASK_")
    }
