"""A CTest build folder, judged by ctest's rules."""

import math
import os
import signal
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from opvet.devices.cards import Changes, Machine, tokens
from opvet.errors import UsageError
from opvet.processes.logs import OVERLAP, Log
from opvet.processes.needs import Need
from opvet.processes.pool import Launch, ProcessExit, describe
from opvet.redaction import Secrets
from opvet.results import Status
from opvet.run import cmake_regex
from opvet.run.model import Attempt, LaunchError, ProcessReport, Test, Verdict
from opvet.run.settings import Settings
from opvet.run.suites import ctest_environment, ctest_listing, ctest_resources, gtest

_NO_NEED = Need()
_SCRIPTS = (".py", ".sh", ".cmake")


@dataclass(eq=False, kw_only=True)
class CTest(Test):
    folder: Path
    settings: Settings
    index: int = 0
    names: str | None = None
    """The filter of the listing that `index` counts in."""
    command: list[str] | None
    properties: dict[str, Any] = field(default_factory=dict)
    follows: bool = False
    """Whether other tests run before it."""

    @property
    def groups(self) -> ctest_resources.Groups:
        return ctest_resources.groups_of(self.properties)

    def launch(self, attempt: Attempt) -> Launch:
        get = self.properties.get
        cwd = os.path.join(self.folder, get("WORKING_DIRECTORY", ""))
        if self.command is None and self.follows:  # An earlier test may have built it.
            listing = ctest_listing.entries(self.folder, self.settings.build_config, self.names)
            self.command = listing[self.index].command
        if self.command is None:
            several = "; with a multi-config generator, pass -C" * (not self.settings.build_config)
            raise LaunchError(f"its executable is missing{several}")
        if not os.path.isdir(cwd):
            raise LaunchError(f"its working directory {cwd} is missing")
        for name in get("REQUIRED_FILES", ()):
            if not os.path.exists(os.path.join(cwd, name)):
                raise LaunchError(f"the required file {name} is missing")
        argv, env = self.resolved()
        env |= attempt.masks | ctest_resources.variables(
            self.groups, attempt, self.settings.resource_ids
        )
        launch = Launch(argv, cwd, env, attempt.log, attempt.timeout)
        if name := get("TIMEOUT_SIGNAL_NAME"):
            launch.stop_signal = signal.Signals[name]
            launch.grace = float(get("TIMEOUT_SIGNAL_GRACE_PERIOD", 1))
        if after_match := get("TIMEOUT_AFTER_MATCH"):
            launch.restart_clock = _watch(attempt.log, after_match["regex"], after_match["timeout"])
        # A template that is dropped takes the pipes of a setup's daemons with it.
        if attempt.warm and not get("FIXTURES_SETUP") and "py" in os.path.basename(argv[0]):
            from opvet.run import warm

            warm.plan_command(launch, self.settings)
        return launch

    def inputs(self) -> list[str]:
        # Shells and interpreters outside the project may differ from machine to machine.
        project = (f"{self.folder}/", f"{os.getcwd()}/")
        program = ctest_environment.unwrap(self.command or [""])[0]
        cwd = os.path.join(self.folder, self.properties.get("WORKING_DIRECTORY", ""))
        # Other arguments may be files that tests write, and so differ after an earlier run.
        scripts = (os.path.join(cwd, word) for word in program[1:] if word.endswith(_SCRIPTS))
        own = [program[0]] if program[0].startswith(project) and not _is_python(program[0]) else []
        return [f"{self.folder}/CTestTestfile.cmake", *own, *scripts]

    def variables(self) -> Changes:
        try:
            return self.resolved()[1]
        except LaunchError:  # It will never start.
            return {}

    def interpreter(self) -> str | None:
        program = ctest_environment.unwrap(self.command or [""])[0][0]
        return program if _is_python(program) else None

    def resolved(self) -> tuple[list[str], Changes]:
        """Return the command without `cmake -E env`, and all that the test sets."""
        get = self.properties.get
        env = ctest_environment.from_properties(
            get("ENVIRONMENT", ()), get("ENVIRONMENT_MODIFICATION", ())
        )
        if self.settings.build_config:
            env["CMAKE_CONFIG_TYPE"] = self.settings.build_config
        argv, prefix = ctest_environment.unwrap(self.command or [""])
        return argv, env | prefix

    def judge(self, attempt: Attempt, ended: ProcessExit, log: Log) -> ProcessReport:
        status, message = describe(ended)
        code = ended.code
        unstarted = ended.error.startswith("cannot start")
        if (status is Status.CRASH or unstarted) and self.resolved()[0] != self.command:
            # `cmake -E env` would have said what happened, and exited with 1.
            with open(log.path, "a") as stream:
                print(signal.strsignal(-code) if code else ended.error, file=stream)
            status, code, log = Status.FAIL, 1, Log(log.path)
        if status in (Status.PASS, Status.FAIL):
            status, message = self._apply_properties(code, message, log)
        verdict = Verdict(self.id, status, ended.seconds, message)
        if status is Status.PASS and not self.properties.get("WILL_FAIL"):
            # A test that requires some text may be about the listing or the usage itself.
            about_text = "PASS_REGULAR_EXPRESSION" in self.properties
            if not about_text or gtest.came_to_an_end(log):
                gtest.doubt_a_pass(verdict, log, *self.resolved())
        if log.size:  # Before its output is quoted.
            log.redact(Secrets({name: value for name, value in self.variables().items() if value}))
        return ProcessReport([verdict])

    def _apply_properties(self, code: int | None, fault: str, log: Log) -> tuple[Status, str]:
        get = self.properties.get
        if code == get("SKIP_RETURN_CODE"):
            return Status.SKIPPED, f"exit code {code} is its SKIP_RETURN_CODE"
        if found := _first_match(get("SKIP_REGULAR_EXPRESSION", ()), log):
            return Status.SKIPPED, f'its output matches SKIP_REGULAR_EXPRESSION "{found}"'
        if required := get("PASS_REGULAR_EXPRESSION"):
            missing = f'its output lacks PASS_REGULAR_EXPRESSION "{";".join(required)}"'
            fault = "" if _first_match(required, log) else missing
        if found := _first_match(get("FAIL_REGULAR_EXPRESSION", ()), log):
            fault = f'its output matches FAIL_REGULAR_EXPRESSION "{found}"'
        if get("WILL_FAIL"):
            fault = "" if fault else "it succeeded, but has WILL_FAIL"
        return Status.FAIL if fault else Status.PASS, fault


