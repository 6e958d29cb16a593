"""Taking the secrets out of the logs that a killed opvet leaves.

A log is filtered only when its process ends, since the verdict may depend on the text.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from opvet.processes.logs import Log
from opvet.redaction import Secrets

# A shell waits, as it costs less than Python. The pause lets the launchers stop writing.
_WAIT = 'read -r line || { sleep 0.2; exec "$@"; }'


def sweep(folder: Path, secrets: Secrets) -> None:
    for path in filter(Path.is_file, folder.glob("*")):
        Log(str(path)).redact(secrets)


@contextmanager
def swept_if_killed(folder: Path, environment: Mapping[str, str] = os.environ) -> Iterator[None]:
    """Have another session's process filter a folder's files, if this one dies in the block."""
    if not Secrets(environment):
        yield
        return
    command = ["/bin/sh", "-c", _WAIT, "sh", sys.executable, "-P", "-m", __name__, str(folder)]
    sweeper = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        sweeper.communicate(b"\n")


if __name__ == "__main__":
    sweep(Path(sys.argv[1]), Secrets())
