"""The options and the ending that every judging command shares."""

from __future__ import annotations

import functools
import importlib
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

if TYPE_CHECKING:
    from opvet.baseline import Baseline, KindsOf
    from opvet.results import Exit, Report, Status

Command = Callable[..., Any]

FILE = click.Path(dir_okay=False, path_type=Path)

_FORMATS = {"json": "JSON", "junit": "JUnit XML", "html": "an HTML page"}

config_option = click.option(
    "--config", "config_path", type=FILE, help="Use this file, not the nearest opvet.toml."
)


def seconds(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    if value is not None and not value > 0:
        raise click.BadParameter(f"{value:g} is not a positive number of seconds")
    return value


class Output:
    """Where one command's results go."""

    def __init__(self, paths: dict[str, Path], color: str, verbose: bool) -> None:
        from opvet.report.terminal import Terminal, wants_colour

        self.terminal = Terminal(wants_colour(color), verbose)
        self._paths = paths
        self._start = time.perf_counter()
        self._next_checkpoint, self._checkpointed = 0.0, -1

    def checkpoint(self, report: Report) -> None:
        """Now and then write the results so far, as interrupted, in case the command is killed."""
        began = time.perf_counter()
        if began >= self._next_checkpoint and len(report.results) > self._checkpointed:
            from msgspec.structs import replace

            self._checkpointed = len(report.results)
            # A pipe or a terminal cannot take back what it was given.
            if all(path.is_file() or not path.exists() for path in self._paths.values()):
                self.write(replace(report, interrupted=True))
            self._next_checkpoint = began + max(0.25, 25 * (time.perf_counter() - began))

    def write(self, report: Report) -> None:
        """Write the requested files."""
        from opvet import files

        report.seconds = time.perf_counter() - self._start
        for name, path in self._paths.items():
            files.write(path, importlib.import_module(f"opvet.report.{name}").render(report))

    def finish(
        self, report: Report, failure: Exit | None = None, repeat: Collection[Status] = ()
    ) -> NoReturn:
        """Print the failures and the summary, write the files, and exit with the verdict."""
        report.seconds = time.perf_counter() - self._start
        try:
            self.terminal.finish(report, repeat)
        finally:
            self.write(report)
        raise click.exceptions.Exit(report.exit_code(failure) if failure else report.exit_code())


def output_options(command: Command) -> Command:
    """Add the shared output options, and pass them to the command as `output`."""

    @functools.wraps(command)
    def with_output(color: str, verbose: bool, **options: Any) -> Any:
        paths = {name: path for name in _FORMATS if (path := options.pop(name))}
        return command(output=Output(paths, color, verbose), **options)

    options = [
        *(
            click.option(f"--{name}", type=FILE, help=f"Write the results as {title}.")
            for name, title in _FORMATS.items()
        ),
        click.option("--color", type=click.Choice(["auto", "always", "never"]), default="auto"),
        click.option("-v", "--verbose", is_flag=True, help="Show every result in full."),
    ]
    return functools.reduce(lambda inner, option: option(inner), reversed(options), with_output)


def baseline_options(command: Command) -> Command:
    """Add --baseline and --write-baseline, passed as `baseline_path` and `write_baseline`."""
    command = click.option(
        "--write-baseline", is_flag=True, help="Update the baseline file to accept these failures."
    )(command)
    return click.option(
        "--baseline", "baseline_path", type=FILE, help="A TOML file of known failures."
    )(command)


def open_baseline(path: Path | None, writing: bool, kinds_of: KindsOf) -> Baseline:
    """Read the baseline that the options name. Only one that will be written may be absent."""
    from opvet.baseline import Baseline
    from opvet.errors import UsageError

    if writing and not path:
        raise UsageError("--write-baseline needs a file to write", "add --baseline FILE")
    if path and (path.exists() or not writing):
        return Baseline.read(path, kinds_of)
    return Baseline([], kinds_of)


def close_baseline(baseline: Baseline, report: Report, write_to: Path | None) -> None:
    """Note the baseline's stale entries in the report, or write the updated baseline."""
    if write_to and not report.interrupted:
        baseline.write(write_to)
        report.notes.append(f"wrote {write_to}; give each new entry its reason")
    else:
        report.notes += baseline.notes()
