"""Finding the folders that hold MIOpen's databases, and the GPUs that they serve."""

import os
from collections.abc import Sequence
from pathlib import Path

from opvet.errors import UsageError, suggest
from opvet.tuning.names import MISNAMED, Arch, File, Kind
from opvet.tuning.release import Release
from opvet.tuning.selection import Selection
from opvet.tuning.settings import Settings


def select(settings: Settings, notes: list[str]) -> tuple[Release, list[Selection]]:
    """Choose the files for each GPU, and note the user files that no GPU could have."""
    default = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "share/miopen/db")
    if not settings.db and not default.is_dir():
        raise UsageError(f"{default}: no such folder", "name MIOpen's databases with --db DIR")
    folders = list(map(Path, settings.db)) or [default]
    system = [file for folder in folders for file in _files_in(folder, notes)]
    users = _user_files(settings.user_db, system, notes)
    if not system and not users:
        raise UsageError(
            f"{', '.join(map(str, folders))}: no MIOpen database there",
            "they are named like gfx906_60.HIP.fdb.txt and gfx906_60.db",
        )
    if not settings.arch:
        here = ", ".join(dict.fromkeys(file.arch.name for file in system + users))
        raise UsageError("no GPU to audit for", f"add --arch; there are databases for {here}")
    release = Release.find(settings.rocm, settings.miopen, folders[0])
    archs = dict.fromkeys(_require_arch(name, system + users) for name in settings.arch)
    return release, [Selection(arch, release, system, users) for arch in archs]


def _user_files(given: str, beside_system: list[File], notes: list[str]) -> list[File]:
    if given:
        return _files_in(Path(given), notes)
    variable = os.environ.get("MIOPEN_USER_DB_PATH")
    if not variable and any(file.kind.is_users for file in beside_system):
        return beside_system
    # MIOpen makes this folder when it first has something to store.
    folder = Path(os.path.expanduser(variable or "~/.config/miopen"))
    return _files_in(folder, notes) if os.path.isdir(folder) else []


def _files_in(folder: Path, notes: list[str]) -> list[File]:
    """List a folder's databases, each plain file before its compressed twin."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        hint = "name the folder that holds it" if folder.is_file() else None
        raise UsageError(f"{folder}: cannot list databases: {error.strerror}", hint) from error
    found = []
    for path in paths:
        if file := File.named(path):
            if os.path.exists(path):
                found.append(file)
            else:
                notes.append(f"{path}: not read: it leads to no file")
        elif (kind := Kind.of(path)) and kind.is_users:
            notes.append(f"{path}: not read: {MISNAMED}")
    return found


def _require_arch(name: str, files: Sequence[File]) -> Arch:
    if arch := Arch.parse(name.lower()):
        return arch
    here = {file.arch.name: file.arch.units for file in files}
    alike = [f"{n} ({units} units)" for n, units in here.items() if n.startswith(name.lower())]
    raise UsageError(
        f'"{name}" is not a device with its count of compute units, as gfx906_60 or gfx942_304 is',
        f"there are databases for {', '.join(alike)}" if alike else suggest(name, here),
    )
