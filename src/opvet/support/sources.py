"""From the files, folders and registries that a user names, to what they claim."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from opvet import files
from opvet.errors import UsageError
from opvet.support import claimsfile, oplists, registrations, registries
from opvet.support.aten import libraries
from opvet.support.conditions import Build
from opvet.support.model import Sources, Unread
from opvet.support.preprocessor import Malformed, Unit

_HEADERS = (".h", ".hpp", ".hh", ".cuh", ".inc", ".inl", ".def")
_CODE = (*_HEADERS, ".cc", ".cpp", ".cxx", ".cu", ".kps", ".xpu", ".hip", ".mm", ".mlu", ".su")
_YAML = (".yaml", ".yml")
_IN_FOLDERS = (*_CODE, *(f"functions{each}" for each in _YAML))
_PUBLIC_MACROS = re.compile(r"PD_(?:REGISTER\w*|BUILD_\w*PHI|CUSTOM)_KERNEL|TORCH_LIBRARY")
_MARKS = (registrations.REGISTERING, oplists.MARK, libraries.MARK)
_LARGEST = 16 << 20
_FORMS = (
    "give a TOML file, an op list, native_functions.yaml, sources with PD_REGISTER_KERNEL or"
    " TORCH_LIBRARY_IMPL, or live:torch, live:paddle or live:onnx"
)


def read(names: Sequence[str], defines: Sequence[str] = ()) -> Sources:
    found, code = Sources(), _Code(Build(defines))
    distinct = {name if _is_live(name) else os.path.realpath(name): name for name in names}
    code.gather([name for name in distinct.values() if not _is_live(name) and not _is_toml(name)])
    for name in distinct.values():
        if _is_live(name):
            part = registries.read(name)
        elif _is_toml(name):
            part = Sources(lists=[claimsfile.read(Path(name))])
        else:
            part = code.read(name)
        found.add(part)
        stated = part.registrations or part.fallbacks or any(each.claims for each in part.lists)
        if not (stated or part.unread):
            # A header or a chip's emptied list may well be among the files of a wildcard.
            if not code.may_be_empty(name):
                raise UsageError(f"{name}: holds no claim", _FORMS)
            found.notes += [] if name.endswith(_HEADERS) else [f"{name} adds no claim"]
    # A map with no entry is some function's variable, unless its entries could not be read.
    unreadable = {each.place.rpartition(":")[0] for each in found.unread}
    found.lists = [each for each in found.lists if each.claims or each.path in unreadable]
    found.unread = list(dict.fromkeys(found.unread))
    if not found.lists and {each.framework for each in found.registrations} == {"torch"}:
        # In PyTorch's code, a macro that is named like Paddle's registers no operator.
        found.unread = [
            each for each in found.unread if not registrations.REGISTERING.search(each.cause)
        ]
    if names and not (found.lists or found.registrations or found.unread):
        raise UsageError(f"{names[0]}: holds no claim", _FORMS)
    return found


def read_whole(names: Sequence[str]) -> Sources:
    """Read claims that choose tests. What was not read would pass for unclaimed, and never run."""
    found = read(names)
    if found.unread:
        place, cause, _ = found.unread[0]
        raise UsageError(f"{place}: {cause}", "opvet support lists all that cannot be read")
    return found


def _is_live(name: str) -> bool:
    return name.startswith(registries.PREFIX)


def _is_toml(name: str) -> bool:
    return name.lower().endswith(".toml") and not os.path.isdir(name)


class _Code:
    """The C++ and YAML among the sources. Most files hold no claim, and are not parsed."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._paths: dict[str, list[str]] = {}
        """By the name that the user gave, the files that no earlier name covers."""
        self._overlapping: set[str] = set()
        self._by_name: dict[str, list[str]] = {}
        self._header = cache(lambda path: Unit(_text(path)))
        self._shared: re.Pattern[str] | None = None
        """The registering macros that headers define."""

    def gather(self, names: Sequence[str]) -> None:
        seen: set[tuple[int, int]] = set()
        # Folders go first, so that a file counts as part of its tree.
        for name in sorted(names, key=lambda name: not os.path.isdir(name)):
            self._paths[name] = []
            for path in _walk(name) if os.path.isdir(name) else [name]:
                try:
                    status = os.stat(path)
                except OSError as error:
                    if path != name and os.path.islink(path):
                        continue
                    raise UsageError(f"{path}: cannot read: {error.strerror}") from error
                if status.st_size > _LARGEST:
                    raise UsageError(f"{path}: is over {_LARGEST >> 20} MiB, too large for source")
                if (identity := (status.st_dev, status.st_ino)) in seen:
                    self._overlapping.add(name)
                    continue
                seen.add(identity)
                self._paths[name].append(path)
                self._by_name.setdefault(os.path.basename(path), []).append(path)
        macros: set[str] = set()
        for paths in self._paths.values():
            for path in (path for path in paths if path.endswith(_HEADERS)):
                if _PUBLIC_MACROS.search(_text(path)):
                    macros |= self._header(path).macros_reaching(_PUBLIC_MACROS)
        if macros := {name for name in macros if not registrations.REGISTERING.search(name)}:
            self._shared = re.compile("|".join(macros))

    def may_be_empty(self, name: str) -> bool:
        return name in self._overlapping or (name.endswith(_CODE) and os.path.getsize(name) > 0)

    def read(self, name: str) -> Sources:
        found, tree = Sources(), name if os.path.isdir(name) else ""
        for path in self._paths[name]:
            text = _text(path)
            shared = bool(self._shared and self._shared.search(text))
            if "\0" in text and not tree:
                raise UsageError(f"{path}: not UTF-8 text", "save the file as UTF-8")
            if "\0" in text:
                found.unread.append(Unread(f"{path}:1", "not UTF-8 text"))
            elif path.lower().endswith(_YAML):
                from opvet.support.aten import functions

                found.add(functions.read(text, path))
            elif shared or any(mark.search(text) for mark in _MARKS):
                part = None if shared else self._parse(path, text, tree, [])
                if part is None or part.unread:
                    part = self._parse(path, text, tree, self._included(path, Unit(text)))
                found.add(part)
        return found

    def _parse(self, path: str, text: str, tree: str, headers: Sequence[Unit]) -> Sources:
        unit, found = Unit(text), Sources()
        for header in headers:
            unit.inherit(header)
        try:
            context = "".join(header.text for header in headers)
            if libraries.MARK.search(unit.text + context):
                found.add(libraries.read(unit, path, self._build))
            found.add(registrations.read(unit, path, self._build, tree, context))
            if oplists.MARK.search(unit.text):
                found.add(oplists.read(unit, path, self._build, headers))
        except Malformed as fault:
            unit.faults.append(fault)
        found.unread += [Unread(f"{path}:{fault.line}", fault.cause) for fault in unit.faults]
        return found

    def _included(self, path: str, unit: Unit) -> list[Unit]:
        """The headers that can be found, nearest first."""
        queue, seen = [(path, unit)], {os.path.abspath(path)}
        for including, each in queue:
            for name in each.includes:
                if (header := self._locate(name, including)) and header not in seen:
                    seen.add(header)
                    queue.append((header, self._header(header)))
        return [header for _, header in queue[1:]]

    def _locate(self, name: str, including: str) -> str | None:
        if not name.endswith(_HEADERS):
            return None
        for folder in Path(os.path.abspath(including)).parents:
            if os.path.isfile(path := os.path.normpath(folder / name)):
                return path
        namesakes = self._by_name.get(os.path.basename(name), ())
        return os.path.abspath(namesakes[0]) if len(namesakes) == 1 else None


def _walk(root: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"{error.filename}: cannot read: {error.strerror}")

    visited = set()
    for folder, below, names in os.walk(root, onerror=refuse, followlinks=True):
        visited.add(os.path.realpath(folder))
        below[:] = sorted(
            name
            for name in below
            if name[0] != "." and os.path.realpath(os.path.join(folder, name)) not in visited
        )
        paths = (os.path.join(folder, name) for name in sorted(names) if name[0] != ".")
        yield from (path for path in paths if path.lower().endswith(_IN_FOLDERS))


def _text(path: str) -> str:
    # Comments in another encoding are common, and mean nothing here.
    with files.cannot("read", path), open(path, encoding="utf-8-sig", errors="replace") as stream:
        return stream.read()
