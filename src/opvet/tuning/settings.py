"""The [tuning] section of the configuration."""

import os
from typing import Any, Self

from msgspec import field
from msgspec.structs import replace

from opvet.config import Config, Table
from opvet.errors import UsageError, suggest
from opvet.tuning.problem import PASSES, PRECISIONS

LAYOUTS = ("NCHW", "NHWC")


class Settings(Table):
    """What to audit. Each setting is also a flag of `opvet tuning audit`."""

    problems: list[str] = []
    arch: list[str] = []
    precision: list[str] = []
    layout: list[str] = []
    passes: list[str] = field(default_factory=list, name="pass")
    db: list[str] = []
    user_db: str = ""
    rocm: str = ""
    miopen: str = ""
    baseline: str = ""

    @classmethod
    def load(cls, config: Config, **flags: Any) -> Self:
        """Combine the file, MIOpen's environment variables and the flags; the last wins."""
        settings = config.section("tuning", cls)
        folder = config.path.parent
        settings.db = [str(folder / os.path.expanduser(path)) for path in settings.db]
        for name in ("user_db", "baseline"):
            if path := getattr(settings, name):
                setattr(settings, name, str(folder / os.path.expanduser(path)))
        settings._check(config)
        if system := os.environ.get("MIOPEN_SYSTEM_DB_PATH"):
            settings.db = [system]
        if os.environ.get("MIOPEN_USER_DB_PATH"):
            settings.user_db = ""
        settings = replace(settings, **{name: value for name, value in flags.items() if value})
        settings._check()
        return settings

    def _check(self, config: Config | None = None) -> None:
        self.layout = [name.upper() for name in self.layout]
        for what, names, known in (
            ("precision", self.precision, PRECISIONS),
            ("layout", self.layout, LAYOUTS),
            ("pass", self.passes, PASSES.values()),
        ):
            for name in names:
                if name not in known:
                    message = f'unknown {what} "{name}"; {suggest(name, known)}'
                    raise config.error(["tuning", what], message) if config else UsageError(message)
