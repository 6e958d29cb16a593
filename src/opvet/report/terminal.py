"""Results as lines for a terminal or a CI log."""

import os
import sys
from collections.abc import Collection

import click

from opvet.report.text import printable, summary
from opvet.results import Report, Result, Status

_WIDTH = max(map(len, Status))
_COLOURS = {Status.PASS: "green", Status.FLAKY: "yellow", Status.KNOWN: "yellow"}


def wants_colour(choice: str) -> bool:
    """Decide on colour from the flag, then NO_COLOR, then FORCE_COLOR, then the stream."""
    if choice != "auto":
        return choice == "always"
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or sys.stdout.isatty()


class Terminal:
    """Prints a line for each result as it comes, then the failures in full and a summary."""

    def __init__(self, colour: bool, verbose: bool = False) -> None:
        self.colour, self.verbose = colour, verbose

    def echo(self, text: str) -> None:
        click.echo(text, color=self.colour)

    def format(self, result: Result, whole: bool = False) -> str:
        """Give a result one line, or with `whole` its full message underneath."""
        colour = "red" if result.status.fails else _COLOURS.get(result.status, "cyan")
        status = click.style(f"{result.status.upper():>{_WIDTH}}", fg=colour, bold=True)
        name = printable(result.id).replace("\n", r"\n")
        head = f"{status} [{result.seconds:6.2f}s] {name}"
        lines = printable(result.message).splitlines()
        if whole:
            return "\n".join([head, *(f"{'':{_WIDTH}} {line}".rstrip() for line in lines)])
        return f"{head}  {lines[0]}" if lines else head

    def show(self, result: Result) -> None:
        self.echo(self.format(result, whole=self.verbose and not result.status.fails))

    def finish(self, report: Report, repeat: Collection[Status] = ()) -> None:
        """Repeat the failures, and results with a status in `repeat`, then sum up."""
        repeated = [result for result in report.results if result.status in repeat]
        if shown := repeated + report.failures:
            self.echo("".join(f"\n{self.format(result, whole=True)}\n" for result in shown))
        for note in report.notes:
            text = printable(note).replace("\n", f"\n{'':{_WIDTH}} ")
            self.echo(f"{'note':>{_WIDTH}} {text}")
        label = click.style(f"{'Summary':>{_WIDTH}}", fg="green" if report.ok else "red", bold=True)
        self.echo(f"{label} [{report.seconds:6.2f}s] {summary(report)}")
