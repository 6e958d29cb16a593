"""The opvet command. Its modules parse, call and print; they import the work only when run."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import click

from opvet import __version__
from opvet.cli.ending import Ending
from opvet.errors import UsageError, suggest

COMMANDS = (
    "check",
    "shadow",
    "support",
    "devices",
    "run",
    "cover",
    "tuning",
    "gate",
    "init",
    "report",
)
"""Each is defined under its own name in the module of that name."""


def _is_script(word: str, before: str) -> bool:
    return word.endswith(".py") and not word.startswith("-") and before != "--references"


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

    def main(self, args: Sequence[str] | None = None, *others: Any, **options: Any) -> Any:
        from opvet.report.streams import filtered

        words = list(sys.argv[1:] if args is None else args)
        if words[:1] == ["shadow"]:
            # What follows the script is its own, even if it looks like one of our reports.
            scripts = (n for n, word in enumerate(words) if _is_script(word, words[n - 1]))
            words = words[: next(scripts, len(words)) + 1]
        ending = Ending(words)
        with filtered(), ending.guard():
            return super().main(args, *others, obj=ending, **options)

    # click would deal with some of the errors of these two in its own way.
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with ctx.ensure_object(Ending).guard():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with ctx.obj.guard():
            return super().invoke(ctx)


@click.group(cls=_Opvet, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="opvet")
def main() -> None:
    """Tell whether a change to a deep-learning kernel is safe to merge."""
