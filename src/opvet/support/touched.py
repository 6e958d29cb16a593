"""The operators whose kernel sources or claims a change touches."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from opvet import git
from opvet.checking.declare.claims import Claims
from opvet.cover.source.file import HEADER_SUFFIXES, language, suffix
from opvet.errors import UsageError
from opvet.report.text import some
from opvet.results import Report
from opvet.run.reach import outlines
from opvet.run.reach.changes import Changes, is_code, is_prose
from opvet.run.reach.effects import Unplaced
from opvet.support import names, sources
from opvet.support.model import Sources

_ENTRY = re.compile(r'"[^"]*"|[\w:]*DataType::\w+|\b\w*KernelSet\b|\b[A-Z][A-Z\d]*\b|[\s{}(),]+')
"""What an entry of an op list is made of."""
_DEFINES = re.compile(r"\b(?:struct|class)\s+(\w+)")
_CALLED = re.compile(r"(\w+)\s*(?:<[^()]*>\s*)?\(")
_MACRO = re.compile(r"#\s*define\s+(\w+)((?:.*\\\n)*.*)")
_DISPATCH = r"SelectKernel|PD_VISIT_KERNEL|experimental::[a-z]"
_ASKED = re.compile(r'"(\w+)"|experimental::([a-z]\w*)\s*\(')
_MOST_SYMBOLS = 500


class Touched:
    def __init__(
        self, base: str, claims: Sequence[str], modes: Sequence[str], defines: Sequence[str] = ()
    ) -> None:
        if not claims:
            raise UsageError("--base needs the kernels' sources or op lists", "add --claims")
        self._changes, self._defines = Changes(git.top_level(Path()), base), defines
        self._kernels: set[str] = set()
        self.everything = ""
        """Why no operator is left out."""
        found = sources.read(claims, defines)
        self._registered: dict[str, set[str]] = defaultdict(set)
        for registration in found.registrations:
            path = self._path(registration.claim.place.rpartition(":")[0])
            self._registered[path].add(registration.claim.name)
        self._lists = {self._path(each.path) for each in found.lists}
        changed = self._changes.since_fork | set(filter(is_code, self._changes.untracked))
        try:
            if found.unread:
                raise Unplaced(f"{found.unread[0].place} cannot be read")
            if any(each.framework == "torch" for each in found.registrations):
                raise Unplaced("PyTorch's registrations do not say where a kernel is written")
            if set(modes) - {"eager"}:
                raise Unplaced("in modes other than eager, an operator may run others' kernels")
            for path in sorted(path for path in changed if not is_prose(path)):
                self._place(path)
            self._follow_dispatch()
        except Unplaced as error:
            self.everything = str(error)

    def has(self, spellings: Iterable[str]) -> bool:
        """Tell whether a kernel, claim or operator of any of these names is to be judged."""
        return bool(self.everything) or any(self._kernels & _stems(each) for each in spellings)

    def among(self, targets: Sequence[str], claims: Claims) -> list[str]:
        """Narrow the targets of `opvet check`. A file of checks may call anything, so it stays."""
        from opvet.ops import CATALOGUE

        chips = (chip for each in claims.candidates for chip in each.by_backend.values())
        touched = (c for chip in chips for c in chip.dtype_claims if self.has([c.name]))
        operators = {operator for claim in touched for operator in claim.operators}
        if not targets:
            return sorted(operators & CATALOGUE.keys())
        return [t for t in targets if t not in CATALOGUE or t in operators or self.has([t])]

    def describe(self, report: Report) -> None:
        kernels = sorted(self._kernels)
        report.details["selection"] = {"kernels": kernels, "everything": self.everything or None}
        if self.everything:
            report.notes.append(f"no operator was left out: {self.everything}")
        else:
            report.notes.append(f"kept to what the change touches: {some(kernels) or 'nothing'}")

    def _path(self, name: str) -> str:
        return os.path.relpath(os.path.realpath(name), self._changes.root)

    def _place(self, path: str) -> None:
        is_source = path in self._registered and suffix(path) not in HEADER_SUFFIXES
        if not is_source and path not in self._lists:
            raise Unplaced(f"{path} changed, and is no kernel's source and no list of claims")
        old, new = self._changes.content(path, self._changes.fork), self._changes.content(path)
        before, after = self._read(path, old), self._read(path, new)
        touched = {str(claim[0]) for claim in _listed(before) ^ _listed(after)}
        if is_source:
            touched |= {each.claim.name for each in before.registrations}
            touched |= self._users(path, b"\n".join(filter(None, (old, new))))
        elif suffix(path) != "toml" and _beside_entries(old) != _beside_entries(new):
            raise Unplaced(f"{path} changed outside its entries")
        self._kernels.update(*map(_stems, touched))

    def _follow_dispatch(self) -> None:
        """Add the kernels that ask Paddle for a touched one by name, not by its symbol."""
        folders = {os.path.dirname(path) or "." for path in self._registered if path[:3] != "../"}
        asking = {}
        for path in self._grep("-E", _DISPATCH, "--", *folders) if self._kernels else ():
            source = self._changes.content(path) or b""
            asked = (a or b for a, b in _ASKED.findall(source.decode("latin-1")))
            if language(path) == "cpp":
                asking[path] = source, set().union(*(_stems(name.rstrip("_")) for name in asked))
        while reached := [path for path, (_, asked) in asking.items() if asked & self._kernels]:
            for path in reached:
                self._kernels.update(*map(_stems, self._users(path, asking.pop(path)[0])))

    def _grep(self, *words: str) -> list[str]:
        with suppress(UsageError):  # git grep fails when nothing matches.
            listing = git.run(self._changes.root, "grep", "--no-color", "-lzI", *words)
            return os.fsdecode(listing).split("\0")[:-1]
        return []

    def _read(self, path: str, content: bytes | None) -> Sources:
        if content is None:
            return Sources()
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, os.path.basename(path))).write_bytes(content)
            with suppress(UsageError):
                if not (found := sources.read([str(copy)], self._defines)).unread:
                    return found
        raise Unplaced(f"{path} changed, and cannot be read on its own")

    def _users(self, path: str, source: bytes) -> set[str]:
        """Name a file's kernels, and those that call into it, however indirectly."""
        kernels = set(self._registered.get(path, ()))
        symbols = fresh = _symbols(source, None)
        while fresh:
            if len(symbols) > _MOST_SYMBOLS:
                raise Unplaced(f"{path} changed, and much of the code may call it")
            words = [word for symbol in fresh for word in ("-e", symbol)]
            callers: set[str] = set()
            for other in self._grep("-wF", *words):
                if other != path and (language(other) == "cpp" or other in self._registered):
                    kernels |= self._registered.get(other, set())
                    callers |= _symbols(self._changes.content(other) or b"", fresh)
            fresh = callers - symbols
            symbols = symbols | fresh
        return kernels


