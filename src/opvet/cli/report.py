"""opvet report"""

import gc
from pathlib import Path

import click

from opvet.cli.output import FILE, Output, output_options


@click.command()
@click.argument("paths", nargs=-1, required=True, type=FILE, metavar="RESULTS.json...")
@click.option(
    "--earlier",
    multiple=True,
    type=FILE,
    help="Show what changed since the run that wrote this JSON. Repeat for its shards.",
)
@output_options
def report(paths: tuple[Path, ...], earlier: tuple[Path, ...], output: Output) -> None:
    """Join the JSON of shards, machines or commands into one report and one verdict."""
    from opvet.report.changes import compare
    from opvet.report.merge import failure_code, merge

    # Large reports are millions of objects with no cycles; collecting them only costs time.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    whole = merge(paths)
    if earlier:
        compare(whole, merge(earlier))
    if output.terminal.verbose:
        for result in whole.results:
            if not result.status.fails:
                output.terminal.show(result)
    output.timed = False
    output.finish(whole, failure_code(whole))
