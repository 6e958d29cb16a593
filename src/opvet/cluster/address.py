"""Which addresses opvet will talk to. Nothing here resolves a name or opens a socket."""

import ipaddress
import re
from pathlib import Path

import msgspec

from opvet import files
from opvet.errors import UsageError

_ADDRESS = re.compile(
    r"(?:(?P<scheme>[a-z]+)://)?(?P<host>[\w.-]+|\[[\da-f:.]+\])(?::(?P<port>\d{1,5}))?/?",
    re.ASCII | re.IGNORECASE,
)
_PORT = 8786


class _SchedulerFile(msgspec.Struct):
    address: str


def of_scheduler(given: str) -> str:
    """Read an address, or the file that `dask scheduler --scheduler-file` wrote."""
    if given.lower().endswith(".json") and "://" not in given:
        try:
            text = files.read_text(Path(given))
            given = msgspec.json.decode(text, type=_SchedulerFile).address
        except (msgspec.DecodeError, RecursionError) as error:
            raise UsageError(f"{given}: not a scheduler file: {error}") from error
    return safe(given)


def safe(given: str) -> str:
    """Spell an address out, so that Dask reads it as we did, or refuse it."""
    if given.startswith("inproc://"):
        raise UsageError(
            f"{given}: only the process that made this cluster can reach it",
            'give LocalCluster protocol="tcp://" and host="127.0.0.1"',
        )
    match = _ADDRESS.fullmatch(given.strip())
    port = int(match["port"] or _PORT) if match else 0
    if not match or not 0 < port < 1 << 16:
        raise UsageError(
            f'"{given}" is not an address', "write tls://HOST:PORT, or tcp://127.0.0.1:PORT"
        )
    scheme, host = (match["scheme"] or "tcp").lower(), match["host"].lower()
    if scheme not in ("tcp", "tls"):
        raise UsageError(f"{given}: opvet speaks only tls://, and tcp:// on loopback")
    host = "127.0.0.1" if host == "localhost" else host
    if scheme == "tcp" and not _is_loopback(host):
        raise UsageError(
            f"{given}: refusing an unencrypted address other than loopback",
            "a cluster runs whatever it is sent: use tls://, or tcp://127.0.0.1",
        )
    return f"{scheme}://{host}:{port}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:  # A name could resolve to anything.
        return False
