"""opvet run"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opvet.cli.baselines import (
    baseline_options,
    close_baseline,
    open_baseline,
)
from opvet.cli.devices import devices_option
from opvet.cli.output import (
    Command,
    Output,
    config_option,
    output_options,
    profile_option,
    seconds,
)

if TYPE_CHECKING:
    from opvet.results import Result
    from opvet.run.dispatcher import RunDispatcher
    from opvet.run.session import SuiteRun
    from opvet.run.settings import Settings

_COUNT = click.IntRange(min=1)


def _shard(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f'"{text}" is not I/N with I from 1 to N, such as 2/4')
    return int(match[1]), int(match[2])


def _regex_option(flag: str, name: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, name, multiple=True, metavar="REGEX", help=help)


@click.command()
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@devices_option
@click.option("--slots", type=_COUNT, metavar="N", help="Tests that may share a card.")
@click.option("-j", "--jobs", type=_COUNT, metavar="N", help="Tests that may run at once.")
@click.option(
    "--timeout", type=float, callback=seconds, metavar="S", help="For tests with no limit."
)
@click.option("--retries", type=click.IntRange(min=0), metavar="N", help="For each failing test.")
@click.option("--cluster", metavar="ADDRESS", help="Spread the tests over this Dask cluster.")
@_regex_option("-R", "include", "Run tests whose names match.")
@_regex_option("-E", "exclude", "Leave out tests whose names match.")
@_regex_option("-L", "labels", "Run tests with a label that matches.")
@_regex_option("-LE", "exclude_labels", "Leave out tests with a label that matches.")
@click.option("--shard", callback=_shard, metavar="I/N", help="Run the Ith of N stable parts.")
@click.option("--rerun-failed", is_flag=True, help="Run what did not pass or finish last time.")
@click.option("--base", metavar="REV|FILE", help="Hold tests new since this to stricter terms.")
@click.option(
    "--map", multiple=True, metavar="FILE", help="With --base, run only what the change reaches."
)
@click.option("--no-map", is_flag=True, help="Run everything, whatever map the settings name.")
@click.option("--write-map", metavar="FILE", help="Record what each test reaches.")
@_regex_option("--fail-on", "fail_on", "Fail a test whose output matches.")
@click.option(
    "--allow-skip", is_flag=True, default=None, help="Skip tests too big for the machine."
)
@click.option("--python", metavar="PATH", help="The interpreter for Python files.")
@click.option("--warm/--cold", default=None, help="Fork Python tests where safe, or never.")
@click.option("-C", "--build-config", metavar="NAME", help="For multi-config CMake generators.")
@click.option("--resource-spec-file", metavar="FILE", help="Share out CTest's resources by this.")
@click.option("--state", metavar="DIR", help="For logs and records.  [default: .opvet/run]")
@click.option("--history", metavar="FILE", help="For durations.  [default: in the state folder]")
@click.option("--list", "only_list", is_flag=True, help="Print the chosen tests' ids, and stop.")
@click.option("--paddle-summary", is_flag=True, help="Print Paddle's ipipe_log_param_* lines.")
@baseline_options
@config_option
@profile_option
@output_options
def run(
    paths: tuple[str, ...],
    choices: tuple[str, ...],
    cluster: str | None,
    shard: tuple[int, int] | None,
    rerun_failed: bool,
    base: str | None,
    no_map: bool,
    only_list: bool,
    paddle_summary: bool,
    baseline_path: Path | None,
    write_baseline: bool,
    config_path: Path | None,
    profile: str | None,
    output: Output,
    **options: Any,
) -> None:
    """Run CTest, pytest, unittest and GoogleTest suites on every card.

    A PATH is a CTest build folder, a Python test file or a folder of them, a GoogleTest
    executable, or a list of commands. With none, run the paths in opvet.toml.
    """
    from opvet.config import PROFILE, STAND_IN, Config
    from opvet.devices import discovery
    from opvet.errors import UsageError
    from opvet.processes.executor import Executor
    from opvet.report.text import printable
    from opvet.results import Exit, Status
    from opvet.run import cmake_regex, paddle, state
    from opvet.run import settings as run_settings
    from opvet.run.executor import LocalTests, StartTest
    from opvet.run.selection import Rules, Selection
    from opvet.run.session import SuiteRun

    config = Config.find(config_path, profile=profile)
    # A test may run opvet on a project of its own.
    for variable in (PROFILE, STAND_IN):
        os.environ.pop(variable, None)
    same_options = _same_options(choices, config_path, config.profile, options)
    settings = run_settings.Settings.load(config, paths=paths, devices=choices, **options)
    _settle_maps(settings, options, base, no_map or rerun_failed)
    paths, choices = tuple(settings.paths), tuple(settings.devices)
    if not paths:
        raise UsageError("no suite to run", "name a PATH, or set paths in [run] of opvet.toml")
    filters = [
        [cmake_regex.option(flag, pattern) for pattern in getattr(settings, name)]
        for name, flag in run_settings.FILTERS.items()
    ]
    ids = state.left_to_pass(Path(settings.state), paths) if rerun_failed else None
    quarantine = baseline_path or (Path(settings.quarantine) if settings.quarantine else None)
    baseline = open_baseline(quarantine, write_baseline, lambda result: [result.status.value])
    rules = Rules(settings.rule, run_settings.known_vendors(config))
    selection = Selection(filters[0], filters[1], filters[2], filters[3], shard, ids)
    executor: Executor[StartTest]
    if cluster is None:
        # With fail-on, later output could yet fail a file's finished cases.
        executor = LocalTests(discovery.discover(config, choices), live=not settings.fail_on)
    else:
        from opvet.cluster.executor import RemoteExecutor

        discovery.check_choices(config, choices)
        executor = RemoteExecutor(cluster, config, choices, LocalTests)
    session = SuiteRun(paths, settings, executor, rules, selection)
    session.same_options = same_options
    if shard:
        # By this, opvet report sees that a shard is missing. Folders differ between machines.
        suites = sorted(Path(path).name or "." for path in paths)
        session.report.details |= {"shard": list(shard), "suites": suites}
    if only_list:
        explains = output.terminal.verbose
        report = session.list_tests(base)
        listed = [
            f"{result.id}  # {why}"
            if (why := explains and result.details.get("chosen"))
            else result.id
            for result in report.results
            if result.message == "listed"
        ]
        if report.failures or report.interrupted or not listed:
            report.results = report.failures
            output.finish(report, Exit.TESTS_FAILED)
        output.terminal.echo(printable(output.terminal.secrets.hide("\n".join(listed))))
        if selection.choice:
            click.echo(printable(output.terminal.secrets.hide(selection.choice.note())), err=True)
        return
    session.excuse = baseline.apply
    _run_in_view(session, base, output)
    close_baseline(baseline, session.report, quarantine if write_baseline else None)
    if ids is not None and not ids:
        session.report.notes.append("nothing failed in the last run")
    for line in paddle.summary(session.report) if paddle_summary else ():
        click.echo(line)
    output.finish(session.report, Exit.TESTS_FAILED, repeat=[Status.FLAKY])


def _settle_maps(settings: Settings, flags: dict[str, Any], base: str | None, off: bool) -> None:
    """Refuse a --map that could not apply. One from the settings is just left unused."""
    from opvet.errors import UsageError

    is_revision = base and not (os.path.isfile(base) or Path(base, "CTestTestfile.cmake").exists())
    if flags["map"]:
        if off or flags["write_map"]:
            raise UsageError("--map does not go with --write-map, --no-map or --rerun-failed")
        if not is_revision:
            raise UsageError("--map needs the revision of the base", "add --base origin/main")
        settings.write_map = None
    elif off or not is_revision:
        settings.map = []
    if "" in (*flags["map"], flags["write_map"]):
        raise UsageError("the name of a map is empty", "is a shell variable not set?")


def _run_in_view(session: SuiteRun, base: str | None, output: Output) -> None:
    from opvet.run.progress import Progress

    progress = Progress(output.terminal.secrets.hide)

    def show(result: Result) -> None:
        progress.erase()
        output.terminal.show(result)

    def watch(dispatcher: RunDispatcher) -> None:
        progress.update(dispatcher)
        output.checkpoint(session.report)

    session.show, session.watch = show, watch
    try:
        session.run(base)
    finally:
        progress.erase()


def _same_options(
    choices: tuple[str, ...], config_path: Path | None, profile: str, options: dict[str, Any]
) -> list[str]:
    """Spell again the options that can change a test's verdict."""
    pairs: list[tuple[str, object]] = [("devices", choice) for choice in choices]
    pairs += [("config", config_path), ("profile", profile or None)]
    names = ("timeout", "python", "build_config", "resource_spec_file")
    pairs += [(name, options[name]) for name in names]
    pairs += [("fail_on", pattern) for pattern in options["fail_on"]]
    return [f"--{name.replace('_', '-')}={value}" for name, value in pairs if value is not None]
