"""opvet support"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opvet.cli.baselines import (
    baselines_options,
    close_baseline,
    open_baselines,
)
from opvet.cli.check import worker_options
from opvet.cli.output import (
    FILE,
    Output,
    config_option,
    output_options,
    profile_option,
    require_usable,
)

if TYPE_CHECKING:
    from opvet.checking.workers.request import Request
    from opvet.results import Report

_SOURCES = ("--claims", "--against")
_SHORT_MATRIX = 40
_STDOUT = Path("-")


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let --claims and --against each take several words, as a shell's wildcard gives."""
        from opvet.recording import is_recording

        spread: list[str] = []
        option = None
        for word in args:
            if word.startswith("-"):
                option = name if (name := word.partition("=")[0]) in _SOURCES else None
            elif option and spread[-1] != option and not is_recording(word):
                spread.append(option)
            spread.append(word)
        return super().parse_args(ctx, spread)


@click.command(cls=_Command)
@click.argument("recordings", nargs=-1)
@click.option(
    "--claims",
    multiple=True,
    metavar="FILE ...",
    help="TOML, op lists, native_functions.yaml, sources or folders, or live:FRAMEWORK.",
)
@click.option(
    "--against", multiple=True, metavar="FILE ...", help="The claims of an earlier revision."
)
@click.option("--chip", "chips", multiple=True, help="Only this list or device, such as xpu3.")
@click.option(
    "-D", "--define", "defines", multiple=True, help="A macro of the build: NAME, NAME=N or !NAME."
)
@click.option("--op", "operators", multiple=True, help="Only this operator; * is any text.")
@click.option("--base", metavar="REV", help="Keep to operators whose sources or claims changed.")
@click.option("--dtype", "dtypes", multiple=True, help="Only this dtype.")
@click.option("--backend", "backends", multiple=True, help="Run the checks here, and compare.")
@click.option("--device", "devices", multiple=True, help="As for opvet check. Default: cpu.")
@click.option("--mode", "modes", multiple=True, help="As for opvet check.")
@click.option("--seed", type=click.IntRange(0), help="Draw other cases. Default: 0.")
@worker_options
@click.option(
    "--fail-on", multiple=True, metavar="KIND", help="Also fail on unlisted, gradient, removed, ..."
)
@baselines_options
@click.option("--write-claims", type=FILE, help="Write what worked as a TOML file of claims.")
@click.option(
    "--matrix/--no-matrix", default=None, help="Print operators by dtypes. Default: if it is short."
)
@click.option("--markdown", type=FILE, help="Write the matrix as Markdown; - prints it.")
@click.option("--csv", type=FILE, help="Write the matrix as CSV; - prints it.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the failures and the summary.")
@config_option
@profile_option
@output_options
def support(
    base: str | None,
    jobs: int | None,
    write_baseline: bool,
    write_claims: Path | None,
    matrix: bool | None,
    markdown: Path | None,
    csv: Path | None,
    quiet: bool,
    config_path: Path | None,
    profile: str | None,
    output: Output,
    **flags: Any,
) -> None:
    """Hold a chip to the operators and dtypes that it claims.

    With no backend, compare lists, registrations, chips and revisions with one another.
    With one, run the checks and compare them with the claims.
    With RECORDINGS, which opvet shadow --save writes, tell which of their calls are not claimed.
    """
    from opvet import files
    from opvet.config import Config
    from opvet.errors import UsageError
    from opvet.support import claimsfile
    from opvet.support.audit import Audit
    from opvet.support.findings import kinds_of
    from opvet.support.matrix import Matrix, digest
    from opvet.support.settings import Settings
    from opvet.support.touched import Touched

    settings = Settings.load(Config.find(config_path, profile=profile), **flags)
    if settings.recordings and (write_claims or base is not None):
        raise UsageError("--write-claims and --base take no recording")
    if write_claims and not _is_one_device(settings.backends, settings.devices):
        raise UsageError("--write-claims records one device", "give one --backend and one --device")
    if write_claims and write_claims.suffix.lower() != ".toml":
        raise UsageError(f"{write_claims}: claims are written as TOML", "name a .toml file")
    inputs = {os.path.realpath(name) for name in (*settings.claims, *settings.against)}
    for form, path in {"claims": write_claims, "markdown": markdown, "csv": csv}.items():
        if not path or path == _STDOUT:
            continue
        if os.path.realpath(path) in inputs:
            # Writing what worked over its claims would drop all that was not run.
            raise UsageError(f"{path}: is both a source of claims and an output", "name a new file")
        require_usable(form, path)
    baseline, written = open_baselines(settings.baselines, write_baseline, kinds_of)
    if base is not None and write_claims:
        raise UsageError("--write-claims records every operator", "drop --base")
    touched = None
    if base is not None:
        touched = Touched(base, settings.claims, settings.modes, settings.defines)
    audit = Audit(settings, baseline, touched)
    report = audit.run(lambda request: _run_checks(request, jobs, settings.timeout, quiet))

    terminal, table = output.terminal, Matrix(report.results)
    if terminal.verbose:
        for result in report.results:
            terminal.show(result)
    elif not quiet and (lines := list(digest(report.results))):
        terminal.echo("\n".join(lines))
    if matrix is None:
        matrix = not quiet and len(table.rows) <= _SHORT_MATRIX and _STDOUT not in (markdown, csv)
    if matrix and table.rows:
        terminal.echo(table.text())
    for file, render in ((markdown, table.markdown), (csv, table.csv)):
        if file == _STDOUT:
            click.echo(render())
        elif file:
            files.write(file, terminal.secrets.hide(render()))
    if write_claims and not report.interrupted:
        seen, claimed = audit.observations[0]
        if working := seen.working(claimed):
            claimsfile.write(write_claims, seen.backend, seen.device.partition(":")[0], working)
        report.notes.append(f"{'wrote' if working else 'nothing worked, so kept'} {write_claims}")
    close_baseline(baseline, report, written)
    output.finish(report)


def _is_one_device(backends: list[str], devices: list[str]) -> bool:
    return len(backends) == 1 and backends[0] not in ("all", "installed") and len(devices) < 2


def _run_checks(request: Request, jobs: int | None, timeout: float | None, quiet: bool) -> Report:
    from opvet.cells import CellId
    from opvet.checking.workers.launch import run_request
    from opvet.checking.workers.request import Collector, share_the_machine
    from opvet.results import Result

    begun: set[str] = set()

    def show(cell: Result) -> None:
        if (name := CellId.parse(cell.id).name) not in begun and not quiet:
            begun.add(name)
            click.echo(f"checking {name} ({len(begun)} of {len(request.words)})", err=True)

    share_the_machine(request.words)
    collector = Collector(lambda cell: cell, show, lambda report: None)
    run_request(request, collector, jobs, timeout)
    return collector.report
