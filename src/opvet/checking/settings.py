"""The [check] section of the configuration."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from msgspec import Meta
from msgspec.structs import replace

from opvet.config import Config, Table

SELECTORS = ("backends", "devices", "dtypes", "modes")

Seed = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(gt=0)]


class Settings(Table):
    """What to check. Each setting is also an argument of `opvet check`."""

    targets: list[str] = []
    """Operators, cell ids and .py files."""
    backends: list[str] = []
    devices: list[str] = []
    dtypes: list[str] = []
    modes: list[str] = []
    baselines: list[str] = []
    claims: list[str] = []
    chip: str | None = None
    """Whose claims, if they are of several chips."""
    seed: Seed | None = None
    timeout: Seconds | None = None

    @classmethod
    def load(cls, config: Config, **flags: Any) -> Self:
        """Read the file, with its paths made usable from here. A flag replaces its key."""
        settings = config.section("check", cls)
        settings.targets = [
            locate(config, word) if word.endswith(".py") else word for word in settings.targets
        ]
        settings.baselines = [locate(config, path) for path in settings.baselines]
        settings.claims = [locate_claims(config, source) for source in settings.claims]
        return replace(settings, **given(flags))


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user set, in the types of the settings."""
    return {
        name: list(map(str, value)) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value is not None and value is not False and value != ()
    }


def is_cell_id(word: str) -> bool:
    return "/" in word and not word.endswith(".py")


def locate(config: Config, path: str) -> str:
    """A path from the file, kept short where it lies below this folder, as messages show it."""
    whole = config.path.parent / os.path.expanduser(path)
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)


def locate_claims(config: Config, source: str) -> str:
    """As `locate`, but a framework's own registry has no path."""
    return source if source.startswith("live:") else locate(config, source)
