"""The settings from before a change, and whether the change's own are plainly as strict."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from opvet import git
from opvet.config import NAMES, Config
from opvet.errors import UsageError

_FREE = {"run": ("jobs", "slots", "state", "history", "warm", "preload")}
"""Keys that change how quickly a verdict comes, and not which."""
_MORE_IS_STRICTER = {
    "support": ("claims", "operators", "backends", "devices", "dtypes", "modes", "fail-on"),
    "check": ("targets", "backends", "devices", "dtypes", "modes"),
    "run": ("paths", "fail-on"),
    "tuning": ("problems", "arch", "precision", "layout", "pass"),
}


def config_at(
    root: Path, revision: str, label: str, given: Path | None, start: Path
) -> Config | None:
    """Find the file that `Config.find` would have found at a revision, under no profile."""
    if given:
        names = [PurePosixPath(os.path.relpath(given, root))]
    else:
        here = PurePosixPath(start.relative_to(root))
        names = [folder / name for folder in (here, *here.parents) for name in NAMES]
    for name in names:
        if (content := git.read_file(root, revision, str(name))) is not None:
            try:
                text = content.decode("utf-8-sig").replace("\r\n", "\n")
            except UnicodeDecodeError as error:
                raise UsageError(f"{label}:{name}: not UTF-8 text") from error
            config = Config(text, root / name, f"{label}:{name}", profile="")
            if config.applies:
                return config
    return None


def as_strict(stage: str, new: Config, old: Config) -> bool:
    """Whether a stage that passes with the new settings would surely pass with the old."""
    if new.path.parent.resolve() != old.path.parent.resolve():
        return False
    if stage != "tuning" and new.table("devices") != old.table("devices"):
        return False
    if any(new.table("gate").get(key) != old.table("gate").get(key) for key in ("devices", "env")):
        return False
    now, before = new.table(stage), old.table(stage)
    return all(
        key in _FREE.get(stage, ())
        or now.get(key) == before.get(key)
        or (key in _MORE_IS_STRICTER[stage] and _only_adds(now.get(key), before.get(key)))
        for key in now | before
    )


def _only_adds(now: Any, before: Any) -> bool:
    # An empty list stands for a default, which may be wider than any list.
    return bool(before) and all(item in (now or ()) for item in before)
