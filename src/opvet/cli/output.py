"""The options and the ending that every judging command shares."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from opvet.errors import UsageError

if TYPE_CHECKING:
    from opvet.cli.ending import Ending
    from opvet.results import Exit, Report, Status

Command = Callable[..., Any]

FILE = click.Path(dir_okay=False, path_type=Path)

_FORMATS = {"json": "JSON", "junit": "JUnit XML", "html": "an HTML page"}

config_option = click.option(
    "--config", "config_path", type=FILE, help="Use this file, not the nearest opvet.toml."
)
profile_option = click.option(
    "--profile", metavar="NAME", help="Apply this profile of the configuration."
)


def option_group(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Make one decorator of several, which --help lists in this order."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


def seconds(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    if value is not None and not value > 0:
        raise click.BadParameter(f"{value:g} is not a positive number of seconds")
    return value


class Output:
    """Where one command's results go. Secrets are hidden here, for every writer."""

    def __init__(
        self, paths: dict[str, Path], color: str, verbose: bool, github: bool, ending: Ending
    ) -> None:
        from opvet.report.terminal import Terminal, wants_colour

        self.terminal = Terminal(wants_colour(color), verbose)
        self.timed = True
        """Whether the report's seconds are this command's own."""
        self._paths, self._github, self._ending = paths, github, ending
        self._start = time.perf_counter()
        self._next_checkpoint, self._checkpointed = 0.0, -1
        self._revision: dict[str, Any] = {}

    def name_revision(self, folder: Path, base: str | None) -> None:
        """Have the reports say which commit was judged, and against which base."""
        if self._paths.keys() & {"json", "html"}:
            import msgspec

            from opvet.git import revision

            if found := revision.describe(folder, base):
                self._revision = {"revision": msgspec.to_builtins(found)}

    def checkpoint(self, report: Report) -> None:
        """Now and then write the results so far, as interrupted, in case the command is killed."""
        self._ending.so_far = report
        began = time.perf_counter()
        if began >= self._next_checkpoint and len(report.results) > self._checkpointed:
            from msgspec.structs import replace

            from opvet import files

            self._checkpointed = len(report.results)
            # A pipe or a terminal cannot take back what it was given.
            kept = {form: path for form, path in self._paths.items() if not files.is_stream(path)}
            if kept:
                with suppress(UsageError):  # The last write will say so, if it fails too.
                    _write(self._prepare(replace(report, interrupted=True)), kept)
            self._next_checkpoint = began + max(0.25, 25 * (time.perf_counter() - began))

    def finish(
        self, report: Report, failure: Exit | None = None, repeat: Collection[Status] = ()
    ) -> NoReturn:
        """Print the failures and the summary, write the files, and exit with the verdict."""
        report = self._prepare(report)
        self._ending.reported = True
        try:
            self.terminal.finish(report, repeat)
            if self._github:
                _tell_github(report)
        finally:
            _write(report, self._paths)
        raise click.exceptions.Exit(report.exit_code(failure) if failure else report.exit_code())

    def _prepare(self, report: Report) -> Report:
        from opvet.report.text import uncoloured

        for result in report.results:
            result.message = uncoloured(result.message)
        report.details |= self._revision
        if self.timed:
            report.seconds = time.perf_counter() - self._start
        return self.terminal.secrets.hide_in(report)


def _write(report: Report, paths: dict[str, Path]) -> None:
    from opvet.report.replacing import write_report

    _for_each(paths, lambda form, path: write_report(report, form, path))


def require_usable(form: str, path: Path) -> None:
    """Raise now the error that writing this form of output would."""
    from opvet import files
    from opvet.report.replacing import require_replaceable

    files.require_writable(path)
    require_replaceable(path, form)


def _for_each(paths: dict[str, Path], action: Callable[[str, Path], None]) -> None:
    errors = []
    for form, path in paths.items():
        try:
            action(form, path)
        except UsageError as error:  # The other files may still keep the results.
            errors.append(error)
    if errors:
        raise UsageError("; ".join(error.message for error in errors), errors[0].hint)


def _tell_github(report: Report) -> None:
    annotate = os.environ.get("GITHUB_ACTIONS") == "true"
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if not annotate and not summary:
        return
    from opvet.report import github

    for line in github.annotations(report) if annotate else ():
        click.echo(line)
    if summary:
        try:
            github.append_summary(report, Path(summary))
        except OSError as error:  # Nobody asked for it by name, so it has no say in the verdict.
            click.echo(f"warning: cannot write GITHUB_STEP_SUMMARY: {error.strerror}", err=True)


def output_options(command: Command) -> Command:
    """Add the shared output options, and pass them to the command as `output`."""

    @functools.wraps(command)
    def with_output(color: str, verbose: bool, github: bool, **options: Any) -> Any:
        context = click.get_current_context()
        paths = {name: path for name in _FORMATS if (path := options.pop(name))}
        _require_distinct(context, paths)
        _for_each(paths, require_usable)
        if not options.get("only_list"):
            context.obj.begin()
        output = Output(paths, color, verbose, github, context.obj)
        # Both gates find their own repository and base, and a merged report has its parts'.
        if context.command.name not in ("gate", "report"):
            output.name_revision(Path(), options.get("base"))
        return command(output=output, **options)

    return option_group(
        *(
            click.option(f"--{name}", type=FILE, help=f"Write the results as {title}.")
            for name, title in _FORMATS.items()
        ),
        click.option(
            "--github/--no-github",
            default=True,
            envvar="OPVET_GITHUB",
            help="In GitHub Actions, annotate and write the step summary.  [default: on]",
        ),
        click.option("--color", type=click.Choice(["auto", "always", "never"]), default="auto"),
        click.option("-v", "--verbose", is_flag=True, help="Show every result in full."),
    )(with_output)


def _require_distinct(context: click.Context, paths: dict[str, Path]) -> None:
    """Refuse an output that would replace another, or a file that the command is given."""
    from opvet import files

    outputs = {os.path.realpath(p): name for name, p in paths.items() if not files.is_stream(p)}
    for parameter in context.command.params if outputs else ():
        given = context.params.get(parameter.name or "")
        for value in given if isinstance(given, tuple) else (given,):
            is_path = isinstance(value, Path) or (
                isinstance(value, str) and (parameter.metavar == "FILE" or os.path.isfile(value))
            )
            name = outputs.get(os.path.realpath(value)) if is_path else None
            if name not in (None, parameter.name):
                other = parameter.opts[-1] if isinstance(parameter, click.Option) else "an input"
                raise UsageError(f"{value}: is both {other} and --{name}", "give each its own file")
