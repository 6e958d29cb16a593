"""`opvet run` over a cluster."""

from collections.abc import Sequence

from opvet.config import Config
from opvet.errors import UsageError
from opvet.run.selection import Rules, Selection
from opvet.run.session import Session
from opvet.run.settings import Settings


def open_session(
    address: str,
    config: Config,
    choices: Sequence[str],
    paths: Sequence[str],
    settings: Settings,
    rules: Rules,
    selection: Selection,
) -> Session:
    raise UsageError("--cluster is not available yet")
