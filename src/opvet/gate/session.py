"""One gate, from a plan to a report. Each stage is its own command, in a process of its own."""

import fcntl
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from opvet import files, git
from opvet.cluster.environment import MORE as SENT_TO_WORKERS
from opvet.config import PROFILE, STAND_IN
from opvet.cover.gate import is_device_only
from opvet.devices.cards import Changes
from opvet.errors import UsageError
from opvet.gate import cards, maps, outcome
from opvet.gate.children import Children, children
from opvet.gate.counters import Counters, cmake_folders, without_pytest_cov
from opvet.gate.outcome import StageResult
from opvet.gate.plan import GateConfig, GatePlan, StagePlan
from opvet.processes.logs import Log
from opvet.processes.pool import Launch, describe
from opvet.report.combine import Part, combine
from opvet.report.facts import command_of
from opvet.report.merge import failure_code
from opvet.results import Exit, Report, Result, Status
from opvet.run import settings as run_settings


@dataclass
class View:
    """How the gate shows its progress."""

    heading: Callable[[str], None]
    echo: Callable[[str], None]
    so_far: Callable[[Report], None]
    colour: bool = False
    verbose: bool = False


class GateRun:
    """Owns the gate's folder and the stages' results. A stage that did not run fails the report."""

    def __init__(self, plan: GatePlan, view: View) -> None:
        self._plan, self._view = plan, view
        self._work = plan.folder / ".opvet" / "gate"
        self._outcomes: dict[str, StageResult] = {}
        self._counters: Counters | None = None
        self._maps: dict[str, Path] = {}
        """The copies of the maps that may be used, by the revision of their settings."""

    def failure(self, report: Report) -> Exit:
        """The exit code for a report with failures. 8 and 9 are verdicts, so they need one."""
        all_ran = all(each.ran for each in self._outcomes.values())
        return failure_code(report) if all_ran else Exit.FAILED

    def run(self) -> Report:
        with (
            chdir(self._plan.folder),
            _fresh(self._work),
            children(self._view.echo) as running,
        ):
            self._secure_maps()
            self._build(running)
            for step in self._plan.steps:
                if running.interrupted:
                    break
                self._view.so_far(self._report())
                self._outcomes[step.stage] = self._step(running, step)
            report = self._report()
            report.interrupted = running.interrupted
            return report

    def _report(self) -> Report:
        plan = self._plan
        parts = [each.report for each in self._outcomes.values()]
        report = combine(parts, command="gate")
        if any(map(is_device_only, parts)):
            # The author could do nothing about it, so the other stages decide.
            excused = Part(command_of("cover"), "").judged_nothing
            report.missing = [what for what in report.missing if what != excused]
            report.notes.append("cover judged nothing, which does not fail a change to device code")
        for stage, (part, *_) in self._outcomes.items():
            if outcome.is_unreached(part):
                excused = Part(command_of(stage), "").judged_nothing
                report.missing = [what for what in report.missing if what != excused]
                report.notes.append(f"the change reaches nothing that {stage} judges")
        report.notes += plan.notes
        report.missing += [
            f"{step.stage} did not run" for step in plan.steps if step.stage not in self._outcomes
        ]
        report.details |= {
            "base": plan.base,
            "profile": plan.terms.config.profile or None,
            "stages": [step.stage for step in plan.steps],
        }
        return report

    def _secure_maps(self) -> None:
        plan, step = self._plan, self._plan.step("run")
        for terms in filter(None, (step.terms, step.also) if step else ()):
            named = run_settings.Settings.load(terms.config).maps
            if named and plan.root and plan.base:
                copies = self._work / ("maps-earlier" if terms.revision else "maps")
                try:
                    maps.secure(named, plan.root, plan.base, copies)
                    self._maps[terms.revision] = copies
                except UsageError as error:
                    plan.notes.append(f"no test was left out: {error.message}")

    def _build(self, running: Children) -> None:
        plan = self._plan
        if {step.stage for step in plan.steps}.isdisjoint({"support", "check", "run"}):
            return
        commands = plan.terms.settings.build
        if commands is None:
            run = run_settings.Settings.load(
                (step.terms if (step := plan.step("run")) else plan.terms).config
            )
            choice = ["--config", run.build_config] if run.build_config else []
            commands = [
                shlex.join(["cmake", "--build", os.path.relpath(folder), *choice])
                for folder in cmake_folders(run.paths)
            ]
        for number, command in enumerate([commands] if isinstance(commands, str) else commands):
            self._view.heading(f"build: {command}")
            log = self._work / f"build-{number + 1}.log"
            launch = self._launch(["/bin/sh", "-ec", command], plan.terms, log)
            ended, _ = running.run(launch, ours=False)
            if running.interrupted:
                break
            status, cause = describe(ended)
            if status.fails:
                line, output = Log(str(log)).explain()
                headline = ": ".join(filter(None, [command, cause, line]))
                message = f"{headline}\n{output}".strip()
                result = Result("build", Status.ERROR, ended.seconds, message)
                if log.exists():
                    result.message += f"\nlog: {log}"
                report = Report(command="build", seconds=ended.seconds, results=[result])
                self._outcomes["build"] = StageResult(report, ran=False)
                break

    def _step(self, running: Children, step: StagePlan) -> StageResult:
        stage = step.stage
        if "build" in self._outcomes and stage != "tuning":
            return outcome.blocked(stage, "the build failed")
        if stage == "cover" and "run" in self._outcomes and not self._outcomes["run"].ran:
            return outcome.blocked(stage, "the run stage did not finish, so its data is incomplete")
        # The base's settings run first, so that only the change's own leave coverage data.
        earlier = self._stage(running, stage, step.also, measure=False) if step.also else None
        if earlier and running.interrupted:
            return earlier
        done = self._stage(running, stage, step.terms, measure=bool(self._plan.step("cover")))
        if step.also and earlier:
            done = outcome.add_earlier(done, earlier, step.also.revision)
        if stage == "cover" and done.ran:
            outcome.keep_components(done.report, self._plan.components)
            self._explain_missing_data(done.report)
        return done

    def _stage(
        self, running: Children, stage: str, terms: GateConfig, measure: bool
    ) -> StageResult:
        earlier = f", with the settings of {terms.revision}" if terms.revision else ""
        self._view.heading(f"{stage}{earlier}")
        name = f"{stage}-earlier" if earlier else stage
        path = self._work / f"{name}.json"
        try:
            words, env = self._arguments(stage, terms, measure)
        except UsageError as error:
            return outcome.not_run(stage, str(error))._replace(refused=True)
        # -P keeps the project's own modules from hiding opvet's, as for the installed command.
        argv = [sys.executable, "-P", "-m", "opvet", *command_of(stage).split(), *words]
        argv += [f"--json={path}", "--no-github", *["--verbose"] * self._view.verbose]
        argv += [f"--color={'always' if self._view.colour else 'never'}"]
        launch = self._launch(argv, terms, self._work / f"{name}.log", env)
        # A stop reaches the stage and its tests at once, so later failures may be the stop's own.
        so_far: list[Report | None] = []
        ended, output = running.run(launch, lambda: so_far.append(outcome.load(path)))
        if so_far:
            return outcome.interrupted(stage, so_far[0], ended.seconds)
        done = outcome.judge(stage, outcome.load(path), ended, output)
        stand_in = {STAND_IN: file} if (file := env.get(STAND_IN)) else {}
        outcome.reproduce_with(done.report, terms.settings.env | stand_in)
        return done

    def _launch(
        self, argv: list[str], terms: GateConfig, log: Path, env: Changes | None = None
    ) -> Launch:
        changes: Changes = {PROFILE: None, STAND_IN: None, **terms.settings.env, **(env or {})}
        return Launch(argv, os.getcwd(), changes, str(log), terms.settings.timeout)

    def _arguments(self, stage: str, terms: GateConfig, measure: bool) -> tuple[list[str], Changes]:
        plan, options = self._plan, self._plan.options
        profile = plan.cover_profile if stage == "cover" else terms.config.profile
        env: Changes = {PROFILE: profile or None}
        named = options.config or not plan.owns_config
        words = [f"--config={plan.terms.config.path}"] if named else []
        if terms.revision and stage != "cover":
            files.write(stand_in := self._work / f"{stage}-earlier.toml", terms.config.text)
            env[STAND_IN] = str(stand_in)
            words = [f"--config={terms.config.path}"]
        if stage in ("run", "check") and options.cluster is not None:
            words.append(f"--cluster={options.cluster}")
            also = terms.settings.env.get(SENT_TO_WORKERS, os.environ.get(SENT_TO_WORKERS, ""))
            env[SENT_TO_WORKERS] = " ".join([also, *terms.settings.env])
        choices = cards.chosen(stage, terms, options)
        narrows = plan.changed_operators and plan.base and stage in ("check", "support")
        if narrows and terms.config.table(stage).get("claims"):
            words.append(f"--base={plan.base}")
        # With no backend, support only compares lists.
        probing = stage == "support" and terms.config.table(stage).get("backends")
        if (stage == "check" or probing) and choices:
            words += [f"--device={name}" for name in cards.framework_names(stage, terms, choices)]
            if stage == "support" or options.cluster is None:
                env |= cards.masks(terms, choices)
        elif stage == "run":
            words += [f"--devices={choice}" for choice in choices]
            copies = self._maps.get(terms.revision)
            words.append(f"--map={copies}" if copies else "--no-map")
            if plan.root and plan.base:
                # To opvet run, a base that is also a file's name is a list of tests.
                shadowed = os.path.exists(plan.base)
                words.append(
                    f"--base={git.commit(plan.root, plan.base) if shadowed else plan.base}"
                )
                if measure and (tracing := self._start_counting(terms, plan.root, plan.base)):
                    words.append("--cold")
                    env |= tracing
        elif stage == "cover":
            words += [f"--base={plan.base}", f"--commit={options.commit}"]
            words += [f"--approved-by={name}" for name in options.approved_by]
            words += [f"--reviews={options.reviews}"] if options.reviews else []
            data = self._counters.data() if self._counters else _named_data(terms)
            words += map(str, [*data, *options.coverage])
        return words, env

    def _start_counting(self, terms: GateConfig, root: Path, base: str) -> Changes:
        run = run_settings.Settings.load(terms.config)
        self._counters = Counters(run.paths, _named_data(terms), self._work / "python")
        self._counters.reset()
        if tracing := self._counters.measure_python(root, base):
            inherited = {**os.environ, **terms.settings.env}.get("PYTEST_ADDOPTS", "")
            tracing |= without_pytest_cov(run.paths, run.pytest_args, inherited)
        return tracing

    def _explain_missing_data(self, report: Report) -> None:
        if "run" not in self._outcomes:
            report.notes.append("no tests ran in this gate, so the data is taken as it was found")
            return
        lacking = {result.id for result in report.failures if result.details.get("no_data")}
        if any(name.endswith("/python") for name in lacking):
            report.notes.append(
                "Python is measured where a test imports it, with coverage 7.13 or later installed"
            )
        if any(name.endswith("/cpp") for name in lacking):
            report.notes.append(
                "C++ is measured in the CMake folders of [run] paths and in [gate] coverage,"
                " if built with --coverage"
            )
        if report.failures and self._outcomes["run"].report.failures:
            report.notes.append("tests failed, and a test that stops early covers less")


def _named_data(terms: GateConfig) -> list[Path]:
    return list(map(Path, terms.settings.coverage))


@contextmanager
def _fresh(folder: Path) -> Iterator[None]:
    """Empty the gate's folder and hold it, since a second gate would wipe this one's counters."""
    ignore = folder.with_name(".gitignore")
    if not ignore.exists():
        files.write(ignore, "*\n")
    try:
        lock = folder.with_suffix(".lock").open("w")
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot write: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
        except BlockingIOError as error:
            raise UsageError(f"another gate is running in {folder.parent.parent}") from error
        except OSError as error:
            raise UsageError(f"{folder}: cannot empty it: {error.strerror or error}") from error
        yield
