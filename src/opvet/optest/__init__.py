"""Paddle-style operator tests.

pytest imports this package in every run, so Paddle is loaded only when a name is asked for.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opvet.optest.op_test import *  # noqa: F403

PROPERTY = "opvet_optest"
"""The user property of a pytest report under which a test's checks travel."""


def __getattr__(name: str) -> Any:
    # `from opvet.optest import ledger` asks here first, and must not load Paddle.
    if name == "__all__" or not (name.startswith("__") or _is_module(name)):
        protocol = importlib.import_module("opvet.optest.op_test")
        if name == "__all__" or name in protocol.__all__:
            return getattr(protocol, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _is_module(name: str) -> bool:
    from importlib.util import find_spec

    return find_spec(f"{__name__}.{name}") is not None
