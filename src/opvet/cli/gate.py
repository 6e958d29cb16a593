"""opvet gate"""

import os
from pathlib import Path
from typing import Any

import click

from opvet.cli.devices import devices_option
from opvet.cli.output import FILE, Output, config_option, output_options, profile_option


@click.command()
@click.option(
    "--base", metavar="REV", help="The target branch.  [default: CI's, or the default branch]"
)
@profile_option
@click.option("--stage", "stages", multiple=True, metavar="NAME", help="Run only these stages.")
@devices_option
@click.option("--cluster", metavar="ADDRESS", help="Spread run and check over this Dask cluster.")
@click.option(
    "--coverage",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="DATA",
    help="Add coverage data from elsewhere, such as another job.",
)
@click.option("--approved-by", multiple=True, metavar="NAME", help="Who approved, as CI knows it.")
@click.option("--reviews", type=FILE, help="GitHub's JSON list of the pull request's reviews.")
@click.option("--commit", default="HEAD", show_default=True, help="What the reviews must approve.")
@config_option
@output_options
def gate(
    choices: tuple[str, ...],
    coverage: tuple[Path, ...],
    reviews: Path | None,
    config_path: Path | None,
    output: Output,
    **options: Any,
) -> None:
    """Run the stages in opvet.toml on a change, and give one verdict.

    The stages are support, check, run, cover and tuning. One that could not run, or judged
    nothing, fails the gate, except cover on a change to device code alone.
    """
    from opvet.errors import require_known
    from opvet.gate import plan
    from opvet.gate.session import GateRun, View
    from opvet.gate.settings import STAGES
    from opvet.report.text import one_line

    for stage in options["stages"]:
        require_known("stage", stage, STAGES)
    asked = plan.GateOptions(
        config=config_path and _absolute(config_path),
        reviews=reviews and _absolute(reviews),
        coverage=tuple(map(_absolute, coverage)),
        devices=choices,
        **options,
    )
    terminal = output.terminal

    def heading(text: str) -> None:
        terminal.echo(click.style(f"\n== {one_line(text)}", bold=True))

    view = View(heading, terminal.echo, output.checkpoint, terminal.colour, terminal.verbose)
    planned = plan.make(asked)
    output.name_revision(planned.root or Path(), planned.base)
    session = GateRun(planned, view)
    report = session.run()
    heading("gate")
    output.finish(report, session.failure(report))


def _absolute(path: Path) -> Path:
    """Stages run in another folder. A link that is the file itself stays a link."""
    return Path(os.path.realpath(path.parent), path.name)
