"""What runs leave for later runs: durations, and each run's logs and journal."""

import os
import re
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from opvet import files
from opvet.devices.cards import Card
from opvet.errors import UsageError
from opvet.results import Result

_KEPT_RUNS = 10
_RUN_FOLDER = re.compile(r"\d{8}-\d{6}\.\d{6}-(\d+)")


class _Durations(msgspec.Struct, forbid_unknown_fields=True):
    schema: Literal[1]
    seconds: dict[str, dict[str, float]]
    """By kind of device, then by id."""


class History:
    def __init__(self, path: Path, card: Card) -> None:
        self._path = path / "durations.json" if path.is_dir() else path
        self._device = f"{card.kind} {card.name}".strip()
        self.seconds = self._read().seconds.get(self._device, {})
        self._measured: dict[str, float] = {}

    def record(self, name: str, seconds: float, passed: bool = True) -> None:
        # A failure may have cut the test short, so it never lowers the estimate.
        old = self.seconds.get(name, seconds)
        self._measured[name] = round((old + seconds) / 2 if passed else max(old, seconds), 4)

    def save(self) -> None:
        if self._measured:
            durations = self._read()  # Another run may have written since.
            durations.seconds.setdefault(self._device, {}).update(self._measured)
            files.write(self._path, msgspec.json.encode(durations))

    def _read(self) -> _Durations:
        text = files.read_text(self._path) if self._path.exists() else ""
        try:
            return msgspec.json.decode(text, type=_Durations) if text.strip() else _Durations(1, {})
        except msgspec.DecodeError as error:
            cure = "delete it, or choose another with --history"
            raise UsageError(f"{self._path}: not a file of durations: {error}", cure) from error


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
        for old in _runs(state)[_KEPT_RUNS - 1 :]:
            if not os.path.exists(f"/proc/{old.name.rpartition('-')[2]}"):
                shutil.rmtree(old, ignore_errors=True)
        try:
            if not state.exists():
                files.write(state / ".gitignore", "*\n")
            self.folder.mkdir()
            self._fd = os.open(self.folder / "results.jsonl", os.O_WRONLY | os.O_CREAT, 0o666)
        except OSError as error:
            cure = "choose another folder with --state"
            raise UsageError(f"{state}: cannot write: {error.strerror}", cure) from error
        self._write(_Line(1, _identity(paths), list(planned)))

    def add(self, result: Result) -> None:
        self._write(_Line(result=result))

    def over(self, test: str) -> None:
        self._write(_Line(over=test))

    def close(self) -> None:
        os.close(self._fd)

    def _write(self, line: _Line) -> None:
        try:
            os.write(self._fd, msgspec.json.encode(line) + b"\n")
        except OSError as error:
            raise UsageError(f"{self.folder}: cannot write: {error.strerror}") from error


def left_to_pass(state: Path, paths: Sequence[str]) -> set[str]:
    """Name what failed, or never finished, in the last run of these paths."""
    decoder = msgspec.json.Decoder(_Line)
    for folder in _runs(state):
        try:
            text = (folder / "results.jsonl").read_bytes()
            plan, *lines = map(decoder.decode, text.split(b"\n")[:-1])
        except (OSError, ValueError, msgspec.DecodeError):
            continue
        if plan.schema == 1 and plan.paths == _identity(paths) and plan.planned:
            results = (line.result for line in lines if line.result)
            failed = {r.details.get("rerun", r.id) for r in results if r.status.fails}
            return failed | set(plan.planned) - {line.over for line in lines}
    raise UsageError(f"{state}: no earlier run of {' '.join(paths)}", "drop --rerun-failed")


def _runs(state: Path) -> list[Path]:
    return sorted((p for p in state.glob("*") if _RUN_FOLDER.fullmatch(p.name)), reverse=True)


def _identity(paths: Sequence[str]) -> list[str]:
    return sorted({ascii(os.path.abspath(path)) for path in paths})
