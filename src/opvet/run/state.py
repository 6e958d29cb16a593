"""What runs leave for later runs: durations, and each run's logs and journal."""

import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from opvet import files
from opvet.devices.cards import Card
from opvet.errors import UsageError
from opvet.redaction import Secrets
from opvet.results import Result

_KEPT_RUNS = 10
_JOURNAL = "results.jsonl"
_DURATIONS = b'{"schema":1,"seconds":'
_RUN_FOLDER = re.compile(r"\d{8}-\d{6}\.\d{6}-(\d+)")


class _Durations(msgspec.Struct, forbid_unknown_fields=True):
    schema: Literal[1]
    seconds: dict[str, dict[str, Annotated[float, msgspec.Meta(ge=0, le=1e9)]]]
    """By kind of device, then by id."""


class History:
    def __init__(self, path: Path, card: Card) -> None:
        self._path = path / "durations.json" if os.path.isdir(path) else path
        self._device = f"{card.kind} {card.name}".strip()
        self.notes: list[str] = []
        self.seconds = self._read().seconds.get(self._device, {})
        self._measured: dict[str, float] = {}

    def record(self, name: str, seconds: float, passed: bool = True) -> None:
        # A failure may have cut the test short, so it never lowers the estimate.
        old = self.seconds.get(name, seconds)
        self._measured[name] = round((old + seconds) / 2 if passed else max(old, seconds), 4)

    def save(self) -> None:
        if self._measured:
            hide = Secrets().hide
            with _locked(self._path.parent):
                durations = self._read()  # Another run may have written since.
                measured = {hide(name): seconds for name, seconds in self._measured.items()}
                durations.seconds.setdefault(self._device, {}).update(measured)
                files.write(self._path, msgspec.json.encode(durations))

    def _read(self) -> _Durations:
        content = files.read_bytes(self._path) if os.path.exists(self._path) else b""
        try:
            if (text := files.decode(content, str(self._path))).strip():
                return msgspec.json.decode(text, type=_Durations)
        except (UsageError, msgspec.DecodeError) as error:
            if not self._was_ours(content):
                cure = "choose another with --history"
                raise UsageError(f"{self._path}: not a file of durations: {error}", cure) from error
            self._set_aside()
        return _Durations(1, {})

    def _was_ours(self, content: bytes) -> bool:
        """Tell a damaged history from another file, which --history names by accident."""
        if self._path.name == "durations.json" or _DURATIONS.startswith(content[: len(_DURATIONS)]):
            return True
        try:
            json.loads(content)
        except (ValueError, RecursionError):
            return self._path.suffix == ".json"
        return False

    def _set_aside(self) -> None:
        aside = self._path.with_name(f"{self._path.name}.damaged")
        # Another run may have been quicker, or the folder may be read-only.
        with suppress(OSError):
            self._path.replace(aside)
        self.notes = [f"{self._path} is damaged, so durations start afresh; it is now {aside.name}"]


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Take turns with other runs, where the file system allows."""
    with ExitStack() as stack:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            stack.callback(os.close, fd := os.open(folder, os.O_RDONLY))
            fcntl.flock(fd, fcntl.LOCK_EX)
        yield


class _Line(msgspec.Struct, omit_defaults=True):
    """The first line has the plan. Each other has a result, or a test that is over."""

    schema: int = 0
    paths: list[str] = []
    planned: list[str] = []
    result: Result | None = None
    over: str | None = None


class Journal:
    """A run's folder. Its results are written as they come, and so outlast a killed opvet."""

    def __init__(self, state: Path, paths: Sequence[str], planned: Sequence[str]) -> None:
        now = time.time()
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now)) + f"{now % 1:.6f}"[1:]
        self.folder = state.absolute() / f"{stamp}-{os.getpid()}"
        self._secrets = Secrets()
        try:
            if not state.exists():
                files.write(state / ".gitignore", "*\n")
            self.folder.mkdir()
            names = list(map(self._secrets.hide, planned))
            plan = msgspec.json.encode(_Line(1, _identity(paths), names))
            files.write(self.folder / _JOURNAL, plan + b"\n")
            self._fd = os.open(self.folder / _JOURNAL, os.O_WRONLY | os.O_APPEND)
        except (OSError, UsageError) as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            cause = getattr(error.__cause__ or error, "strerror", error)
            cure = "choose another folder with --state"
            raise UsageError(f"{state}: cannot write: {cause}", cure) from error
        # Only now, so that runs that could not start do not push out those that did.
        for old in _runs(state)[_KEPT_RUNS:]:
            if not os.path.exists(f"/proc/{old.name.rpartition('-')[2]}"):
                shutil.rmtree(old, ignore_errors=True)

    def add(self, result: Result) -> None:
        self._write(_Line(result=self._secrets.hide_in_result(result)))

    def over(self, test: str) -> None:
        self._write(_Line(over=self._secrets.hide(test)))

    def close(self) -> None:
        os.close(self._fd)

    def _write(self, line: _Line) -> None:
        data = msgspec.json.encode(line) + b"\n"
        try:
            while data:
                data = data[os.write(self._fd, data) :]
        except OSError as error:
            raise UsageError(f"{self.folder}: cannot write: {error.strerror}") from error


def left_to_pass(state: Path, paths: Sequence[str]) -> dict[str, str]:
    """Map what failed, or never finished, in the last run of these paths to its stamp."""
    decoder = msgspec.json.Decoder(_Line)
    for folder in _runs(state):
        try:
            # A kill may have cut the last line short, but the first is written whole.
            first, *rest = (folder / _JOURNAL).read_bytes().split(b"\n")
            plan = decoder.decode(first)
            ours = plan.schema == 1 and plan.paths == _identity(paths) and plan.planned
            lines = list(map(decoder.decode, rest[:-1])) if ours else []
        except FileNotFoundError:
            continue
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            # An older run's failures could all pass now, and hide this one's.
            cause = f"{folder / _JOURNAL}: cannot tell what failed: {error}"
            raise UsageError(cause, "drop --rerun-failed") from error
        if ours:
            results = (line.result for line in lines if line.result)
            failed = {
                str(r.details.get("rerun", r.id)): str(r.details.get("stamp", ""))
                for r in results
                if r.status.fails
            }
            return failed | dict.fromkeys(set(plan.planned) - {line.over for line in lines}, "")
    raise UsageError(f"{state}: no earlier run of {' '.join(paths)}", "drop --rerun-failed")


def _runs(state: Path) -> list[Path]:
    return sorted((p for p in state.glob("*") if _RUN_FOLDER.fullmatch(p.name)), reverse=True)


def _identity(paths: Sequence[str]) -> list[str]:
    hide = Secrets().hide
    return sorted({hide(ascii(os.path.abspath(path))) for path in paths})
