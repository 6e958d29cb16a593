"""TOML files read into typed records, and the project's configuration file."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from msgspec import inspect

from opvet import files
from opvet.errors import UsageError, suggest

T = TypeVar("T")

SECTIONS = ("check", "cover", "devices", "gate", "run", "support", "tuning")


class Table(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    """Base of the records that users write in TOML."""


class Document:
    """Parsed TOML that can say where a mistake is."""

    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        try:
            self.data = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{source}: not valid TOML: {error}") from error

    def convert(self, kind: type[T], *path: str) -> T:
        """Read the table at `path`, an empty one if it is absent."""
        table = self.table(*path)
        self._require_known_keys(table, inspect.type_info(kind), path)
        try:
            return msgspec.convert(table, kind)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$")
            keys = [*path, *re.findall(r"[^.\[\]`]+", place)]
            raise self.error(keys, f"{'.'.join(keys) or 'top level'}: {cause}") from error

    def table(self, *path: str) -> dict[str, Any]:
        table = self.data
        for depth, key in enumerate(path, 1):
            table = table.get(key, {})
            if not isinstance(table, dict):
                raise self.error(path[:depth], f'"{key}" must be a table')
        return table

    def error(self, keys: Sequence[str], message: str, hint: str | None = None) -> UsageError:
        """Make an error that points at the line of a key; a number picks an array's entry."""
        position, found = 0, None
        for key, following in zip(keys, [*keys[1:], ""], strict=False):
            pattern = re.compile(rf"^[^#\n]*?(?<![\w-]){re.escape(key)}[\"']?\s*[=.\]]", re.M)
            matches = [] if key.isdigit() else list(pattern.finditer(self.text, position))
            if following.isdigit():
                headers = [m for m in matches if self.text.startswith("]]", m.end() - 1)]
                matches = headers[int(following) :] or matches
            if matches:
                position, found = matches[0].start(), matches[0]
        line = f":{self.text.count(chr(10), 0, position) + 1}" if found else ""
        return UsageError(f"{self.source}{line}: {message}", hint)

    def unknown_key(self, path: Sequence[str], key: str, known: Sequence[str]) -> UsageError:
        table = ".".join(part for part in path if not part.isdigit())
        where = f" in [{table}]" if table else ""
        return self.error([*path, key], f'unknown key "{key}"{where}', suggest(key, known))

    def _require_known_keys(self, value: Any, kind: inspect.Type, path: Sequence[str]) -> None:
        children: list[tuple[str, Any, inspect.Type]] = []
        match kind, value:
            case inspect.StructType(fields=fields), dict():
                types = {field.encode_name: field.type for field in fields}
                for key in value:
                    if key not in types:
                        raise self.unknown_key(path, key, list(types))
                children = [(key, item, types[key]) for key, item in value.items()]
            case inspect.DictType(value_type=item_type), dict():
                children = [(key, item, item_type) for key, item in value.items()]
            case inspect.CollectionType(item_type=item_type), list():
                children = [(str(index), item, item_type) for index, item in enumerate(value)]
            case inspect.UnionType(types=options), _:
                for option in options:
                    self._require_known_keys(value, option, path)
        for key, item, item_type in children:
            self._require_known_keys(item, item_type, [*path, key])


class Config:
    """An opvet.toml, or the [tool.opvet] table of a pyproject.toml.

    Each package owns the record for its section and reads it with `section`.
    """

    def __init__(self, text: str, path: Path, source: str | None = None) -> None:
        self.path = path
        """Relative paths in the settings start from this file's folder."""
        self._document = Document(text, source or str(path))
        self._prefix = ("tool", "opvet") if path.name == "pyproject.toml" else ()
        for key in self._document.table(*self._prefix):
            if key not in SECTIONS:
                raise self._document.unknown_key(self._prefix, key, SECTIONS)

    @classmethod
    def find(cls, given: Path | None = None, start: Path | None = None) -> Self:
        """Load the given file, or the nearest one from `start` upward, or an empty one."""
        if given:
            return cls(files.read_text(given), given)
        start = (start or Path.cwd()).absolute()
        for folder in (start, *start.parents):
            for name in ("opvet.toml", "pyproject.toml"):
                if (path := folder / name).is_file():
                    config = cls(files.read_text(path), path)
                    if config.applies:
                        return config
        return cls("", start / "opvet.toml")

    @property
    def applies(self) -> bool:
        """False for a pyproject.toml that says nothing about opvet."""
        return not self._prefix or "opvet" in self._document.table("tool")

    def section(self, name: str, kind: type[T]) -> T:
        return self._document.convert(kind, *self._prefix, name)

    def error(self, keys: Sequence[str], message: str, hint: str | None = None) -> UsageError:
        """Make an error about a setting, with its file and line."""
        return self._document.error([*self._prefix, *keys], message, hint)
