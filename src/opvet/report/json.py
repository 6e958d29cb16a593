"""The versioned JSON form of a report."""

import math
from typing import Any

import msgspec

from opvet.results import Report


def render(report: Report) -> bytes:
    try:
        encoded = msgspec.json.encode(report)
    except UnicodeEncodeError:
        encoded = None
    # JSON has no NaN or infinity, and msgspec writes null for them. Nor can it hold a file name
    # that is not UTF-8. Most reports have none of these.
    if encoded is None or b"null" in encoded:
        encoded = msgspec.json.encode(_spell_out(msgspec.to_builtins(report)))
    return msgspec.json.format(encoded, indent=1) + b"\n"


def _spell_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {_spell_out(key): _spell_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_out(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
