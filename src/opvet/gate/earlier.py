"""The settings from before a change, and which of them the change is still held to."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from opvet import files, git
from opvet.config import NAMES, Config
from opvet.errors import UsageError
from opvet.gate.settings import SECTIONS, Settings
from opvet.run.settings import Rule
from opvet.settings import Gate, gate_marks

_MARKS = {name: gate_marks(kind) for name, kind in (SECTIONS | {"gate": Settings}).items()}
_RULE_MARKS = gate_marks(Rule)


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
        """Return the base's settings, with the new values of keys that are trusted or stricter."""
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
        given = _values(self._old, stage, Gate.INPUTS) if stage in SECTIONS else []
        return bool(given) and all(map(self._deleted, given))

    def unguarded(self, stages: list[str]) -> Iterator[str]:
        """Name the settings and baselines that the change alters, and that are taken on trust."""
        new, old = self._new, self._old
        for stage in ("gate", *filter(SECTIONS.__contains__, stages)):
            for key in _differing(new.table(stage), old.table(stage)):
                if _MARKS[stage][key] in (Gate.TRUSTED, Gate.BASELINE):
                    yield f"{stage}.{key}"
            for name in _values(new, stage, Gate.BASELINE):
                if self._git("diff", "--name-only", self._fork, "--", new.path.parent / name):
                    yield name

    def _held_table(self, stage: str) -> dict[str, Any]:
        before = self._old.table(stage)
        now = self._new.table(stage) if self._new.has(stage) else before
        table = {
            key: _held_value(_MARKS[stage][key], now.get(key), before.get(key), self._deleted)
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


def _values(config: Config, stage: str, mark: Gate) -> list[str]:
    """List what a stage's keys with this mark hold, as it is written."""
    values = (v for key, v in config.table(stage).items() if v and _MARKS[stage][key] is mark)
    return [item for value in values for item in ([value] if isinstance(value, str) else value)]


def _held_value(mark: Gate | None, now: Any, before: Any, deleted: Callable[[str], bool]) -> Any:
    """Return the new value if it is plainly as strict, and else one that is."""
    if mark in (Gate.TRUSTED, Gate.BASELINE):
        return now
    if mark is Gate.RULES:
        allowed = list(map(_limits, before or ()))
        return now and [rule if _limits(rule) in allowed else _unlimited(rule) for rule in now]
    if mark is Gate.EXCLUDES:
        return now and [item for item in now if item in (before or ())]
    # An empty list stands for a default, which may be wider than any list.
    if mark is Gate.INPUTS and before:
        lost = [name for name in before if name not in (now or ()) and not deleted(name)]
        kept = [name for name in now or () if name not in before or not deleted(name)]
        return [*kept, *lost] if lost or now else now
    if mark is Gate.FORBIDS or (mark is Gate.SELECTS and before):
        return now if all(item in (now or ()) for item in before or ()) else before
    return before


def _limits(rule: dict[str, Any]) -> dict[str, object]:
    """Return the part of a rule that decides what it keeps from running."""
    return {k: _RULE_MARKS[k] is Gate.REASON or v for k, v in rule.items() if _RULE_MARKS[k]}


def _unlimited(rule: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in rule.items() if _RULE_MARKS[k] not in (Gate.LIMIT, Gate.REASON)}


def _differing(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [key for key in one | other if one.get(key) != other.get(key)]