def _symbols(source: bytes, using: set[str] | None) -> set[str]:
    """Name what a source defines, or only what of that mentions one of some names."""
    outline, text = outlines.of_cpp(source, every_function=True), source.decode("latin-1")
    found = set()
    for head, body in (*outline.bodies.items(), *_MACRO.findall(text)):
        if using is None or using.intersection(re.findall(r"\w+", body)):
            called = _CALLED.findall(head) or [head]
            found |= {name for name in called if name.isidentifier()}
            if "operator" in head or len(called) > 1:  # It runs without being named.
                found.update(_DEFINES.findall(text))
    return found - {"operator", "__attribute__", "__launch_bounds__", "decltype", "noexcept"}


def _listed(found: Sources) -> set[tuple[object, ...]]:
    return {
        (claim.name, claim.dtype, claim.when, each.chip, each.device, each.backend)
        for each in found.lists
        for claim in (*each.claims, *each.shadowed)
    }


def _beside_entries(source: bytes | None) -> str:
    outline = outlines.of_cpp(source or b"")
    return _ENTRY.sub("", "".join([outline.frame, *outline.bodies.values()]))


def _stems(name: str) -> set[str]:
    """A gradient, a variant and a legacy name all go with their kernel."""
    stem = re.sub(r"(_double|_triple)?(_grad)+$", "", name)
    return {names.base_of(stem), names.base_of(names.kernel_of_legacy(stem) or stem)}
