"""The versioned JSON form of a report."""

import math
from typing import Any

import msgspec

from opvet.results import Report


def render(report: Report) -> bytes:
    encoded = msgspec.json.encode(report)
    # JSON has no NaN or infinity, and msgspec writes null for them. Most reports hold neither.
    if b"null" in encoded:
        encoded = msgspec.json.encode(_spell_non_finite(msgspec.to_builtins(report)))
    return msgspec.json.format(encoded, indent=1) + b"\n"


def _spell_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spell_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_non_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
