"""The opvet command. Its modules parse, call and print; they import the work only when run."""

import importlib
from typing import Any

import click

from opvet import __version__
from opvet.errors import UsageError, suggest

COMMANDS = ("check", "support", "devices", "run", "cover", "tuning", "gate", "init", "report")
"""Each is defined under its own name in the module of that name."""


class _Opvet(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            raise UsageError(f'unknown command "{cmd_name}"; {suggest(cmd_name, COMMANDS)}')
        module = importlib.import_module(f"{__name__}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except (UsageError, click.UsageError) as error:
            from opvet.report.text import printable
            from opvet.results import Exit

            text = error.format_message() if isinstance(error, click.UsageError) else str(error)
            click.echo(f"error: {printable(text)}", err=True)
            ctx.exit(Exit.BAD_INPUT)
        except KeyboardInterrupt:
            from opvet.results import Exit

            click.echo("interrupted", err=True)
            ctx.exit(Exit.INTERRUPTED)


@click.group(cls=_Opvet, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="opvet")
def main() -> None:
    """Tell whether a change to a deep-learning kernel is safe to merge."""
