"""The [run] section, which the command's options override."""

import os
import re
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from opvet.config import Config, Table
from opvet.devices.cards import parse_size
from opvet.devices.discovery import vendor_names
from opvet.errors import UsageError, require_known
from opvet.processes.needs import Need
from opvet.run import cmake_regex

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Text = Annotated[str, Meta(pattern=r"\S")]

FILTERS = {"include": "-R", "exclude": "-E", "labels": "-L", "exclude_labels": "-LE"}
"""The settings that choose tests, and their flags."""


class Wants(Table, kw_only=True):
    """What a rule or a pytest marker says that a test needs."""

    cards: Annotated[int, Meta(ge=0)] | Literal["all"] | None = None
    exclusive: bool | None = None
    memory: str | None = None
    vendor: Text | list[Text] | None = None
    arch: Text | list[Text] | None = None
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
            resources=tuple(
                request
                for request in need.resources
                if self.cards is None or not request.takes_a_card
            ),
        )


class Rule(Wants, kw_only=True):
    match: Text = "*"
    """A test's id, in which * stands for any text."""
    label: str | None = None
    skip: Text | None = None
    """The reason not to run it."""


class Settings(Table):
    paths: list[Text] = []
    """The suites, when the command names none."""
    devices: list[Text] = []
    include: list[Text] = []
    exclude: list[Text] = []
    labels: list[Text] = []
    exclude_labels: list[Text] = []
    jobs: Count | None = None
    slots: Count | None = None
    timeout: Seconds | None = None
    retries: Annotated[int, Meta(ge=0)] = 0
    retry_limit: Count = 20
    """Retries stop once this many tests have failed theirs."""
    new_test_runs: Count = 3
    new_test_timeout: Seconds = 60
    fail_on: list[Text] = []
    allow_skip: bool = False
    quarantine: str | None = None
    state: str = ".opvet/run"
    history: str | None = None
    python: str | None = None
    runner: Literal["auto", "pytest", "unittest"] = "auto"
    pytest_args: list[str] = []
    warm: bool = True
    preload: list[Annotated[str, Meta(pattern=r"^\w+(\.\w+)*$")]] = []
    build_config: str | None = None
    resource_ids: Literal["auto", "mask", "position"] = "auto"
    resource_spec_file: str | None = None
    rule: list[Rule] = []


def load(config: Config, **options: Any) -> Settings:
    """Read the section, and override it with the options that are given."""
    settings = config.section("run", Settings)
    for index, rule in enumerate(settings.rule):
        try:
            for vendor in rule.vendors:
                require_known("vendor", vendor, known_vendors(config))
        except UsageError as error:
            raise config.error(["run", "rule", str(index), "vendor"], error.message) from error
    for name, flag in FILTERS.items():
        for pattern in getattr(settings, name):
            try:
                cmake_regex.option(flag, pattern)
            except UsageError as error:
                raise config.error(["run", name.replace("_", "-")], error.message) from error
    folder = config.path.parent
    settings.paths = [os.path.relpath(folder / os.path.expanduser(p)) for p in settings.paths]
    paths = {
        name: str(folder / os.path.expanduser(value))
        for name in ("quarantine", "state", "history", "python", "resource_spec_file")
        if (value := getattr(settings, name)) and (name != "python" or "/" in value)
    }
    options["fail_on"] = [*settings.fail_on, *options.get("fail_on", ())]
    for pattern in options["fail_on"]:
        output_pattern(pattern)
    given = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in options.items()
        if value not in (None, ())
    }
    return replace(settings, **paths | given)


def known_vendors(config: Config) -> set[str]:
    return {name.lower() for name in vendor_names(config)}


def output_pattern(pattern: str) -> re.Pattern[bytes]:
    try:
        return re.compile(pattern.encode(), re.MULTILINE)
    except re.error as error:
        raise UsageError(f'fail-on: "{pattern}" is not a regular expression: {error}') from error


def _listed(value: str | list[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())
