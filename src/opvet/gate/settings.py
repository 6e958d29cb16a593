"""The [gate] section, and the check of the whole file that comes before any stage."""

from typing import Annotated

from msgspec import Meta

from opvet.checking import settings as checking
from opvet.config import Config, Table
from opvet.cover import settings as cover
from opvet.devices import discovery
from opvet.errors import UsageError, suggest
from opvet.run import settings as run
from opvet.run.settings import Seconds, Text
from opvet.support import settings as support
from opvet.tuning import settings as tuning

STAGES = ("support", "check", "run", "cover", "tuning")
"""In the order in which they run. Each is also the name of its section."""


class Settings(Table):
    stages: list[str] | None = None
    """By default, those that have a section."""
    build: Text | list[Text] | None = None
    """Shell commands. By default, the CMake folders among the suites are brought up to date."""
    coverage: list[Text] = []
    """Where the tests leave coverage data, beyond those folders."""
    devices: list[Text] = []
    components: list[Text] = []
    env: dict[Annotated[str, Meta(pattern=r"^[^=\x00]+$")], str] = {}
    timeout: Seconds | None = None
    """For each stage and each build command."""
    owners: list[Text] | None = None
    """Who may approve looser settings. By default, the owners in [cover]."""


def load(config: Config) -> Settings:
    """Read the section, with `stages` filled in and in order."""
    if "profiles" in (table := config.table("gate")) or "profile" in table:
        key = "profiles" if "profiles" in table else "profile"
        raise config.error(["gate", key], f'unknown key "{key}" in [gate]', "write [profile.NAME]")
    settings = config.section("gate", Settings)
    named = list(filter(config.has, STAGES)) if settings.stages is None else settings.stages
    _require_known(config, "stages", "stage", named, STAGES)
    settings.stages = [stage for stage in STAGES if stage in named]
    return settings


def validate(config: Config) -> None:
    """Refuse a mistake anywhere in the file, even in a stage or a profile that will not run."""
    for each in map(config.under, ["", *config.profiles]):
        settings = load(each)
        each.section("devices", discovery.Settings)
        for name, choices in (("gate", settings.devices), ("run", run.load(each).devices)):
            try:
                discovery.check_choices(each, choices)
            except UsageError as error:
                raise each.error([name, "devices"], error.message, error.hint) from error
        names = [component.name for component in cover.Settings(each).components]
        _require_known(each, "components", "component", settings.components, names)
        support.Settings.load(each)
        checking.Settings.load(each)
        tuning.Settings.load(each)


def _require_known(
    config: Config, key: str, what: str, names: list[str], known: list[str] | tuple[str, ...]
) -> None:
    for name in names:
        if name not in known:
            raise config.error(["gate", key], f'unknown {what} "{name}"', suggest(name, known))
