"""opvet shadow"""

from __future__ import annotations

import os
import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from opvet.cli.baselines import baselines_options, close_baseline, open_baselines
from opvet.cli.output import Output, output_options

_FOLDER = click.Path(file_okay=False, resolve_path=True)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("script", type=click.Path(exists=True, dir_okay=False), metavar="SCRIPT.py")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARG]...")
@click.option(
    "--every", type=click.IntRange(1), metavar="N", help="Judge every Nth repeat of each call."
)
@click.option(
    "--references",
    type=click.Path(exists=True, dir_okay=False),
    metavar="FILE",
    help="Python that pairs custom operators, Triton kernels and modules with references.",
)
@click.option("--arithmetic", multiple=True, help="Allow tf32, flush-subnormals, h100, ...")
@click.option("--strict", is_flag=True, help="Allow half types only one rounding.")
@click.option(
    "--watch-nan/--no-watch-nan",
    default=True,
    help="Search every result for NaN and infinities, which waits for the device.  [default: on]",
)
@click.option(
    "--save", type=_FOLDER, metavar="DIR", help="Keep the distinct calls, for opvet check."
)
@click.option("--save-values", is_flag=True, help="Keep all their values, not only the failures'.")
@click.option(
    "--scripts",
    type=_FOLDER,
    metavar="DIR",
    help="For standalone scripts. Default: a temporary one.",
)
@baselines_options
@click.option("-q", "--quiet", is_flag=True, help="Print no line for each operator.")
@output_options
def shadow(
    script: str,
    arguments: tuple[str, ...],
    references: str | None,
    baselines: tuple[Path, ...],
    write_baseline: bool,
    quiet: bool,
    output: Output,
    **options: Any,
) -> None:
    """Run a PyTorch script, and name the first kernel that is wrong.

    Options come before the script. What follows it is the script's own.
    """
    from opvet.cells import kinds_of
    from opvet.report.streams import relayed
    from opvet.shadowing.launch import run_script
    from opvet.shadowing.settings import Settings

    settings = Settings(**options)
    baseline, written = open_baselines(list(map(str, baselines)), write_baseline, kinds_of)
    # Running it must not replace this run's reports, recording or baseline.
    flags = [f"--arithmetic={name}" for name in options["arithmetic"]]
    flags += ["--strict"] * options["strict"]
    named = {"every": options["every"], "references": references}
    flags += [f"--{name}={value}" for name, value in named.items() if value]
    reproduce = shlex.join(["opvet", "shadow", *flags, script, *arguments])
    references = references and os.path.abspath(references)
    # Only where there are secrets to hide does the script's output pass through a filter.
    with relayed() if output.terminal.secrets else nullcontext():
        report = run_script(
            [script, *arguments], settings, references, reproduce, output.checkpoint
        )
    report.results = list(map(baseline.apply, report.results))
    close_baseline(baseline, report, written)
    for result in () if quiet else report.results:
        output.terminal.show(result)
    output.finish(report)
