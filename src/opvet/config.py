"""TOML files read into typed records, and the project's configuration file."""

import bisect
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from msgspec import inspect

from opvet import files
from opvet.errors import UsageError, suggest

T = TypeVar("T")

SECTIONS = ("check", "cover", "devices", "gate", "run", "support", "tuning")
NAMES = ("opvet.toml", "pyproject.toml")
"""The files that may hold the settings, in order of preference."""
PROFILE = "OPVET_PROFILE"
"""The variable that names a profile."""
STAND_IN = "OPVET_CONFIG_STAND_IN"
"""The variable by which the gate names a file to read as if it were the one given by --config."""

_TOKEN = re.compile(
    r'"""(?:[^\\]|\\.)*?"{3,5}|"(?:[^"\\]|\\.)*"' r"|'''.*?'{3,5}|'[^']*'|#[^\n]*|[][{}\n]", re.S
)


class Table(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    """Base of the records that users write in TOML."""


class Document:
    """Parsed TOML that can say where an error is."""

    def __init__(self, text: str, source: str) -> None:
        self.text, self.source = text, source
        try:
            self.data = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{source}: not valid TOML: {error}") from error

    def convert(self, kind: type[T], *path: str) -> T:
        """Read the table at `path`, an empty one if it is absent."""
        return self.convert_table(self.table(*path), kind, path)

    def convert_table(self, table: dict[str, Any], kind: type[T], path: Sequence[str]) -> T:
        """Read a table whose errors lie at `path`."""
        self.require_known_keys(table, inspect.type_info(kind), path)
        try:
            return msgspec.convert(table, kind)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$")
            keys = [*path, *_keys_at(table, kind, place)]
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
        line = self._line_of(keys)
        return UsageError(f"{self.source}{f':{line}' if line else ''}: {message}", hint)

    def _line_of(self, keys: Sequence[str]) -> int | None:
        """Find the statement that sets the key, or as much of its path as exists."""
        if not (depth := _depth(self.data, keys)):
            return None
        ends = [0, *_statement_ends(self.text)]
        index = bisect.bisect_left(
            ends, depth, key=lambda end: _depth(tomllib.loads(self.text[:end]), keys)
        )
        position = ends[index - 1]
        # An array of inline tables is one statement of many lines.
        name = next(key for key in reversed(keys[:depth]) if not key.isdigit() or key == keys[0])
        pattern = re.compile(rf"(?<![\w-]){re.escape(name)}[\"']?\s*=")
        if found := pattern.search(self.text, position, ends[index]):
            position = found.start()
        return self.text.count("\n", 0, position) + 1

    def unknown_key(self, path: Sequence[str], key: str, known: Sequence[str]) -> UsageError:
        table = ".".join(part for part in path if not part.isdigit())
        where = f" in [{table}]" if table else ""
        return self.error([*path, key], f'unknown key "{key}"{where}', suggest(key, known))

    def require_known_keys(self, value: Any, kind: inspect.Type, path: Sequence[str]) -> None:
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
                    self.require_known_keys(value, option, path)
        for key, item, item_type in children:
            self.require_known_keys(item, item_type, [*path, key])


def _statement_ends(text: str) -> Iterator[int]:
    """Yield the places at which valid TOML can be cut and stay valid."""
    nesting = 0
    for token in _TOKEN.finditer(text):
        nesting += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == "\n" and not nesting:
            yield token.end()
    yield len(text)


def _depth(value: Any, keys: Sequence[str]) -> int:
    """Count the leading keys that exist."""
    for depth, key in enumerate(keys):
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return depth
    return len(keys)


def _keys_at(table: dict[str, Any], kind: type, place: str) -> list[str]:
    """Split msgspec's path to an error, in which `...` stands for a name that the user chose."""
    keys: list[str] = []
    value: Any = table
    info: Any = inspect.type_info(kind)
    for key in re.findall(r"(?<=\[)\.\.\.|[^.\[\]`]+", place):
        if key == "...":
            item = getattr(getattr(info, "value_type", None), "cls", str)
            key = next((name for name in value if not _fits(value[name], item)), next(iter(value)))
        keys.append(key)
        if not _depth(value, [key]):
            break
        value = value[int(key) if isinstance(value, list) else key]
        fields = {field.encode_name: field.type for field in getattr(info, "fields", ())}
        info = fields.get(key) or getattr(info, "value_type", getattr(info, "item_type", None))
    return keys


def _fits(value: Any, kind: type) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


def _place_of_nul(value: Any) -> list[str] | None:
    """Find the keys of a string with a NUL, which no path, argument or variable can hold."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if (keys := _place_of_nul(item)) is not None:
                return [str(key), *keys]
    return [] if isinstance(value, str) and "\0" in value else None


def _overlaid(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Join tables key by key. Any other value, a list included, is replaced."""
    joined = table | changes
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            joined[key] = _overlaid(table[key], value)
    return joined


class Config:
    """An opvet.toml, or the [tool.opvet] table of a pyproject.toml, under one profile or none.

    Each package owns the record for its section and reads it through `opvet.settings.Section`.
    """

    def __init__(
        self, text: str, path: Path, source: str | None = None, profile: str | None = None
    ) -> None:
        """`profile` is "" for none. By default the environment names it."""
        self.text, self.path, self.source = text, path, source or str(path)
        """Relative paths in the settings start from the folder of `path`."""
        self.profile = os.environ.get(PROFILE, "") if profile is None else profile
        self._document = Document(text, self.source)
        self._prefix = ("tool", "opvet") if path.name == "pyproject.toml" else ()
        for key in self._document.table(*self._prefix):
            if key not in (*SECTIONS, "profile"):
                raise self._document.unknown_key(self._prefix, key, (*SECTIONS, "profile"))
        if (keys := _place_of_nul(self._document.table(*self._prefix))) is not None:
            raise self._document.error([*self._prefix, *keys], "a setting holds a NUL character")
        self.profiles = list(self._document.table(*self._prefix, "profile"))
        if text and self.applies:
            self._require_the_profile()

    @classmethod
    def find(
        cls, given: Path | None = None, start: Path | None = None, profile: str | None = None
    ) -> Self:
        """Load the given file, or the nearest one from `start` upward, or an empty one."""
        config = cls._find(given, (start or Path.cwd()).absolute(), profile)
        config._require_the_profile()
        return config

    @classmethod
    def _find(cls, given: Path | None, start: Path, profile: str | None) -> Self:
        if given:
            text = files.read_text(Path(os.environ.get(STAND_IN) or given))
            return cls(text, given, profile=profile)
        for folder in (start, *start.parents):
            for name in NAMES:
                if (path := folder / name).is_file():
                    config = cls(files.read_text(path), path, profile=profile)
                    if config.applies:
                        return config
        return cls("", start / NAMES[0], profile=profile)

    def under(self, profile: str) -> Self:
        """Return the same file under another profile."""
        return type(self)(self.text, self.path, self.source, profile)

    def changed(self, name: str, table: dict[str, Any]) -> Self:
        """Return a copy in which a stage's section, under this profile, comes to `table`."""
        import tomli_w

        copy = Document(self.text, self.source)
        section = copy.table(*self._prefix).setdefault(name, {})
        overrides = copy.table(*self._in_profile(name))
        for key in self.table(name).keys() - table.keys():
            section.pop(key, None)
            overrides.pop(key, None)
        for key, value in table.items():
            (overrides if key in overrides else section)[key] = value
        return type(self)(tomli_w.dumps(copy.data), self.path, self.source, self.profile)

    @property
    def applies(self) -> bool:
        """False for a pyproject.toml that says nothing about opvet."""
        return not self._prefix or "opvet" in self._document.table("tool")

    def has(self, name: str) -> bool:
        """Whether the file or its profile has this section, even an empty one."""
        return name in self._document.table(*self._prefix) or self.overrides(name) is not None

    def table(self, name: str) -> dict[str, Any]:
        """Return a section as it is written, with the profile's changes."""
        return _overlaid(self._document.table(*self._prefix, name), self.overrides(name) or {})

    def overrides(self, name: str) -> dict[str, Any] | None:
        """Return what the profile sets in a section. Its own keys are those of [gate]."""
        if not self.profile:
            return None
        table = self._document.table(*self._prefix, "profile", self.profile)
        # A list under `devices` is the gate's key, and a table is the section.
        sections = {
            key: self._document.table(*self._prefix, "profile", self.profile, key)
            for key, value in table.items()
            if key in SECTIONS and key != "gate" and (key != "devices" or isinstance(value, dict))
        }
        if name == "gate":
            return {key: value for key, value in table.items() if key not in sections}
        return sections.get(name)

    def section(self, name: str, kind: type[T]) -> T:
        settings = self._document.convert(kind, *self._prefix, name)
        if not (overrides := self.overrides(name)):
            return settings
        place = self._in_profile(name)
        if name == "gate":
            known = [field.encode_name for field in msgspec.structs.fields(kind)]  # type: ignore[arg-type]
            if unknown := [key for key in overrides if key not in known]:
                known += [section for section in SECTIONS if section not in (*known, "gate")]
                raise self._document.unknown_key(place, unknown[0], known)
        return self._document.convert_table(self.table(name), kind, place)

    def error(self, keys: Sequence[str], message: str, hint: str | None = None) -> UsageError:
        """Make an error about a setting, with its file and line."""
        own = _depth(self._document.table(*self._prefix), keys) - 1
        if keys and 0 < _depth(self.overrides(keys[0]), keys[1:]) >= own:
            return self._document.error([*self._in_profile(keys[0]), *keys[1:]], message, hint)
        return self._document.error([*self._prefix, *keys], message, hint)

    def _in_profile(self, name: str) -> list[str]:
        return [*self._prefix, "profile", self.profile, *[name] * (name != "gate")]

    def _require_the_profile(self) -> None:
        if self.profile and self.profile not in self.profiles:
            hint = suggest(self.profile, self.profiles)
            raise UsageError(f'{self.source}: no profile "{self.profile}"; {hint}')
