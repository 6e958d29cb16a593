"""The [gate] section, and the check of the whole file that comes before any stage."""

from typing import Annotated

from msgspec import Meta

from opvet.checking import settings as checking
from opvet.config import Config
from opvet.cover import settings as cover
from opvet.devices import discovery
from opvet.errors import UsageError, suggest
from opvet.run import settings as run
from opvet.settings import FilePath, Gate, Seconds, Section, Text
from opvet.support import settings as support
from opvet.tuning import settings as tuning

STAGES = ("support", "check", "run", "cover", "tuning")
"""In the order in which they run. Each is also the name of its section."""
SECTIONS: dict[str, type[Section]] = {
    kind.section: kind
    for kind in (support.Settings, checking.Settings, run.Settings, tuning.Settings)
}
"""The settings of each stage but cover, which reads those of the base by itself."""


class Settings(Section):
    section = "gate"

    stages: list[str] | None = None
    """By default, those that have a section."""
    build: Annotated[Text | list[Text] | None, Gate.TRUSTED] = None
    """Shell commands. By default, the CMake folders among the suites are brought up to date."""
    coverage: Annotated[list[Text], Gate.TRUSTED, FilePath()] = []
    """Where the tests leave coverage data, beyond those folders."""
    devices: list[Text] = []
    components: list[Text] = []
    changed_operators: bool = False
    """Whether check and support keep to the operators that the change touches."""
    env: Annotated[dict[Annotated[str, Meta(pattern=r"^[^=\x00]+$")], str], Gate.TRUSTED] = {}
    timeout: Annotated[Seconds | None, Gate.TRUSTED] = None
    """For each stage and each build command."""
    owners: list[Text] | None = None
    """Who may approve looser settings. By default, the owners in [cover]."""

    def _after_file(self, config: Config) -> None:
        """Fill `stages` in, and put it in order."""
        named = list(filter(config.has, STAGES)) if self.stages is None else self.stages
        _require_known(config, "stages", "stage", named, STAGES)
        self.stages = [stage for stage in STAGES if stage in named]


def validate(config: Config) -> None:
    """Refuse an error anywhere in the file, even in a stage or a profile that will not run."""
    for each in map(config.under, ["", *config.profiles]):
        for key in ("profiles", "profile"):
            if key in each.table("gate"):
                message = f'unknown key "{key}" in [gate]'
                raise each.error(["gate", key], message, "write [profile.NAME]")
        settings = Settings.load(each)
        each.section("devices", discovery.Settings)
        for name, choices in (("gate", settings.devices), ("run", run.Settings.load(each).devices)):
            try:
                discovery.check_choices(each, choices)
            except UsageError as error:
                raise each.error([name, "devices"], error.message, error.hint) from error
        names = [component.name for component in cover.Settings(each).components]
        _require_known(each, "components", "component", settings.components, names)
        for kind in SECTIONS.values():
            kind.load(each)


def _require_known(
    config: Config, key: str, what: str, names: list[str], known: list[str] | tuple[str, ...]
) -> None:
    for name in names:
        if name not in known:
            raise config.error(["gate", key], f'unknown {what} "{name}"', suggest(name, known))
