"""opvet check"""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

import click

from opvet.cli.baselines import (
    baselines_options,
    close_baseline,
    open_baselines,
)
from opvet.cli.output import (
    Command,
    Output,
    config_option,
    output_options,
    profile_option,
    seconds,
)
from opvet.errors import UsageError


def worker_options(command: Command) -> Command:
    command = click.option(
        "--timeout", type=float, callback=seconds, metavar="S", help="For each case. Default: 300."
    )(command)
    return click.option(
        "-j",
        "--jobs",
        type=click.IntRange(0),
        metavar="N",
        help="Worker processes; 0 for none, as a debugger needs. Default: one for each core.",
    )(command)


def _constants(_: object, __: object, settings: tuple[str, ...]) -> dict[str, Any]:
    constants = {}
    for setting in settings:
        name, _, text = setting.partition("=")
        try:
            constants[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError) as error:
            raise click.BadParameter(f'"{setting}" is not like batch_size=16') from error
    return constants


_KNOWN_IN_NUMPY = Path(__file__).parents[1] / "backends/numpy/known.toml"


@click.command()
@click.argument("words", nargs=-1, metavar="[OP | CELL-ID | FILE.py | DIR]...")
@click.option(
    "--kernel",
    "solutions",
    multiple=True,
    metavar="PATH",
    help="A solution, or a folder of them, to the problems given in KernelBench's format.",
)
@click.option(
    "--set",
    "constants",
    multiple=True,
    callback=_constants,
    metavar="NAME=VALUE",
    help="With --kernel: change a problem's constant, such as a size.",
)
@click.option("--gradients", is_flag=True, help="With --kernel: judge the backward pass too.")
@click.option(
    "--backend", "backends", multiple=True, help="numpy (default), torch, ..., all or installed."
)
@click.option(
    "--device", "devices", multiple=True, help="cpu, cuda:0, or cuda to spread over all cards."
)
@click.option(
    "--dtype",
    "--precision",
    "dtypes",
    multiple=True,
    help="A dtype, or all. Default: floats and int64.",
)
@click.option("--mode", "modes", multiple=True, help="eager, graph, decomposed, compiled or all.")
@click.option("--problems", multiple=True, help="Check conv2d on these layers, as in opvet tuning.")
@click.option("--seed", type=click.IntRange(0), help="Draw other cases. Default: 0.")
@click.option("--seconds", type=click.FloatRange(0), help="Try further seeds this long, per cell.")
@click.option("--repeat", type=click.IntRange(1), help="Run each case so often, to expose races.")
@click.option("--order", type=click.IntRange(1, 2), help="With 2, judge second derivatives too.")
@click.option("--huge", is_flag=True, help="Add a case with offsets past 2^31.")
@click.option("--strict", is_flag=True, help="Allow half types only one rounding.")
@click.option("--arithmetic", multiple=True, help="Allow tf32, flush-subnormals, h100, ...")
@click.option("--exhaustive", is_flag=True, help="Run every case of a kernel that has failed.")
@click.option(
    "--scripts",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a standalone script for each finding into this folder.",
)
@worker_options
@click.option("--cluster", metavar="ADDRESS", help="Spread the cells over this Dask cluster.")
@click.option(
    "--claims", multiple=True, metavar="FILE", help="Run what a chip claims, and demand all of it."
)
@click.option("--base", metavar="REV", help="Keep to operators whose sources or claims changed.")
@click.option("--chip", help="Whose claims, if they are of several chips.")
@baselines_options
@click.option("-q", "--quiet", is_flag=True, help="Print no line for each cell.")
@click.option("--show-known", is_flag=True, help="Print known failures in full.")
@click.option(
    "--list", "only_list", is_flag=True, help="List the operators; with -v, their arguments."
)
@config_option
@profile_option
@output_options
def check(
    words: tuple[str, ...],
    solutions: tuple[str, ...],
    constants: dict[str, Any],
    problems: tuple[str, ...],
    scripts: Path | None,
    jobs: int | None,
    timeout: float | None,
    cluster: str | None,
    base: str | None,
    write_baseline: bool,
    quiet: bool,
    show_known: bool,
    only_list: bool,
    config_path: Path | None,
    profile: str | None,
    output: Output,
    **options: Any,
) -> None:
    """Check kernels against their references, forward and backward.

    With no argument, check the targets in opvet.toml, or else every operator of the backend.
    A DIR is a recording from opvet shadow --save, whose calls are made again.
    With --kernel, the arguments are problems in KernelBench's format, or folders of them.
    """
    from opvet.cells import kinds_of
    from opvet.checking.settings import SELECTORS, Settings, is_cell_id
    from opvet.checking.workers.launch import run_request
    from opvet.checking.workers.request import (
        Collector,
        Problems,
        Request,
        share_the_machine,
    )
    from opvet.config import Config
    from opvet.results import Report, Status
    from opvet.settings import given

    if only_list:
        from opvet.ops import CATALOGUE

        for name, operator in sorted(CATALOGUE.items()):
            click.echo(f"{name}{operator.signature}" if output.terminal.verbose else name)
        return
    flags = {
        name: options.pop(name) for name in (*SELECTORS, "baselines", "claims", "chip", "seed")
    }
    submission = None
    if solutions:
        from opvet.checking.generated.pairing import pair

        _refuse_beside_kernel(flags | options, problems=problems, scripts=scripts, base=base)
        submission = pair(words, solutions, constants)
    elif constants or options["gradients"]:
        raise UsageError(f"{'--set' if constants else '--gradients'} needs --kernel")
    # A printed reproduce command must mean the same in every folder.
    alone = not (config_path or profile) and (solutions or any(map(is_cell_id, words)))
    config = (
        Config("", Path("opvet.toml"), profile="")
        if alone
        else Config.find(config_path, profile=profile)
    )
    settings = Settings.load(config, targets=words, timeout=timeout, **flags)
    # A first run tries the installation, and NumPy's own defects are no fault of that.
    first_run = set(settings.backends) <= {"numpy"} and not (
        settings.targets or settings.baselines or settings.claims or write_baseline
    )
    paths = [str(_KNOWN_IN_NUMPY)] if first_run else settings.baselines
    baseline, written = open_baselines(paths, write_baseline, kinds_of)
    claims, timeout = None, settings.timeout
    if settings.claims:
        from opvet.support.chip_claims import read_claims

        claims = read_claims(*settings.claims, chip=settings.chip)
    elif settings.chip:
        raise UsageError("a chip is chosen, but there are no claims", "add --claims FILE")
    targets = words if problems else settings.targets
    touched = None
    if base is not None:
        from opvet.support.touched import Touched

        touched = Touched(base, settings.claims, settings.modes)
        if claims and not touched.everything and not problems:
            targets = touched.among(targets, claims)
            if not targets:
                touched.describe(report := Report(command="check"))
                output.finish(report)
                return
    layers = None
    if problems:
        from opvet.tuning import convolutions

        layers = Problems(problems, list(convolutions(problems)))
    request = Request(
        targets,
        settings.backends,
        settings.devices,
        flags["dtypes"] if submission else settings.dtypes,
        settings.modes,
        {k: v for k, v in given({**options, "seed": settings.seed}).items() if v is not False},
        layers,
        scripts,
        # A baseline must see every kind of failure, or a new one could hide behind a known one.
        exhaustive=bool(settings.baselines),
        defaults=[name for name in SELECTORS if not flags[name]],
        claims=claims,
        baseline=baseline,
        shrinks_known=bool(show_known or scripts or output.terminal.verbose),
        submission=submission,
    )
    share_the_machine(request.files)
    show = (lambda result: None) if quiet else output.terminal.show
    collector = Collector(baseline.apply, show, output.checkpoint)
    report = collector.report
    if touched:
        touched.describe(report)
    run_request(request, collector, jobs, timeout, cluster)
    if not first_run:
        close_baseline(baseline, report, written)
    elif Status.KNOWN in report.counts():
        report.notes.append("the known failures are NumPy's and SciPy's own; see --show-known")
    output.finish(report, repeat=[Status.KNOWN] if show_known else [])


def _refuse_beside_kernel(options: dict[str, Any], **others: Any) -> None:
    """A solution is called as KernelBench calls it: eagerly, in PyTorch."""
    refused = {
        "backend": set(options["backends"]) - {"torch"},
        "mode": set(options["modes"]) - {"eager"},
        "dtype all": "all" in options["dtypes"],
        "order 2": options["order"] == 2,
        **{name: options[name] for name in ("claims", "huge")},
        **others,
    }
    for name in filter(refused.get, refused):
        raise UsageError(f"--{name} does not go with --kernel")
