"""The [check] section of the configuration."""

from typing import Annotated

from msgspec import Meta

from opvet.recording import is_recording
from opvet.settings import FilePath, Gate, Section, short

SELECTORS = ("backends", "devices", "dtypes", "modes")
CLAIMS = FilePath(short, only_if=lambda source: not source.startswith("live:"))
"""A framework's own registry has no path."""

Seed = Annotated[int, Meta(ge=0)]
Timeout = Annotated[Annotated[float, Meta(gt=0)] | None, Gate.TRUSTED]
Selector = Annotated[list[str], Gate.SELECTS]
Baselines = Annotated[list[str], Gate.BASELINE, FilePath(short)]


class Settings(Section):
    """What to check. Each setting is also an argument of `opvet check`."""

    section = "check"

    targets: Annotated[list[str], Gate.INPUTS, FilePath(short, lambda w: w.endswith(".py"))] = []
    """Operators, cell ids and .py files."""
    backends: Selector = []
    devices: Selector = []
    dtypes: Selector = []
    modes: Selector = []
    baselines: Baselines = []
    claims: Annotated[list[str], CLAIMS] = []
    chip: str | None = None
    """Whose claims, if they are of several chips."""
    seed: Seed | None = None
    timeout: Timeout = None


def is_cell_id(word: str) -> bool:
    return "/" in word and not word.endswith(".py") and not is_recording(word)
