"""The [tuning] section of the configuration."""

import os
from typing import Annotated

from msgspec import field

from opvet.config import Config
from opvet.errors import UsageError, suggest
from opvet.settings import FilePath, Gate, Section
from opvet.tuning.problem import PASSES, PRECISIONS

LAYOUTS = ("NCHW", "NHWC")


class Settings(Section):
    """What to audit. Each setting is also a flag of `opvet tuning audit`."""

    section = "tuning"

    problems: Annotated[list[str], Gate.INPUTS] = []
    arch: Annotated[list[str], Gate.SELECTS] = []
    precision: Annotated[list[str], Gate.SELECTS] = []
    layout: Annotated[list[str], Gate.SELECTS] = []
    passes: Annotated[list[str], Gate.SELECTS] = field(default_factory=list, name="pass")
    db: Annotated[list[str], Gate.TRUSTED, FilePath()] = []
    user_db: Annotated[str, Gate.TRUSTED, FilePath()] = ""
    rocm: Annotated[str, Gate.TRUSTED] = ""
    miopen: Annotated[str, Gate.TRUSTED] = ""
    baseline: Annotated[str, Gate.BASELINE, FilePath()] = ""

    def _after_file(self, config: Config) -> None:
        self._check(config)
        # MIOpen's own variables beat the file, and the flags beat them.
        if system := os.environ.get("MIOPEN_SYSTEM_DB_PATH"):
            self.db = [system]
        if os.environ.get("MIOPEN_USER_DB_PATH"):
            self.user_db = ""

    def _after_flags(self) -> None:
        self._check(None)

    def _check(self, config: Config | None) -> None:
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
