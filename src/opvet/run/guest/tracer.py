"""Logs which of the project's functions a Python process runs. It needs Python 3.8.

Each line is written at once, so a child that is killed or calls `os._exit` loses nothing. All
processes of one test share a log, in which the main one marks where each case starts.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from posix import close, getpid, write  # Tests replace those of os.
from posix import open as open_fd

from . import marks
from .audit import TRANSPARENT, Auditor, package_of
from .calls import Calls, address
from .keepers import HIDDEN, OWNED, Keeper, kind_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType, FrameType

    from .keepers import Item

_MOST_ENTRIES = 100
"""After so many calls in one case, all that the case runs is put down to a keeper."""
_DOCSTRING_READERS = {"__doc__", "getdoc", "doctest", "pydoc", "help"}

current: Tracer | None = None


class _Function:
    def __init__(self, code: CodeType, path: str) -> None:
        self.code = code  # Held, so that its address stays its own.
        self.item = (marks.LOADED if code.co_name == "<module>" else code.co_firstlineno, path)
        self.kind: str | None = ""
        """Worked out when a case first runs it."""
        self.entries = 0
        self.keepers: dict[int, Keeper] = {}


class Tracer:
    def __init__(self, folder: str) -> None:
        with open(f"{folder}/project", "rb") as stream:
            roots, tails = os.fsdecode(stream.read()).split("\0\0")
        self._roots, self._tails = tuple(roots.split("\0")), set(tails.split("\0"))
        self.names = {tail.rpartition("/")[2] for tail in self._tails}
        self._folder, self._log = folder, os.environ.get(marks.LOG) or f"{folder}/{getpid()}.log"
        self._ours: dict[str, bool] = {}
        self.calls = Calls(self._look, lambda: self.note(marks.BLIND))
        self._seen = self.calls.seen
        self._functions: dict[int, _Function] = {}
        self._noted: set[Item] = set()
        self._case = self._paused = ""
        self._open: list[tuple[int, Keeper]] = []
        """The keepers that may be running, by their frames' addresses, or 0 if closed by hand.

        The frames themselves would keep the tests' objects alive.
        """
        self._entered: dict[Keeper, None] = {}
        self._counted: list[Keeper] = []
        self._fixtures: dict[str, Keeper] = {}
        self._children: list[str] = []
        self._children_read = 0

    def install(self) -> None:
        self._announce("")
        os.register_at_fork(after_in_child=self._after_fork)
        sys.addaudithook(Auditor(self).hook())
        atexit.register(self.calls.check)

    def adopt(self) -> None:
        """In a template's fork, take up the test's own log."""
        template, self._log = self._log, os.environ.get(marks.LOG, self._log)
        self._announce(template)

    def is_ours(self, path: str) -> bool:
        """Tell whether a file is in the project, or may be a copy of one that is."""
        ours = self._ours.get(path)
        if ours is None:
            whole = os.path.realpath(path) if path[:1] != "<" else ""
            tail = "/".join(whole.split("/")[-2:])
            installed = "-packages/" in whole
            ours = self._ours[path] = (
                (f"{whole}/".startswith(self._roots) and not installed)
                or tail in self._tails
                or ("-packages/" in tail and tail.partition("/")[2] in self.names)
            ) and not whole.startswith(os.path.dirname(__file__))
        return ours

    def note(self, number: int, path: str = "", lasting: bool = False) -> None:
        item = (number, path)
        if self._open and any(item not in keeper.items for _, keeper in self._open):
            self._close_finished()
            for _, keeper in self._open:
                keeper.items.add(item)
        if lasting and self._case:
            self._enter(Keeper(hidden=True)).items.add(item)
        self._emit([item])

    def explain(self, path: str) -> None:
        """Tell the watcher of files that this opening is accounted for."""
        _append(f"{self._folder}/opened", f"{path}\n")

    def hand_over(self, code: CodeType, compiles: bool) -> None:
        """Count a function whose code is being read. A compiler's result lasts."""
        if self.is_ours(code.co_filename):
            function = self._function(code, code.co_filename)
            compiles = compiles and not code.co_name.startswith("test")
            function.kind = HIDDEN if compiles else function.kind
            self.note(*function.item, lasting=compiles)

    def start_case(self, name: str) -> None:
        """With no name, what follows counts for the whole file."""
        self.calls.check()
        known = len(self._children)
        self._read_children()
        if self._case:
            self._end_case(had_children=len(self._children) > known)
        self._case = name
        self._noted.clear()
        self._seen.clear()
        self._children = [pid for pid in self._children if os.path.exists(f"/proc/{pid}/exe")]
        self._write([(marks.CASE, name), *((marks.ALIVE, pid) for pid in self._children if name)])
        for frame in _frames(None) if name else ():  # Threads that an earlier case started.
            if self.is_ours(frame.f_code.co_filename):
                self.note(*self._function(frame.f_code, frame.f_code.co_filename).item)

    def pause_case(self) -> None:
        self._paused = self._case
        self.start_case("")

    def resume_case(self) -> None:
        self.start_case(self._case or self._paused)

    def open_fixture(self, name: str) -> None:
        self._open.append((0, self._enter(self._fixtures.setdefault(name, Keeper()))))
        self._seen.clear()

    def close_fixture(self, name: str) -> None:
        self._open = [entry for entry in self._open if entry[1] is not self._fixtures[name]]

    def use_fixtures(self, names: Iterable[str]) -> None:
        for name in self._fixtures.keys() & names:
            self._emit(self._fixtures[name].items)

    def _look(self, frame: FrameType, code: CodeType) -> None:
        function = self._functions.get(address(code)) or self._identify(frame, code)
        if function is None:
            return
        # A keeper whose frame had this address has ended.
        self._open = [entry for entry in self._open if entry[0] != address(frame)]
        if function.kind == "" and self._case:
            function.kind = kind_of(frame, code)
        is_cached = frame.f_back and frame.f_back.f_code.co_name == "__get__"
        if self._case and (function.kind or is_cached) and function.entries < _MOST_ENTRIES:
            self._run_keeper(frame, function, HIDDEN if is_cached else function.kind)
        else:
            self._seen.add(address(code))
        self.note(*function.item)
        if code.co_flags & 1 and not _DOCSTRING_READERS.isdisjoint(code.co_names):
            self.note(marks.DOCSTRINGS)

    def _identify(self, frame: FrameType, code: CodeType) -> _Function | None:
        path, module = code.co_filename, frame.f_globals.get("__file__")
        if isinstance(module, str) and path.rpartition("/")[2] == module.rpartition("/")[2]:
            path = module  # A .pyc that was moved with its tree may name the old place.
        if self.is_ours(path):
            return self._function(code, os.path.abspath(path))
        if code.co_name == "update_wrapper" and package_of(frame) == "functools":
            self._wrap(frame)
        elif isinstance(module, str) and package_of(frame) != "functools":
            self.calls.outside.update(() if self.is_ours(module) else [module])
        return None

    def _function(self, code: CodeType, path: str) -> _Function:
        return self._functions.setdefault(address(code), _Function(code, path))

    def _wrap(self, frame: FrameType) -> None:
        """Another package's decorator may well cache, as `lru_cache` and `jax.jit` do."""
        wrapper, wrapped = frame.f_locals["wrapper"], frame.f_locals["wrapped"]
        decorator = frame.f_back
        if type(wrapped) is not type(start) or not decorator:
            return
        code = wrapped.__code__
        if not self.is_ours(code.co_filename) or code.co_name.startswith("test"):
            return
        if package_of(decorator) in TRANSPARENT or self.is_ours(decorator.f_code.co_filename):
            return
        function = self._function(code, code.co_filename)
        function.kind = HIDDEN
        if type(wrapper).__name__ == "_lru_cache_wrapper" and not function.keepers:
            keeper = function.keepers[0] = Keeper()
            keeper.uses = wrapper.cache_info
            self._counted.append(keeper)
        elif 0 in function.keepers:  # Several caches have this code.
            function.keepers[0].hidden = True

    def _run_keeper(self, frame: FrameType, function: _Function, kind: str | None) -> None:
        code, owner = function.code, None
        if code.co_argcount and (kind == OWNED or kind != function.kind):
            owner = frame.f_locals.get(code.co_varnames[0])
        key = 0 if owner is None else address(owner)
        keeper = function.keepers.get(key)
        if keeper is None or not keeper.alive:
            keeper = function.keepers[key] = Keeper(kind == HIDDEN, owner)
        if keeper not in self._entered or any(not keeper.items <= k.items for _, k in self._open):
            self._close_finished()
            for _, outer in self._open:
                outer.items |= keeper.items
            self._emit(keeper.items)
        function.entries += 1
        keeper.items.add(function.item)
        self._open.append((address(frame) if function.entries < _MOST_ENTRIES else 0, keeper))
        self._enter(keeper)
        self._seen.clear()  # What has run before may now run below this keeper.

    def _enter(self, keeper: Keeper) -> Keeper:
        self._entered[keeper] = None
        return keeper

    def _close_finished(self) -> None:
        # A new frame may have the address of one that has ended, which errs on the safe side.
        if any(place for place, _ in self._open):
            running = {0, *map(address, _frames(sys._getframe(1)))}
            self._open = [entry for entry in self._open if entry[0] in running]

    def _end_case(self, had_children: bool) -> None:
        self._open.clear()
        lasting: set[Item] = set()
        for keeper in self._entered:
            if had_children:
                keeper.items.add((marks.CHILDREN, self._case))
            if keeper.hidden and keeper.alive:
                lasting |= keeper.items
        for keeper in self._counted:
            if keeper.was_used():
                self._emit(keeper.items)
        self._entered.clear()
        for function in self._functions.values():
            function.entries = 0
        if lasting:
            self._write([(marks.LASTING, ""), *lasting])

    def _read_children(self) -> None:
        try:
            with open(f"{self._log}.pids", "rb") as stream:
                pids = stream.read().decode().split()
        except OSError:
            return
        self._children += [pid for pid in pids[self._children_read :] if int(pid) != getpid()]
        self._children_read = len(pids)

    def _announce(self, template: str) -> None:
        self._write([(marks.STARTED, template)])
        _append(f"{self._log}.pids", f"{getpid()}\n")

    def _after_fork(self) -> None:
        if marks.LOG in os.environ or self._case:  # Not a template's own fork.
            self._write([(marks.FORKED, "")])
            _append(f"{self._log}.pids", f"{getpid()}\n")
            self._noted.clear()
            self._seen.clear()

    def _emit(self, items: Iterable[Item]) -> None:
        fresh = [item for item in list(items) if item not in self._noted]
        if fresh:
            self._noted.update(fresh)
            self._write(fresh)

    def _write(self, items: Iterable[Item]) -> None:
        pid = getpid()
        _append(self._log, "".join(f"{pid}\t{number}\t{path}\0" for number, path in items))


def _frames(own: FrameType | None) -> Iterator[FrameType]:
    """Yield the frames from `own` outwards, and those of the other threads."""
    tops: dict[int, FrameType | None] = dict(sys._current_frames())
    tops[threading.get_ident()] = own  # To hold this frame would make a cycle.
    for frame in tops.values():
        while frame:
            yield frame
            frame = frame.f_back


def _append(path: str, text: str) -> None:
    # Opened each time, since tests close descriptors that are not theirs.
    try:
        fd = open_fd(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        try:
            write(fd, text.encode(errors="surrogateescape"))
        finally:
            close(fd)
    except FileNotFoundError:  # A daemon has outlived the run.
        pass


def start() -> None:
    global current
    try:
        current = Tracer(os.environ[marks.FOLDER])
    except FileNotFoundError:
        return
    from . import state  # noqa: F401  Not while a test has the import system patched.

    current.install()
