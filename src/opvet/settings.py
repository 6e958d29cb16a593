"""The base of each command's settings, and the marks that a field can carry in `Annotated`."""

import os
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

from msgspec import Meta
from msgspec.structs import fields

from opvet.config import Config, Table

T = TypeVar("T")

Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Text = Annotated[str, Meta(pattern=r"\S")]


class FilePath(NamedTuple):
    """Marks a path, or a list of them, that the file gives from its own folder."""

    spell: Callable[[Path], str] = str
    only_if: Callable[[str], object] = bool
    """Tells the paths from other values of the field."""


class Gate(Enum):
    """What the gate does when a change edits a key. With no mark, the base's value applies too."""

    TRUSTED = auto()
    """Says how a stage runs, not what it judges. New code may need a new value."""
    BASELINE = auto()
    """Trusted as well, since the file that it names can be edited without touching the settings."""
    INPUTS = auto()
    """Entries may be added, and dropped only along with their files."""
    SELECTS = auto()
    """Entries may be added, unless the list was empty, which stands for a wider default."""
    FORBIDS = auto()
    """Entries may be added."""
    EXCLUDES = auto()
    """Entries may be dropped."""
    RULES = auto()
    """A list of rules, whose own keys carry the marks below."""
    SCOPE = auto()
    """Says which tests a rule is for."""
    LIMIT = auto()
    """Can keep a rule's tests from running."""
    REASON = auto()
    """A limit whose wording makes no difference."""


class Section(Table):
    """One command's section of the configuration file."""

    section: ClassVar[str]
    extended_by_flags: ClassVar[tuple[str, ...]] = ()
    """The lists that a flag adds to. Any other field is replaced by its flag."""

    @classmethod
    def load(cls, config: Config, **flags: Any) -> Self:
        """Read the section, make its paths usable from here, and apply the flags that are set."""
        settings = config.section(cls.section, cls)
        for field in fields(cls):
            if (mark := _mark(field.type, FilePath)) and (value := getattr(settings, field.name)):
                setattr(settings, field.name, _locate(value, config.path.parent, mark))
        settings._after_file(config)
        for name, value in given(flags).items():
            extends = name in cls.extended_by_flags
            setattr(settings, name, getattr(settings, name) + value if extends else value)
        settings._after_flags()
        return settings

    def _after_file(self, config: Config) -> None:
        """Check and complete the file's values, while an error can still point at its line."""

    def _after_flags(self) -> None:
        """Check the final values."""


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags that the user set, with each repeated one as a list of strings."""
    return {
        name: list(map(str, value)) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value not in (None, ())
    }


def gate_marks(kind: type[Table]) -> dict[str, Gate | None]:
    """Return the mark of each key, as the file spells it."""
    return {field.encode_name: _mark(field.type, Gate) for field in fields(kind)}


def short(path: Path) -> str:
    """Spell a path for messages: from this folder, if it lies below it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _mark(annotation: object, kind: type[T]) -> T | None:
    return next((m for m in getattr(annotation, "__metadata__", ()) if isinstance(m, kind)), None)


def _locate(value: str | list[str], folder: Path, mark: FilePath) -> object:
    if isinstance(value, list):
        return [_locate(item, folder, mark) for item in value]
    return mark.spell(folder / os.path.expanduser(value)) if mark.only_if(value) else value
