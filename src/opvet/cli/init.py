"""opvet init"""

import os
from pathlib import Path

import click

from opvet.errors import UsageError


@click.command()
@click.option("--print", "only_print", is_flag=True, help="Print the file, and write nothing.")
def init(only_print: bool) -> None:
    """Write an opvet.toml from the suites, checks, claims and tuning lists in this folder."""
    from opvet import files
    from opvet.config import Config
    from opvet.gate import starter
    from opvet.gate.survey import survey

    path, other = Path("opvet.toml"), Path("pyproject.toml")
    if not only_print:
        hint = "opvet init --print shows what it would hold"
        if os.path.lexists(path):
            raise UsageError(f"{path} exists already", hint)
        if other.is_file() and Config(files.read_text(other), other, profile="").applies:
            raise UsageError(f"{other} has [tool.opvet], which a new {path} would hide", hint)
    found = survey(Path.cwd())
    if only_print:
        click.echo(starter.text(found), nl=False)
        return
    files.write(path, starter.text(found))
    if stages := starter.stages(found):
        click.echo(f"wrote {path}, with the stages {', '.join(stages)}")
        click.echo("commit it, make a change, and run: opvet gate")
    else:
        click.echo(f"wrote {path}, but found no tests, checks, claims or tuning lists")
        click.echo("the gate has no stage until you fill in one of its tables")
