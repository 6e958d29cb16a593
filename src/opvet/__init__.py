"""opvet tells whether a change to a deep-learning kernel is safe to merge."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opvet.checking.assertion import assert_matches
    from opvet.checking.cases.domain import Domain
    from opvet.checking.declare.check import Check, check
    from opvet.checking.declare.inputs import Input
    from opvet.errors import UsageError
    from opvet.oracle.frontends import register
    from opvet.shadowing.block import shadow
    from opvet.support.chip_claims import read_claims

__version__ = "0.1.0"
__all__ = [
    "Check",
    "Domain",
    "Input",
    "UsageError",
    "assert_matches",
    "check",
    "read_claims",
    "register",
    "shadow",
]

# Loaded on first use, so that the command and the pytest plugin start without NumPy.
_HOMES = {
    "Check": "checking.declare.check",
    "check": "checking.declare.check",
    "Domain": "checking.cases.domain",
    "Input": "checking.declare.inputs",
    "assert_matches": "checking.assertion",
    "read_claims": "support.chip_claims",
    "register": "oracle.frontends",
    "shadow": "shadowing.block",
    "UsageError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opvet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"opvet.{_HOMES[name]}"), name)
