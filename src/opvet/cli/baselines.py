"""The options for known failures, and the reading and writing of their files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opvet.cli.output import FILE, option_group
from opvet.errors import UsageError

if TYPE_CHECKING:
    from opvet.baseline import Baseline, KindsOf
    from opvet.results import Report


_HELP = "A TOML file of known failures."
_write_option = click.option(
    "--write-baseline", is_flag=True, help="Update the baseline file to accept these failures."
)
baseline_options = option_group(
    click.option("--baseline", "baseline_path", type=FILE, help=_HELP), _write_option
)
baselines_options = option_group(
    click.option("--baseline", "baselines", type=FILE, multiple=True, help=_HELP), _write_option
)


def open_baseline(path: Path | None, writing: bool, kinds_of: KindsOf) -> Baseline:
    """Read the baseline that the options name. Only one that will be written may be absent."""
    from opvet.baseline import Baseline

    if writing and not path:
        raise UsageError("--write-baseline needs a file to write", "add --baseline FILE")
    if path and (path.exists() or not writing):
        return Baseline.read(path, kinds_of)
    return Baseline([], kinds_of)


def open_baselines(
    names: Sequence[str], writing: bool, kinds_of: KindsOf
) -> tuple[Baseline, Path | None]:
    """Read several baselines as one. Also give the file to write, if there is to be one."""
    from opvet.baseline import Baseline

    paths: list[Path | None] = [Path(name) for name in names]
    if writing and len(paths) > 1:
        raise UsageError("--write-baseline writes one file", "give --baseline once")
    parts = [open_baseline(path, writing, kinds_of) for path in paths or [None]]
    entries = (entry for part in parts for entry in part.entries)
    return Baseline(entries, kinds_of), paths[0] if writing else None


def close_baseline(baseline: Baseline, report: Report, write_to: Path | None) -> None:
    """Note the baseline's stale entries in the report, or write the updated baseline."""
    if write_to and not report.interrupted:
        baseline.write(write_to)
        report.notes.append(f"wrote {write_to}; give each new entry its reason")
    else:
        report.notes += baseline.notes()
