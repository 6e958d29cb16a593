"""The settings from before a change, and which of them the change is still held to."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from opvet import files, git
from opvet.config import NAMES, Config
from opvet.errors import UsageError

_BASELINES = {
    "support": "baselines",
    "check": "baselines",
    "run": "quarantine",
    "tuning": "baseline",
}
_HOW = {
    "support": "timeout defines",
    "check": "timeout",
    "run": "jobs slots state history warm preload timeout retries retry-limit new-test-runs"
    " new-test-timeout python runner build-config resource-ids",
    "tuning": "db user-db rocm miopen",
}
"""Keys that say how a stage runs, not what it judges. New code may need new values."""
_INPUTS = {"support": "claims", "check": "targets", "run": "paths", "tuning": "problems"}
_MORE_IS_STRICTER = {
    "support": "operators chips backends devices dtypes modes fail-on",
    "check": "backends devices dtypes modes",
    "run": "fail-on",
    "tuning": "arch precision layout pass",
}
_LIMITS = ("skip", "vendor", "arch")
"""The keys by which a rule can keep a test from running."""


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
            text = files.decode(content, f"{label}:{name}")
            config = Config(text, root / name, f"{label}:{name}", profile="")
            if config.applies:
                return config
    return None


class ConfigChange:
    """The configuration of a change beside that of its merge base, `fork`."""

    def __init__(self, new: Config, old: Config, root: Path, fork: str) -> None:
        self._new, self._old, self._root, self._fork = new, old, root, fork
        # Otherwise the two files' paths start from different places.
        self._comparable = new.path.parent.resolve() == old.path.parent.resolve()

    def held(self, stage: str) -> Config:
        """Return settings that judge what the earlier ones did, in the way that the new ones do."""
        if stage == "cover" or not self._comparable:
            return self._old
        return self._old.changed(stage, self._held_table(stage))

    def loosened(self, stage: str) -> list[str]:
        """Name the settings by which the change might judge less in a stage that it keeps."""
        new, old = self._new, self._old
        if stage == "cover":  # It reads the base's settings itself.
            return []
        if not self._comparable:
            return [f"the place of {old.path.name}"]
        now = new.table(stage)
        held = now if now == old.table(stage) else self._held_table(stage)
        names = [f"{stage}.{key}" for key in _differing(now, held)]
        if stage != "tuning" and (
            new.table("devices") != old.table("devices")
            or new.table("gate").get("devices") != old.table("gate").get("devices")
        ):
            names.append("devices")
        return names

    def has_no_input_left(self, stage: str) -> bool:
        """Whether the change deletes all that a stage was given."""
        given = self._old.table(stage).get(_INPUTS.get(stage, ""))
        return bool(given) and all(map(self._deleted, given or ()))

    def unguarded(self, stages: list[str]) -> Iterator[str]:
        """Name the settings and baselines that the change alters, and that are taken on trust."""
        new, old = self._new, self._old
        gate = _differing(new.table("gate"), old.table("gate"))
        yield from (f"gate.{key}" for key in gate if key in ("build", "env", "coverage", "timeout"))
        for stage in (stage for stage in stages if stage != "cover"):
            keys = _differing(new.table(stage), old.table(stage))
            yield from (f"{stage}.{key}" for key in keys if _is_trusted(stage, key))
            named = new.table(stage).get(_BASELINES[stage]) or []
            for name in [named] if isinstance(named, str) else named:
                if self._git("diff", "--name-only", self._fork, "--", new.path.parent / name):
                    yield name

    def _held_table(self, stage: str) -> dict[str, Any]:
        before = self._old.table(stage)
        now = self._new.table(stage) if self._new.has(stage) else before
        table = {
            key: _held_value(stage, key, now.get(key), before.get(key), self._deleted)
            for key in now | before
        }
        return {key: value for key, value in table.items() if value is not None}

    def _deleted(self, name: str) -> bool:
        """Whether the merge base has this path and the change does not. A build is in neither."""
        path = self._old.path.parent / name
        return not os.path.exists(path) and self._git("ls-tree", self._fork, "--", path)

    def _git(self, *words: str | Path) -> bool:
        """Whether git lists anything. It refuses a path outside the repository."""
        with suppress(UsageError):
            return bool(git.run(self._root, *map(str, words)))
        return False


def _is_trusted(stage: str, key: str) -> bool:
    # A baseline can be edited without touching the settings, so its name is no safer to guard.
    return key == _BASELINES[stage] or key in _HOW[stage].split()


def _held_value(stage: str, key: str, now: Any, before: Any, deleted: Callable[[str], bool]) -> Any:
    """Return the new value if it is plainly as strict, and else one that is."""
    if _is_trusted(stage, key):
        return now
    if key == "rule":
        allowed = list(map(_limits, before or ()))
        return now and [
            {k: v for k, v in rule.items() if k not in _LIMITS or _limits(rule) in allowed}
            for rule in now
        ]
    if key in ("exclude", "exclude-labels"):
        return now and [item for item in now if item in (before or ())]
    # An empty list stands for a default, which may be wider than any list.
    if key == _INPUTS[stage] and before:
        lost = [name for name in before if name not in (now or ()) and not deleted(name)]
        kept = [name for name in now or () if name not in before or not deleted(name)]
        return [*kept, *lost] if lost or now else now
    if key in _MORE_IS_STRICTER[stage].split() and (before or key == "fail-on"):
        return now if all(item in (now or ()) for item in before or ()) else before
    return before


def _limits(rule: dict[str, Any]) -> list[object]:
    """What a rule keeps from running. The wording of its reason makes no difference."""
    return [*map(rule.get, ("match", "label", "vendor", "arch")), "skip" in rule]


def _differing(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [key for key in one | other if one.get(key) != other.get(key)]