def load(folder: Path, settings: Settings, machine: Machine, names: str | None) -> list[CTest]:
    folder = folder.absolute()
    costs = ctest_listing.costs(folder)
    default_timeout = None if settings.timeout else ctest_listing.default_timeout(folder)
    tests = []
    for index, entry in enumerate(ctest_listing.entries(folder, settings.build_config, names)):
        properties = {item.name: item.value for item in entry.properties}
        timeout = properties.get("TIMEOUT")
        if timeout == 0 and ctest_listing.version() >= (3, 27):
            timeout = math.inf
        test = CTest(
            id=entry.name,
            folder=folder,
            settings=settings,
            index=index,
            names=names,
            command=entry.command,
            properties=properties,
            labels=properties.get("LABELS", ()),
            timeout=timeout if timeout and timeout > 0 else default_timeout,
            cost=costs.get(entry.name) or max(properties.get("COST", 0), 0) or None,
            skip="disabled" if properties.get("DISABLED") else None,
        )
        tests.append(test)
    paddle = any(label.startswith("RUN_TYPE=") for test in tests for label in test.labels)
    if names and (not tests or (not paddle and any("test_dist_" in test.id for test in tests))):
        # Only the whole list tells whether the suite is empty, or follows Paddle's convention.
        return load(folder, settings, machine, None)
    resources = ctest_resources.Resources(_spec_file(folder, settings, machine), machine)
    for test in tests:
        test.need = _with_own_mask(_need(test, paddle, resources), test, machine)
        test.notes = resources.notes(test.groups)
        made = test.properties.get("GENERATED_RESOURCE_SPEC_FILE")
        if made and not settings.resource_spec_file:
            test.notes.append(f"ignored {made}, which is made too late: give --resource-spec-file")
    _link(tests)
    tests = _with_custom_steps(tests, folder, settings)
    for test in tests:
        test.follows = bool(test.after)
        for earlier in test.after:
            earlier.prepares = True
    return tests


