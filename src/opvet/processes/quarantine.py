"""Keeping secrets out of the folder of logs, however opvet ends.

A verdict may depend on the very text that the filter hides. So where there are secrets, processes
write to a private temporary folder, and the folder that CI uploads gets only filtered copies.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from opvet.processes.logs import WINDOW, Log
from opvet.redaction import Secrets

# A shell waits, as it costs less than Python. The pause lets the launchers stop writing.
_WAIT = 'read -r line || { sleep 0.2; exec "$@"; }'


class Quarantine:
    """Processes write to `raw`, and users read `kept`. Without secrets, the two are one folder."""

    def __init__(self, raw: Path, kept: Path, secrets: Secrets) -> None:
        self.raw, self._kept, self._secrets = raw, kept, secrets
        self._shown: dict[str, int] = {}

    def place_of(self, log: str) -> str:
        return os.path.join(self._kept, os.path.basename(log))

    def show(self, log: str) -> None:
        """Pass on the whole lines that a running process has added."""
        if self.raw == self._kept:
            return
        start = self._shown.get(log, 0)
        # If the folder is full, releasing the log will say so.
        with suppress(OSError), open(log, "rb") as source:
            source.seek(start)
            if lines := b"".join(source.read(WINDOW).rpartition(b"\n")[:2]):
                with open(self.place_of(log), "ab") as copy:
                    copy.write(self._secrets.hide_bytes(lines))
                self._shown[log] = start + len(lines)

    def release(self, log: str) -> None:
        """Pass on all of it, once nothing more is to be judged by it."""
        if self.raw != self._kept and os.path.isfile(log):
            Log(log).copy_filtered(Path(self.place_of(log)), self._secrets)
            os.unlink(log)

    def close(self) -> None:
        try:
            for path in self.raw.glob("*"):
                self.release(str(path))
        finally:
            shutil.rmtree(self.raw, ignore_errors=True)


def with_secrets_of(environments: Iterable[Mapping[str, str | None]]) -> dict[str, str]:
    """This process's environment, and the others' secrets under names that differ."""
    pairs = {(name, value) for each in environments for name, value in each.items() if value}
    secret = (pair for pair in pairs if Secrets(dict([pair])))
    return os.environ | {f"T{n}_{name}": value for n, (name, value) in enumerate(secret)}


@contextmanager
def quarantine(folder: Path, environment: Mapping[str, str] = os.environ) -> Iterator[Quarantine]:
    """If this process dies in the block, one of another session closes the quarantine."""
    if not (secrets := Secrets(environment)):
        yield Quarantine(folder, folder, secrets)
        return
    raw, folder = Path(tempfile.mkdtemp(prefix=".opvet-")), folder.absolute()
    sweeper = subprocess.Popen(
        ["/bin/sh", "-c", _WAIT, "sh", sys.executable, "-P", "-m", __name__, raw, folder],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    logs = Quarantine(raw, folder, secrets)
    try:
        yield logs
    finally:
        try:
            logs.close()
        finally:
            sweeper.communicate(b"\n")


if __name__ == "__main__":
    Quarantine(Path(sys.argv[1]), Path(sys.argv[2]), Secrets()).close()
