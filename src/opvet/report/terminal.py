"""Results as lines for a terminal or a CI log."""

import os
import sys
from collections.abc import Collection

import click

from opvet.redaction import Secrets
from opvet.report.combine import by_stage, notes_of, parts_of
from opvet.report.facts import badness
from opvet.report.text import inert, one_line, printable, summary, tally, uncoloured
from opvet.results import Report, Result, Status

_WIDTH = max(map(len, Status))
_RULE = 72
_VERDICTS = {"nothing judged": "not judged"}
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
        self.secrets = Secrets()

    def echo(self, text: str) -> None:
        click.echo(inert(self.secrets.hide(text)), color=self.colour)

    def format(self, result: Result, whole: bool = False) -> str:
        """Give a result one line, or with `whole` its full message underneath."""
        colour = "red" if result.status.fails else _COLOURS.get(result.status, "cyan")
        status = click.style(f"{result.status.upper():>{_WIDTH}}", fg=colour, bold=True)
        name = one_line(self.secrets.hide(result.id))
        head = f"{status} [{result.seconds:6.2f}s] {name}"
        lines = printable(self.secrets.hide(uncoloured(result.message))).splitlines()
        if whole:
            return "\n".join([head, *(f"{'':{_WIDTH}} {line}".rstrip() for line in lines)])
        return f"{head}  {lines[0]}" if lines else head

    def show(self, result: Result) -> None:
        self.echo(self.format(result, whole=self.verbose and not result.status.fails))

    def finish(self, report: Report, repeat: Collection[Status] = ()) -> None:
        """Repeat the failures, and results with a status in `repeat`, then sum up."""
        stages = by_stage(report)
        for stage, results in stages.items():
            shown = [result for result in results if result.status in repeat]
            failures = (result for result in results if result.status.fails)
            shown += sorted(failures, key=lambda result: badness(result)[1])
            if shown and len(stages) > 1:
                self.echo(click.style(f"\n{f' {one_line(stage)} ':-^{_RULE}}", bold=True))
            if shown:
                self.echo("".join(f"\n{self.format(result, whole=True)}\n" for result in shown))
        for note in notes_of(report):
            self._labelled("note", note)
        if "parts" in report.details:
            for part in parts_of(report):
                word = _VERDICTS.get(part.outcome, part.outcome)
                colour = {"passed": "green", "failed": "red"}.get(part.outcome, "yellow")
                counts = part.blocked or tally(part.counts) or "no results"
                self._verdict(word, colour, part.seconds, one_line(f"{part.label}: {counts}"))
        for what in report.missing:
            self._labelled("missing", what)
        self._verdict("Summary", "green" if report.ok else "red", report.seconds, summary(report))

    def _labelled(self, label: str, text: str) -> None:
        indented = printable(self.secrets.hide(text)).replace("\n", f"\n{'':{_WIDTH}} ")
        self.echo(f"{label:>{_WIDTH}} {indented}")

    def _verdict(self, word: str, colour: str, seconds: float, text: str) -> None:
        label = click.style(f"{one_line(word):>{_WIDTH}}", colour, bold=True)
        self.echo(f"{label} [{seconds:6.2f}s] {text}")
