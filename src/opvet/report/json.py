"""The versioned JSON form of a report."""

import math
import os
from pathlib import Path
from typing import Any

import msgspec

from opvet import files
from opvet.errors import UsageError
from opvet.report.combine import parts_of
from opvet.report.facts import UNNAMED
from opvet.results import Report, Result

SCHEMA = 1
LARGEST = 2**30
DEEPEST = 64

_HINT = "give the file that --json wrote"


class _Version(msgspec.Struct):
    schema: int


class _Stored(Report, kw_only=True):
    """Other programs may write only `schema` and `results`."""

    command: str = UNNAMED
    created: str = ""
    results: list[Result]


def read(path: Path) -> Report:
    if os.path.isfile(path) and path.stat().st_size > LARGEST:
        raise UsageError(f"{path}: larger than the limit of {LARGEST >> 30} GiB", _HINT)
    text = files.read_text(path)
    if not text or text.isspace():
        raise UsageError(f"{path}: the file is empty", "did the command that writes it finish?")
    try:
        if (schema := msgspec.json.decode(text, type=_Version).schema) != SCHEMA:
            hint = "upgrade opvet" if schema > SCHEMA else _HINT
            raise UsageError(f"{path}: has schema {schema}, and this opvet reads {SCHEMA}", hint)
        report = Report(**msgspec.structs.asdict(msgspec.json.decode(text, type=_Stored)))
        _require_shallow([report.details, *(result.details for result in report.results)])
        parts_of(report)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: not a report of opvet: {error}", _HINT) from error
    except msgspec.DecodeError as error:
        raise UsageError(f"{path}: not valid JSON: {error}", _HINT) from error
    except RecursionError as error:
        raise UsageError(f"{path}: nested more than {DEEPEST} deep", _HINT) from error
    return report


def _require_shallow(level: list[Any]) -> None:
    for _ in range(DEEPEST):
        level = [
            item
            for value in level
            for item in (value.values() if type(value) is dict else value)
            if type(item) is dict or type(item) is list
        ]
    if level:
        raise RecursionError


def render(report: Report) -> bytes:
    return msgspec.json.format(encode(report), indent=1) + b"\n"


def encode(value: Any) -> bytes:
    """JSON has no NaN or infinity, nor file names that are not UTF-8: these are spelt out."""
    try:
        encoded = msgspec.json.encode(value)
    except UnicodeEncodeError:
        pass
    else:
        # msgspec writes null for them, so most values need no second look.
        if b"null" not in encoded:
            return encoded
    if isinstance(value, Report):
        results = [msgspec.Raw(encode(result)) for result in value.results]
        head = _spell_out(msgspec.to_builtins(msgspec.structs.replace(value, results=[])))
        return msgspec.json.encode(head | {"results": results})
    return msgspec.json.encode(_spell_out(msgspec.to_builtins(value)))


def _spell_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {_spell_out(key): _spell_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_out(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
