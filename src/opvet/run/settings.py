"""The [run] section, which the command's options override."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from opvet.config import Config, Table
from opvet.devices.cards import Host, parse_size
from opvet.devices.discovery import vendor_names
from opvet.errors import UsageError, require_known
from opvet.processes.needs import Need
from opvet.run import cmake_regex
from opvet.settings import FilePath, Gate, Seconds, Section, Text

Count = Annotated[int, Meta(ge=1)]

FILTERS = {"include": "-R", "exclude": "-E", "labels": "-L", "exclude_labels": "-LE"}
"""The settings that choose tests, and their flags."""


class Wants(Table, kw_only=True):
    """What a rule or a pytest marker says that a test needs."""

    cards: Annotated[int, Meta(ge=0)] | Literal["all"] | None = None
    exclusive: bool | None = None
    memory: str | None = None
    vendor: Annotated[Text | list[Text] | None, Gate.LIMIT] = None
    arch: Annotated[Text | list[Text] | None, Gate.LIMIT] = None
    timeout: Seconds | None = None

    def __post_init__(self) -> None:
        if self.memory is not None:
            parse_size(self.memory)

    @property
    def vendors(self) -> tuple[str, ...]:
        return tuple(vendor.lower() for vendor in _listed(self.vendor))

    def applied_to(self, need: Need) -> Need:
        return replace(
            need,
            cards=need.cards if self.cards is None else self.cards,
            exclusive=need.exclusive if self.exclusive is None else self.exclusive,
            memory=parse_size(self.memory) if self.memory else need.memory,
            vendor=self.vendors or need.vendor,
            arch=_listed(self.arch) or need.arch,
            resources=tuple(r for r in need.resources if self.cards is None or not r.takes_a_card),
        )


class Rule(Wants, kw_only=True):
    match: Annotated[Text, Gate.SCOPE] = "*"
    """A test's id, in which * stands for any text."""
    label: Annotated[str | None, Gate.SCOPE] = None
    skip: Annotated[Text | None, Gate.REASON] = None
    """The reason not to run it."""
    whole: bool | None = None
    """Whether a Python file's tests need one another, and so all run in one process."""


class Settings(Section):
    section = "run"
    extended_by_flags = ("fail_on",)

    paths: Annotated[list[Text], Gate.INPUTS, FilePath(os.path.relpath)] = []
    """The suites, when the command names none."""
    devices: list[Text] = []
    include: list[Text] = []
    exclude: Annotated[list[Text], Gate.EXCLUDES] = []
    labels: list[Text] = []
    exclude_labels: Annotated[list[Text], Gate.EXCLUDES] = []
    jobs: Annotated[Count | None, Gate.TRUSTED] = None
    slots: Annotated[Count | None, Gate.TRUSTED] = None
    timeout: Annotated[Seconds | None, Gate.TRUSTED] = None
    retries: Annotated[int, Meta(ge=0), Gate.TRUSTED] = 0
    retry_limit: Annotated[Count, Gate.TRUSTED] = 20
    """Retries stop once this many tests have failed theirs."""
    new_test_runs: Annotated[Count, Gate.TRUSTED] = 3
    new_test_timeout: Annotated[Seconds, Gate.TRUSTED] = 60
    fail_on: Annotated[list[Text], Gate.FORBIDS] = []
    allow_skip: bool = False
    quarantine: Annotated[str | None, Gate.BASELINE, FilePath()] = None
    state: Annotated[str, Gate.TRUSTED, FilePath()] = ".opvet/run"
    history: Annotated[str | None, Gate.TRUSTED, FilePath()] = None
    python: Annotated[str | None, Gate.TRUSTED, FilePath(only_if=lambda v: "/" in v)] = None
    runner: Annotated[Literal["auto", "pytest", "unittest"], Gate.TRUSTED] = "auto"
    pytest_args: list[str] = []
    warm: Annotated[bool, Gate.TRUSTED] = True
    preload: Annotated[list[Annotated[str, Meta(pattern=r"^\w+(\.\w+)*$")]], Gate.TRUSTED] = []
    build_config: Annotated[str | None, Gate.TRUSTED] = None
    resource_ids: Annotated[Literal["auto", "mask", "position"], Gate.TRUSTED] = "auto"
    resource_spec_file: Annotated[str | None, FilePath()] = None
    map: Annotated[Text | list[Text], FilePath()] = []
    """With a base, only the tests that the change reaches are run."""
    write_map: Annotated[Text | None, Gate.TRUSTED, FilePath()] = None
    rule: Annotated[list[Rule], Gate.RULES] = []

    @property
    def maps(self) -> list[Path]:
        """A run that writes a map reads none, since it must run everything."""
        return [] if self.write_map else list(map(Path, _listed(self.map)))

    def jobs_on(self, hosts: Iterable[Host]) -> dict[str, int]:
        slots = self.slots or 1
        return {h.name: self.jobs or max(h.cores, len(h.accelerators) * slots) for h in hosts}

    def _after_file(self, config: Config) -> None:
        for index, rule in enumerate(self.rule):
            try:
                for vendor in rule.vendors:
                    require_known("vendor", vendor, known_vendors(config))
            except UsageError as error:
                raise config.error(["run", "rule", str(index), "vendor"], error.message) from error
        for name, flag in FILTERS.items():
            for pattern in getattr(self, name):
                try:
                    cmake_regex.option(flag, pattern)
                except UsageError as error:
                    raise config.error(["run", name.replace("_", "-")], error.message) from error

    def _after_flags(self) -> None:
        for pattern in self.fail_on:
            output_pattern(pattern)


def known_vendors(config: Config) -> set[str]:
    return {name.lower() for name in vendor_names(config)}


def output_pattern(pattern: str) -> re.Pattern[bytes]:
    try:
        return re.compile(pattern.encode(), re.MULTILINE)
    except re.error as error:
        raise UsageError(f'fail-on: "{pattern}" is not a regular expression: {error}') from error


def _listed(value: str | list[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())
