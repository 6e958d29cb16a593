"""opvet check"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from opvet.cli.output import Output, baseline_options, close_baseline, open_baseline, output_options


@click.command()
@click.argument("words", nargs=-1, metavar="[OP | CELL-ID | FILE.py]...")
@click.option("--backend", "backends", multiple=True, help="numpy (the default) or torch.")
@click.option("--device", "devices", multiple=True, help="As the framework names it: cpu, cuda:0.")
@click.option(
    "--dtype",
    "--precision",
    "dtypes",
    multiple=True,
    help="A dtype, or all. Default: floats and int64.",
)
@click.option("--mode", "modes", multiple=True, help="How the kernel is run. Default: eager.")
@click.option("--problems", multiple=True, help="Check conv2d on these layers, as in opvet tuning.")
@click.option("--seed", type=click.IntRange(0), help="Draw other cases. Default: 0.")
@click.option("--seconds", type=click.FloatRange(0), help="Try further seeds this long, per cell.")
@click.option("--repeat", type=click.IntRange(1), help="Run each case so often, to expose races.")
@click.option("--huge", is_flag=True, help="Add a case with offsets past 2^31.")
@click.option("--strict", is_flag=True, help="Allow half types only one rounding.")
@click.option("--arithmetic", multiple=True, help="Allow tf32 or flush-subnormals.")
@click.option("--exhaustive", is_flag=True, help="Run every case of a kernel that has failed.")
@click.option(
    "--scripts",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a standalone script for each finding into this folder.",
)
@baseline_options
@click.option("--show-known", is_flag=True, help="Print known failures in full.")
@click.option(
    "--list", "listing", is_flag=True, help="List the operators; with -v, their arguments."
)
@output_options
def check(
    words: tuple[str, ...],
    backends: tuple[str, ...],
    devices: tuple[str, ...],
    dtypes: tuple[str, ...],
    modes: tuple[str, ...],
    problems: tuple[str, ...],
    scripts: Path | None,
    baseline_path: Path | None,
    write_baseline: bool,
    show_known: bool,
    listing: bool,
    output: Output,
    **options: Any,
) -> None:
    """Check kernels against their references, forward and backward.

    With no argument, check every operator of the backend.
    """
    from opvet.checking.arguments import select_cells
    from opvet.checking.cell import kinds_of, run_cells
    from opvet.checking.declaration import Problems, Selection
    from opvet.ops import CATALOGUE
    from opvet.results import Report, Status

    if listing:
        for name, operator in sorted(CATALOGUE.items()):
            click.echo(f"{name}{operator.signature}" if output.terminal.verbose else name)
        return
    baseline = open_baseline(baseline_path, write_baseline, kinds_of)
    overrides = {name: value for name, value in options.items() if value not in (None, ())}
    overrides = {name: value for name, value in overrides.items() if value is not False}
    layers = None
    if problems:
        from opvet.tuning import convolutions

        layers = Problems(problems, list(convolutions(problems)))
    cells = select_cells(words, Selection(backends, devices, dtypes, modes), overrides, layers)
    report = Report(command="check")
    try:
        # A baseline must see every kind of failure, or a new one could hide behind a known one.
        for result in run_cells(cells, scripts, exhaustive=bool(baseline_path)):
            report.results.append(baseline.apply(result))
            output.terminal.show(report.results[-1])
    except KeyboardInterrupt:
        report.interrupted = True
    close_baseline(baseline, report, baseline_path if write_baseline else None)
    output.finish(report, repeat=[Status.KNOWN] if show_known else [])
