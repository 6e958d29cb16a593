"""Walking an operator's arguments and results, several times faster than a general tree map."""

from collections.abc import Callable
from typing import Any


def each(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: each(function, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        mapped = [each(function, item) for item in value]
        return mapped if isinstance(value, list) else tuple(mapped)
    return function(value)


def each_of(kind: type, function: Callable[[Any], Any], value: Any) -> Any:
    return each(lambda item: function(item) if isinstance(item, kind) else item, value)


def leaves(value: Any, kind: type = object) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item, kind)]
    return [value] if isinstance(value, kind) else []
