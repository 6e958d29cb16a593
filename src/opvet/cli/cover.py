"""opvet cover: gate the changed lines, and write tracefiles and HTML."""

from __future__ import annotations

import functools
import gc
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opvet.cli.output import (
    FILE,
    Output,
    config_option,
    option_group,
    output_options,
    require_usable,
)
from opvet.errors import UsageError

if TYPE_CHECKING:
    from decimal import Decimal

    from opvet.cover.export import Written
    from opvet.cover.project import Project

_FOLDER = click.Path(file_okay=False, path_type=Path)


def _maps(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    for pair in pairs:
        if pair.find("=") < 1:
            raise click.BadParameter(f'"{pair}" is not FROM=TO')
    return dict(pair.split("=", 1) for pair in pairs)


def _percent(context: click.Context, option: click.Parameter, text: str | None) -> Decimal | None:
    from decimal import Decimal

    if text is None:
        return None
    number = re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*(%?)\s*", text)
    if not number or (value := Decimal(number[1])) > 100 or (0 < value < 1 and not number[2]):
        raise click.BadParameter(f'"{text}" is not a percentage, such as 90 or 87.5')
    return value


_data_options = option_group(
    click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path)),
    click.option("--root", type=_FOLDER, help="The repository. [default: the one you are in]"),
    click.option(
        "--map",
        "maps",
        multiple=True,
        callback=_maps,
        metavar="FROM=TO",
        help="Read this folder of the data as that folder of the repository.",
    ),
    click.option("--gcov", metavar="COMMAND", help="Decode build folders with this gcov."),
    config_option,
)
_change_options = option_group(
    click.option("--base", metavar="REV", help="Take the changes since the merge base with REV."),
    click.option("--diff", type=FILE, help="Take the changes from a unified diff."),
    click.option(
        "--min", "minimum", callback=_percent, metavar="PERCENT", help="Replace every threshold."
    ),
)
_tracefile_options = option_group(
    _data_options,
    click.option("-o", "--output", type=FILE, required=True, help="The tracefile to write."),
    click.option("--include", multiple=True, metavar="PATTERN", help="Keep only these files."),
    click.option("--exclude", multiple=True, metavar="PATTERN", help="Leave out these files."),
)


def _project(
    data: tuple[Path, ...], config_path: Path | None, search: bool = True, **options: Any
) -> Project:
    from opvet.cover.project import Options, Project

    if options.get("base") is not None and options.get("diff"):
        raise UsageError("give --base or --diff, not both")
    return Project(Options(data=list(data), config=config_path, **options), search=search)


def _say(written: Written, path: Path) -> None:
    from opvet.report.text import printable

    count = f"{written.files} source file{'s' * (written.files != 1)}"
    for line in [*(f"note: {note}" for note in written.notes), f"wrote {path}: {count}"]:
        click.echo(printable(line), err=True)


@click.group()
def cover() -> None:
    """Tell whether the changed lines are tested.

    DATA is any mix of build folders, lcov tracefiles, Cobertura XML and coverage.py data files.
    """
    # The work makes many objects and few cycles, so the usual collections only cost time.
    click.get_current_context().call_on_close(
        functools.partial(gc.set_threshold, *gc.get_threshold())
    )
    gc.set_threshold(100_000)


@cover.command()
@_data_options
@_change_options
@click.option("--approved-by", multiple=True, metavar="NAME", help="Who approved, as CI knows it.")
@click.option("--reviews", type=FILE, help="GitHub's JSON list of the pull request's reviews.")
@click.option("--commit", default="HEAD", show_default=True, help="What the reviews must approve.")
@output_options
def gate(
    output: Output, approved_by: tuple[str, ...], reviews: Path | None, commit: str, **options: Any
) -> None:
    """Exit 9 unless enough of the changed lines ran."""
    from opvet.cover import approval
    from opvet.cover.gate import verdict
    from opvet.cover.review import review
    from opvet.results import Exit, Status

    if options["base"] is None and not options["diff"]:
        raise UsageError("no change to judge", "give --base origin/main, or --diff FILE")
    project = _project(**options)
    if project.tip:
        output.name_revision(project.root, options["base"])
    approvers = {name for names in approved_by for name in names.split(",")}
    if reviews:
        approvers |= approval.approvers(reviews, commit, project.root, project.notes)
    report = verdict(project, review(project), approvers)
    for result in report.results:
        if result.status is Status.PASS:
            output.terminal.echo(output.terminal.format(result, whole="\n" in result.message))
    output.finish(report, Exit.COVERAGE_LOW, repeat=(Status.KNOWN, Status.UNSUPPORTED))


def _export(
    action: str, output: Path, include: tuple[str, ...], exclude: tuple[str, ...], **options: Any
) -> None:
    from opvet.cover.export import Action, export

    require_usable("tracefile", output)
    project = _project(search=False, **options)
    _say(export(project, output, Action(action), include, exclude), output)


for _name, _help in {
    "capture": "Write a tracefile, less what the sources' markers exclude.",
    "merge": "Add up several runs into one tracefile.",
    "extract": "Write a tracefile of the files that patterns select.",
}.items():
    cover.command(_name, help=_help)(_tracefile_options(functools.partial(_export, _name)))


@cover.command()
@_data_options
@_change_options
@click.option("-o", "--output", type=_FOLDER, required=True, help="The folder to write.")
def html(output: Path, **options: Any) -> None:
    """Write pages of annotated source: all of it, or the changed lines."""
    from opvet.cover.html import withdraw, write_all, write_changes

    write = write_changes if options["base"] is not None or options["diff"] else write_all
    withdraw(output, "it did not finish")
    try:
        written = write(_project(**options), output)
    except UsageError as error:
        withdraw(output, str(error))
        raise
    _say(written, output / "index.html")
