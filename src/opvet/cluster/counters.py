"""Coverage data, from a folder for each process on a worker to where a local run leaves it.

The client takes a process's data only along with its end, so lost work is not counted.
"""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from opvet import files
from opvet.errors import UsageError
from opvet.processes.pool import Launch

_SETTINGS = ("COVERAGE_PROCESS_START", "COVERAGE_RCFILE")


class CoverageFile(NamedTuple):
    path: str
    content: bytes
    notes: str | None = None
    """For a .gcda file, the .gcno file that it belongs to."""


def settings() -> dict[str, bytes]:
    """On the client, read coverage.py's settings, which are often in a temporary folder."""
    paths = {name: Path(os.environ.get(name, "")) for name in _SETTINGS}
    return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}


class _Places(NamedTuple):
    """Where a process would have written its coverage data in a local run."""

    python: str | None
    prefix: str
    strip: int


class CoverageSpool:
    """On a worker, gives each process a folder for its coverage data, until that is sent."""

    def __init__(self, folder: Path, settings: Mapping[str, bytes]) -> None:
        self.folder, self._coverage = folder, folder / "coverage"
        self._places: dict[int, _Places] = {}
        for name, content in settings.items():
            copy = self._coverage / name / os.path.basename(os.environ[name])
            files.write(copy, content)
            os.environ[name] = str(copy)

    def redirect(self, number: int, launch: Launch, keep: bool) -> None:
        def given(name: str) -> str:
            return launch.env.get(name, os.environ.get(name)) or ""

        python, prefix, strip = map(given, ("COVERAGE_FILE", "GCOV_PREFIX", "GCOV_PREFIX_STRIP"))
        folder, depth = self._coverage / str(number), int(strip) if strip.isdecimal() else 0
        if keep:
            self._places[number] = _Places(
                os.path.join(launch.cwd, python) if python else None,
                os.path.join(launch.cwd, prefix) if prefix or depth else "/",
                depth,
            )
        launch.own_env |= {"GCOV_PREFIX": str(folder / "gcov"), "GCOV_PREFIX_STRIP": "0"}
        if python:
            (folder / "python").mkdir(parents=True)
            launch.own_env["COVERAGE_FILE"] = str(folder / "python" / os.path.basename(python))

    def take(self, number: int) -> Iterator[CoverageFile]:
        if not (places := self._places.get(number)):
            return
        folder = self._coverage / str(number)
        for path in sorted((folder / "gcov").rglob("*.gcda")):
            parts = path.relative_to(folder / "gcov").parts
            kept = parts[min(places.strip, len(parts) - 1) :]
            notes = str(Path("/", *parts).with_suffix(".gcno"))
            yield CoverageFile(os.path.join(places.prefix, *kept), path.read_bytes(), notes)
        for path in sorted((folder / "python").glob("*")):
            if places.python and path.is_file() and not path.name.endswith("-journal"):
                yield CoverageFile(str(Path(places.python).with_name(path.name)), path.read_bytes())
        shutil.rmtree(folder, ignore_errors=True)

    def take_rest(self) -> Iterator[CoverageFile]:
        """Take what daemons wrote after the processes that started them had ended."""
        for folder in self._coverage.glob("[0-9]*"):
            yield from self.take(int(folder.name))


class CoverageReceiver:
    """On the client, adds the workers' coverage data to the files that a local run would write."""

    def __init__(self) -> None:
        self._names: Counter[str] = Counter()
        self._dropped: dict[str, str] = {}

    def keep(self, data: CoverageFile, host: str) -> None:
        if data.notes:
            self._keep_counters(data.path, data.content, data.notes, host)
            return
        # Outside its parallel mode, coverage.py gives each process's file the same name.
        self._names[data.path] += 1
        suffix = f".{os.getpid()}.{self._names[data.path]}" * (self._names[data.path] > 1)
        files.write(Path(data.path + suffix), data.content)

    def notes(self) -> list[str]:
        if not self._dropped:
            return []
        first = self._dropped[min(self._dropped)]
        return [f"counters for {len(self._dropped)} .gcda files were left out, such as {first}"]

    def _keep_counters(self, path: str, content: bytes, notes: str, host: str) -> None:
        from opvet.cover.formats import gcda

        try:
            if os.path.exists(notes):
                with open(notes, "rb") as stream:
                    if stream.read(12)[8:] != content[8:12]:
                        raise UsageError(f"{path}: {host} ran another build")
            elif os.path.dirname(path) == os.path.dirname(notes) and not Path(path).parent.is_dir():
                raise UsageError(f"{path}: this machine has no such folder")
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            gcda.add_to(path, content)
        except UsageError as error:
            self._dropped[path] = error.message
        except OSError as error:
            raise UsageError(f"{path}: cannot write: {error.strerror}") from error
