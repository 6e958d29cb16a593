"""What the client and an agent say to each other, beside a command's own orders and events."""

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from opvet.cluster.manifest import Stamps
from opvet.config import Config
from opvet.devices.cards import Machine
from opvet.errors import UsageError
from opvet.processes.executor import Executor, Spool
from opvet.redaction import Secrets

ExecutorFactory = Callable[[Machine, Spool], Executor[Any]]


class AgentSetup(Struct):
    """The client's first message."""

    cwd: str
    argv: Sequence[str]
    environ: dict[str, str]
    coverage_settings: dict[str, bytes]
    config: Config
    choices: Sequence[str]
    make_executor: ExecutorFactory


class CompareFiles(Struct):
    stamps: Stamps


class StopAll(Struct):
    """Ask every process to end."""


class Leave(Struct):
    """Close the executor, and send the last coverage data."""


class Described(Struct):
    """The agent's first message, unless it is `Unusable`."""

    machine: Machine
    boot_id: str


class Unusable(Struct):
    error: UsageError


class Compared(Struct):
    digests: dict[str, bytes | None]


class FilePiece(Struct):
    path: str
    offset: int
    content: bytes


class Left(Struct):
    notes: list[str]


def pack(message: object, secrets: Secrets) -> bytes:
    """Pickle an agent's message. Secrets are hidden in every string of an event, however deep."""

    class Hiding(pickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if isinstance(value, str) and (hidden := secrets.hide(value)) != value:
                return hidden
            return None

    if not secrets or type(message) is not tuple:
        return pickle.dumps(message)
    Hiding(stream := io.BytesIO()).dump(message)
    return stream.getvalue()


class _Reading(pickle.Unpickler):
    def persistent_load(self, hidden: str) -> str:
        return hidden


def unpack(packed: bytes) -> object:
    return _Reading(io.BytesIO(packed)).load()
