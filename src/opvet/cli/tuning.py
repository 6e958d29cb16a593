"""opvet tuning: which convolutions MIOpen has not tuned."""

import gc
from pathlib import Path
from typing import Any

import click

from opvet.cli.baselines import baseline_options, close_baseline, open_baseline
from opvet.cli.output import FILE, Output, config_option, output_options

_CONFLICTS_SHOWN = 20


@click.group()
def tuning() -> None:
    """Tell which convolutions MIOpen has not tuned, with no GPU."""


@tuning.command()
@click.argument("problems", nargs=-1)
@click.option("--arch", multiple=True, metavar="NAME", help="A GPU, as gfx906_60 or gfx942_304.")
@click.option("--db", multiple=True, metavar="DIR", help="A folder of MIOpen's system databases.")
@click.option("--user-db", metavar="DIR", help="The folder of user databases.")
@click.option("--rocm", metavar="VERSION", help="The ROCm release, as 6.2.")
@click.option("--miopen", metavar="BUILD", help="MIOpen's build, as user files' names spell it.")
@click.option("--precision", multiple=True, metavar="P", help="float32, float16, bfloat16 or int8.")
@click.option("--layout", multiple=True, metavar="L", help="NCHW or NHWC.")
@click.option(
    "--pass",
    "passes",
    multiple=True,
    metavar="P",
    help="forward, data-gradient or weight-gradient.",
)
@click.option("--script", type=FILE, help="Write the commands that fill the gaps to this script.")
@baseline_options
@config_option
@output_options
def audit(
    script: Path | None,
    baseline_path: Path | None,
    write_baseline: bool,
    config_path: Path | None,
    output: Output,
    **flags: Any,
) -> None:
    """Look each distinct problem and pass up in MIOpen's databases.

    PROBLEMS are lists of MIOpenDriver commands or test_conv flags, MIOpen logs, the folders of
    opvet shadow --save, PyTorch modules written as FILE.py:NAME@8x3x224x224, or resnet50.
    """
    from opvet.config import Config
    from opvet.tuning import script as tuning_script
    from opvet.tuning.audit import Audit, kinds_of
    from opvet.tuning.settings import Settings

    # A large audit makes millions of objects and no cycles; collecting them only costs time.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    config = Config.find(config_path)
    settings = Settings.load(config, **flags)
    if not baseline_path and settings.baseline:
        baseline_path = Path(settings.baseline)
    baseline = open_baseline(baseline_path, write_baseline, kinds_of)
    done = Audit(settings, Path() if flags["problems"] else config.path.parent)
    report = done.report
    if script:
        inputs = [*done.inputs, baseline_path, config.path]
        report.notes += tuning_script.write(script, done.gaps, inputs)
    if baseline_path:
        report.results = list(map(baseline.apply, report.results))
        close_baseline(baseline, report, baseline_path if write_baseline else None)
    if output.terminal.verbose:
        for result in report.results:
            if not result.status.fails:
                output.terminal.show(result)
    output.finish(report)


@tuning.command()
@click.argument("databases", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(), help="A file, or a FOLDER/.")
@click.option("-v", "--verbose", is_flag=True, help="Show every conflict.")
def merge(databases: tuple[Path, ...], output: str, verbose: bool) -> None:
    """Join user databases, or folders of them, record by record.

    The output keeps the records that it has. Where two differ on a solver, a find-db takes the
    quicker time, and a perf-db the parameters of the earlier input.
    """
    from opvet.report.text import printable
    from opvet.tuning import merge as merging

    for file in merging.merge(databases, Path(output), to_folder=output.endswith("/")):
        shown = file.conflicts if verbose else file.conflicts[:_CONFLICTS_SHOWN]
        lines = [
            f"conflict: {key}\n     kept {kept.text} ({kept.source})"
            f"\n  dropped {dropped.text} ({dropped.source})"
            for key, kept, dropped in shown
        ]
        if hidden := len(file.conflicts) - len(shown):
            lines.append(f"and {hidden} more; -v shows all")
        lines += [f"note: {note}" for note in file.notes]
        lines.append(
            f"wrote {file.path} (files: {len(file.sources)}, records: {len(file.records)},"
            f" conflicts: {len(file.conflicts)})"
        )
        click.echo(printable("\n".join(lines)))
