"""opvet devices"""

from pathlib import Path

import click

from opvet.cli.output import Output, config_option, output_options, profile_option

devices_option = click.option(
    "--devices",
    "choices",
    multiple=True,
    metavar="KIND[:ID,ID,...]",
    help="Use these cards, as in hip:4,5,6,7, or look only for this kind.",
)


@click.command()
@devices_option
@config_option
@profile_option
@output_options
def devices(
    choices: tuple[str, ...], config_path: Path | None, profile: str | None, output: Output
) -> None:
    """List the cards that tests can use."""
    from opvet.config import Config
    from opvet.devices import discovery
    from opvet.run.settings import Settings

    config = Config.find(config_path, profile=profile)
    chosen = choices or config.section("run", Settings).devices
    report = discovery.report(discovery.discover(config, chosen))
    for result in report.results:
        output.terminal.show(result)
    output.finish(report)