def _spec_file(folder: Path, settings: Settings, machine: Machine) -> Path | None:
    if not machine.cards[0].host:
        given = settings.resource_spec_file
        return Path(given) if given else ctest_listing.spec_file(folder)
    if settings.resource_spec_file:
        raise UsageError("a resource spec file describes one machine", "drop it, or --cluster")
    return None


def _is_python(program: str) -> bool:
    return os.path.basename(program).startswith("python")


def _need(test: CTest, paddle: bool, resources: ctest_resources.Resources) -> Need:
    get = test.properties.get
    if len(test.properties) == 1 and not paddle:
        return _NO_NEED
    need = Need(
        cpus=max(1, get("PROCESSORS", 1)),
        alone=get("RUN_SERIAL", False),
        locks=frozenset(get("RESOURCE_LOCK", ())),
    )
    if get("GENERATED_RESOURCE_SPEC_FILE"):  # It lists the cards that it sees.
        return replace(need, cards="all")
    need = resources.need(test.groups, need)
    if need.real_cards or not need.cards:
        return need
    run_types = {label[9:].partition(":")[0] for label in test.labels if label[:9] == "RUN_TYPE="}
    if run_types & {"EXCLUSIVE", "HYBRID"}:
        return replace(need, cards="all", exclusive=True)
    if "DIST" in run_types or (paddle and "test_dist_" in test.id):
        return replace(need, cards=2)
    return need


def _with_own_mask(need: Need, test: CTest, machine: Machine) -> Need:
    """A test that sets a mask itself gets that many cards, so that it stays off the others'."""
    kind = machine.cards[0].kind
    if kind != "cpu" and need.cards == 1:
        with suppress(LaunchError):
            env = test.resolved()[1]
            for variable in machine.masks[kind].show([]):
                if "VISIBLE" in variable and (value := env.get(variable)) is not None:
                    wanted = sum(token != "-1" for token in tokens(value))
                    return replace(
                        need, cards=min(wanted, sum(c.kind == kind for c in machine.cards))
                    )
    return need


def _link(tests: list[CTest]) -> None:
    """Turn names into tests. The listing's DEPENDS already orders each fixture's tests."""
    named: dict[tuple[str, str], list[Test]] = defaultdict(list)
    for test in tests:
        named["DEPENDS", test.id].append(test)
        for role in ("FIXTURES_SETUP", "FIXTURES_CLEANUP"):
            for fixture in test.properties.get(role, ()):
                named[role, fixture].append(test)
    for test in tests:
        for name in test.properties.get("DEPENDS", ()):
            test.after += named["DEPENDS", name]
        for fixture in test.properties.get("FIXTURES_REQUIRED", ()):
            test.setups += named["FIXTURES_SETUP", fixture]
            test.cleanups += named["FIXTURES_CLEANUP", fixture]


def _with_custom_steps(tests: list[CTest], folder: Path, settings: Settings) -> list[CTest]:
    """Run the commands of CTestCustom.cmake as a fixture of every test."""
    before, behind = (
        [
            CTest(id=name, folder=folder, settings=settings, command=command, auxiliary=True)
            for command in ctest_listing.custom_commands(folder, name)
        ]
        for name in ctest_listing.STEPS
    )
    for index, step in enumerate(before):
        step.after += before[:index]
    for index, step in enumerate(behind):
        step.after += [*tests, *behind[:index]]
    for test in tests:
        test.after += before
        test.setups += before
        test.cleanups += behind
    return [*before, *tests, *behind]


def _first_match(sources: list[str], log: Log, start: int = 0) -> str | None:
    for source in sources:
        if (regex := cmake_regex.lenient(source)) and regex.search_log(log, start):
            return source or "()"
    return None


def _watch(path: str, sources: list[str], seconds: float) -> Callable[[], float | None]:
    """Make a poll that gives the new limit once, when the output first matches."""
    seen: int | None = 0

    def poll() -> float | None:
        nonlocal seen
        if seen is None or (log := Log(path)).size == seen:
            return None
        seen = None if _first_match(sources, log, max(0, seen - OVERLAP)) else log.size
        return seconds if seen is None else None

    return poll
