"""The [cover] section: which files are gated together, how strictly, and by whom."""

import posixpath
from decimal import Decimal
from typing import Annotated, NamedTuple

import msgspec

from opvet.config import Config, Table
from opvet.cover.patterns import Patterns
from opvet.cover.source.file import language

DEFAULT = "default"

_TESTS = [
    *("test", "tests", "unittests", "conftest.py"),
    *("test_*.*", "*_test.*", "*_tests.*", "*_unittest.*", "*.test.*"),
]

Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]
Words = list[Annotated[str, msgspec.Meta(pattern=r"\S")]]


class _Component(Table):
    include: Annotated[Words, msgspec.Meta(min_length=1)]
    exclude: Words = []
    threshold: Percent | None = None
    owners: Words | None = None


class _Section(Table):
    threshold: Percent = 90
    owners: Words = []
    exclude: Words = []
    tests: Words | None = None
    paths: dict[str, str] = {}
    components: dict[str, _Component] = {}


class Component(NamedTuple):
    name: str
    threshold: Decimal
    owners: list[str]
    include: Patterns
    exclude: Patterns


class Settings:
    def __init__(
        self, config: Config | None, folder: str = "", minimum: Decimal | None = None
    ) -> None:
        """Patterns start from `folder` of the repository. `minimum` replaces every threshold."""
        section = config.section("cover", _Section) if config else _Section()
        self._folder = folder
        self.maps = {old: posixpath.join(folder, new) for old, new in section.paths.items()}
        self._exclude = self._patterns(section.exclude)
        self._tests = None if section.tests is None else self._patterns(section.tests)
        self._usual_tests = Patterns(_TESTS)

        def component(name: str, table: _Component) -> Component:
            threshold = section.threshold if table.threshold is None else table.threshold
            keys = ["cover", *["components", name] * (table.threshold is not None), "threshold"]
            if config and 0 < threshold < 1:
                raise config.error(keys, "threshold is a percentage", "write 90 for 90%")
            return Component(
                name,
                # The shortest spelling of a float is the decimal that the user wrote.
                Decimal(repr(threshold)) if minimum is None else minimum,
                section.owners if table.owners is None else table.owners,
                self._patterns(table.include),
                self._patterns(table.exclude),
            )

        if config and DEFAULT in section.components:
            raise config.error(
                ["cover", "components", DEFAULT],
                f'"{DEFAULT}" is the component of the files that no other includes',
                "put its threshold and owners directly in [cover]",
            )
        self._named = [component(name, table) for name, table in section.components.items()]
        self._rest = component(DEFAULT, _Component([]))
        self.components = [*self._named, self._rest]

    def _patterns(self, patterns: list[str]) -> Patterns:
        return Patterns(patterns, self._folder)

    def is_test(self, path: str) -> bool:
        if self._tests:
            return self._tests.match(path)
        return language(path) != "other" and self._usual_tests.match(path)

    def is_documentation(self, path: str) -> bool:
        """Whether a source, such as Sphinx's conf.py, is in the docs and in no named component."""
        return path.startswith(("doc/", "docs/")) and all(
            component.name == DEFAULT for component in self.components_of(path)
        )

    def owes_tests(self, path: str) -> bool:
        exempt = self.is_test(path) or self.is_documentation(path)
        return not exempt and bool(self.components_of(path))

    def components_of(self, path: str) -> list[Component]:
        """List every component that gates a file. An excluded file has none."""
        if self._exclude.match(path):
            return []
        including = [component for component in self._named if component.include.match(path)]
        return [one for one in including or [self._rest] if not one.exclude.match(path)]

    def unmatched(self, paths: frozenset[str]) -> list[str]:
        """Describe the patterns that match none of the repository's files."""
        return [
            f'{key} pattern "{pattern}" matches no file'
            for key, patterns in self._written()
            for pattern in patterns.unmatched(paths)
        ]

    @property
    def has_patterns(self) -> bool:
        return any(patterns.patterns for _, patterns in self._written())

    def _written(self) -> list[tuple[str, Patterns]]:
        written = [("exclude", self._exclude), ("tests", self._tests or Patterns([]))]
        for one in self._named:
            written.append((f"{one.name}: include", one.include))
            written.append((f"{one.name}: exclude", one.exclude))
        return written
