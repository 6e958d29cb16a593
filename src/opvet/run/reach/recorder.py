"""Recording what each test reaches, on the machine that runs it."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from opvet import git
from opvet.errors import UsageError
from opvet.processes.pool import Launch
from opvet.run.guest import marks
from opvet.run.model import Test, with_startup
from opvet.run.reach.counters import Counters
from opvet.run.reach.logs import TracerLog
from opvet.run.reach.model import Item, Project, Reach
from opvet.run.reach.sources import Sources
from opvet.run.reach.watcher import Watcher

_KILLS = re.compile(rb"(?<![\w=-])(?:p?kill(?:all)?|timeout)\s+[-$%`\"'\w]")


@dataclass
class _Process:
    launch: Launch
    log: str
    seen: set[Item] = field(default_factory=set)


class Recorder:
    """Prepares each launch, and reads what its process left. Where it cannot see, it says so."""

    def __init__(self, project: Project) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="opvet-reach-"))
        self._processes: dict[int, _Process] = {}
        self._blind = ""
        self._watcher: Watcher | None = None
        try:
            self._prepare(project)
        except (UsageError, OSError) as error:
            self._blind = f"tests could not be followed, so they will always run: {error}"

    def _prepare(self, project: Project) -> None:
        if git.commit(Path(project.root), "HEAD") != project.commit:
            raise UsageError("a worker has another commit")
        self._sources = sources = Sources(project.root)
        self._counters = Counters(sources)
        roots = "\0".join(f"{folder}/" for folder in (project.root, *project.builds))
        tails = "\0".join(sources.tails())
        (self._folder / "project").write_bytes(os.fsencode(f"{roots}\0\0{tails}"))
        self._built = {path: items for path, items in self._built_files(project) if items}
        paths = (*(f"{project.root}/{path}" for path in sources.paths), *self._built)
        self._watcher = Watcher(paths, self._folder / "opened")

    def _built_files(self, project: Project) -> Iterator[tuple[str, list[Item]]]:
        """Find the copies of sources, and the programs without counters, among what was built."""
        for build in project.builds:
            for folder, below, names in os.walk(build):
                below[:] = [name for name in below if name not in ("CMakeFiles", ".git")]
                for path in (f"{folder}/{name}" for name in names):
                    items = [(marks.READ, name) for name in self._sources.behind(path)]
                    if not items and _is_native(path) and not self._sources.counts(path):
                        items = [(marks.NATIVE, "")]
                    yield path, items

    def start(self, number: int, launch: Launch) -> None:
        self.poll()
        process = self._processes[number] = _Process(launch, f"{self._folder}/{number}.test")
        if self._blind:
            return
        launch.env = with_startup(launch.env) | {marks.FOLDER: str(self._folder)}
        launch.env[marks.LOG] = None  # An outer opvet's, which a template would inherit.
        launch.own_env[marks.LOG] = process.log
        if not launch.env.get("GCOV_PREFIX", os.environ.get("GCOV_PREFIX")):
            launch.own_env |= {"GCOV_PREFIX": f"{process.log}.gcov", "GCOV_PREFIX_STRIP": "0"}

    def poll(self) -> None:
        """Put the files that were opened unseen down to every test that is running."""
        if not self._watcher:
            return
        items: set[Item] = set()
        for path in self._watcher.unexplained():
            name = path.removeprefix(f"{self._sources.root}/")
            items.update(self._built.get(path, ()))
            items.update([(marks.READ, name)] * (name in self._sources.paths))
        if self._watcher.overflowed:
            items.add((marks.BLIND, ""))
            self._watcher.overflowed = False
        for process in self._processes.values():
            process.seen |= items

    def finish(self, number: int, test: Test) -> Reach:
        self.poll()
        process = self._processes.pop(number)
        if self._blind:
            return Reach({(marks.BLIND, "")}, {}, (self._blind,))
        # A cluster's spool may have chosen another folder, and sends those counters on itself.
        prefix = process.launch.own_env.get("GCOV_PREFIX", "")
        counted = self._counters.read(prefix) if prefix else set()
        log = TracerLog(process.log)
        reach = log.reach(self._sources, bool(counted))
        shared = reach.shared | counted | process.seen
        program = shutil.which(process.launch.argv[0]) or ""
        is_python = log.traced and os.path.basename(program).startswith(("python", "pytest"))
        if not (counted or is_python or test.has_cases) or self._may_kill(process, shared):
            shared.add((marks.NATIVE, ""))
        if (test.has_cases and not log.traced) or (test.prepares and _is_in_use(process.log)):
            shared.add((marks.BLIND, ""))
        if _is_one_case(process.launch):
            shared.add((marks.ONE_CASE, ""))
        shutil.rmtree(f"{process.log}.gcov", ignore_errors=True)
        for path in (process.log, f"{process.log}.pids"):
            Path(path).unlink(missing_ok=True)
        idle, self._counters.idle = self._counters.idle, set()
        return Reach(shared, reach.cases, tuple(self._counters.notes), frozenset(idle))

    def _may_kill(self, process: _Process, reached: set[Item]) -> bool:
        """Tell whether a shell may have killed a program, which then left no counters."""
        texts = [os.fsencode(" ".join(process.launch.argv))]
        for path in (path for mark, path in reached if mark == marks.READ):
            with suppress(OSError), open(f"{self._sources.root}/{path}", "rb") as stream:
                if path.endswith((".sh", ".bash")) or re.match(rb"#!.*sh\b", stream.peek()):
                    texts.append(stream.read())
        return any(map(_KILLS.search, texts))

    def close(self, restore_counters: bool) -> None:
        if self._watcher:
            self._watcher.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        if restore_counters and not self._blind:
            self._counters.restore()


def _is_native(path: str) -> bool:
    with suppress(OSError):
        if os.access(path, os.X_OK) or ".so" in os.path.basename(path):
            with open(path, "rb") as stream:
                return stream.read(4) == b"\x7fELF"
    return False


def _is_one_case(launch: Launch) -> bool:
    filters = [word for word in launch.argv if word.startswith("--gtest_filter=")]
    return bool(filters) and set("*?-").isdisjoint(filters[-1].partition("=")[2])


def _is_in_use(log: str) -> bool:
    """Tell whether a test has left a daemon, whose work for later tests is not followed."""
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if os.fsencode(f"{marks.LOG}={log}\0") in environment.read_bytes():
                return True
    return False
