"""The [support] section of the configuration."""

from typing import Any, Self

from msgspec.structs import replace

from opvet.checking.settings import Seconds, Seed, given, locate, locate_claims
from opvet.config import Config, Table


class Settings(Table):
    """What to hold to its claims. Each setting is also a flag of `opvet support`."""

    claims: list[str] = []
    against: list[str] = []
    """The claims of another revision or chip."""
    chips: list[str] = []
    defines: list[str] = []
    """Macros of the build: NAME, NAME=VALUE, or !NAME for one that is not defined."""
    operators: list[str] = []
    backends: list[str] = []
    devices: list[str] = []
    dtypes: list[str] = []
    modes: list[str] = []
    baselines: list[str] = []
    fail_on: list[str] = []
    """Kinds of mismatch that fail the run, beside those that always do."""
    seed: Seed | None = None
    timeout: Seconds | None = None

    @classmethod
    def load(cls, config: Config, **flags: Any) -> Self:
        """Read the file, with its paths made usable from here. A flag replaces its key."""
        settings = config.section("support", cls)
        settings.claims = [locate_claims(config, source) for source in settings.claims]
        settings.against = [locate_claims(config, source) for source in settings.against]
        settings.baselines = [locate(config, path) for path in settings.baselines]
        return replace(settings, **given(flags))
