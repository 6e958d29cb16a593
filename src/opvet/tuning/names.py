"""What the names of MIOpen's database files say: GPU, kind and build."""

import re
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

# From gfx10 on a device's name has four characters after "gfx", and before that three.
_DEVICE = r"gfx(?:1\d\d[0-9a-f]|[6-9]\d[0-9a-f])(?:_xnack)?"
_ARCH = re.compile(rf"({_DEVICE})(?:_(\d+)|([0-9a-f]+))")
_DOUBLED = ("gfx1100", "gfx1102", "gfx1151", "gfx1200", "gfx1201")
"""Newer files for these count compute units in hex, where HIP and older files count pairs."""
BUILD = re.compile(r"(\d+)_(\d+)_(\d+)[^.]*")
MISNAMED = (
    "MIOpen looks for convolutions only under names like gfx906_60.HIP.BUILD.ufdb.txt,"
    " gfx906_60.HIP.BUILD.udb.txt and gfx906_60_1.1.0.udb"
)


class Arch(NamedTuple):
    device: str
    units: int
    """HIP's multiprocessor count."""
    name: str

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """Read MIOpen's name for a GPU. A decimal count is accepted even where MIOpen uses hex."""
        if not (match := _ARCH.fullmatch(name)):
            return None
        device, decimal, hexadecimal = match.groups()
        if decimal:
            units = int(decimal)
            return cls(device, units, f"{device}_{units}" if units <= 64 else f"{device}{units:x}")
        return cls(device, int(hexadecimal, 16) // (2 if device in _DOUBLED else 1), name)

    def same_gpu(self, other: "Arch") -> bool:
        return self[:2] == other[:2]


class Kind(StrEnum):
    """The kinds of file, by their endings."""

    USER_FIND = ".ufdb.txt"
    USER_TEXT = ".udb.txt"
    USER_SQLITE = ".udb"
    FIND = ".fdb.txt"
    TEXT = ".db.txt"
    SQLITE = ".db"
    LEGACY = ".cd.pdb.txt"
    """An early text perf-db, filed under find-db keys."""

    @classmethod
    def of(cls, path: Path) -> Self | None:
        return next((kind for kind in cls if path.name.removesuffix(".bz2").endswith(kind)), None)

    @property
    def is_users(self) -> bool:
        return self.startswith(".u")


class File(NamedTuple):
    path: Path
    arch: Arch
    kind: Kind
    backend: str
    build: str
    """In a user's text file, the version of the MIOpen that wrote it."""

    @classmethod
    def named(cls, path: Path) -> Self | None:
        """Recognise a database of convolutions. Fusion and batch norm have files of their own."""
        if not (kind := Kind.of(path)):
            return None
        stem = path.name.removesuffix(".bz2").removesuffix(kind)
        if kind is Kind.USER_SQLITE:
            stem = stem.removesuffix("_1.1.0")  # The schema's version.
        base, *rest = stem.split(".")
        backend, build = [*rest, "", ""][:2]
        expected = {Kind.FIND: 1, Kind.USER_FIND: 2, Kind.USER_TEXT: 2}.get(kind, 0)
        arch = Arch.parse(base)
        if not arch or len(rest) != expected or (build and not BUILD.fullmatch(build)):
            return None
        return cls(path, arch, kind, backend, build)


def version_of(build: str) -> tuple[int, ...]:
    match = BUILD.fullmatch(build)
    return tuple(map(int, match.groups())) if match else ()
