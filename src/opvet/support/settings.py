"""The [support] section of the configuration."""

from typing import Annotated

from opvet.checking.settings import CLAIMS, Baselines, Seed, Selector, Timeout
from opvet.settings import FilePath, Gate, Section, short


class Settings(Section):
    """What to hold to its claims. Each setting is also a flag of `opvet support`."""

    section = "support"

    claims: Annotated[list[str], Gate.INPUTS, CLAIMS] = []
    against: Annotated[list[str], CLAIMS] = []
    """The claims of another revision or chip."""
    recordings: Annotated[list[str], Gate.INPUTS, FilePath(short)] = []
    """Folders of `opvet shadow --save`, whose calls are held to the claims."""
    chips: Selector = []
    defines: Annotated[list[str], Gate.TRUSTED] = []
    """Macros of the build: NAME, NAME=VALUE, or !NAME for one that is not defined."""
    operators: Selector = []
    backends: Selector = []
    devices: Selector = []
    dtypes: Selector = []
    modes: Selector = []
    baselines: Baselines = []
    fail_on: Annotated[list[str], Gate.FORBIDS] = []
    """Kinds of mismatch that fail the run, beside those that always do."""
    seed: Seed | None = None
    timeout: Timeout = None
