"""`with opvet.shadow() as report:`. PyTorch is loaded only as a block begins."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import structs

from opvet import backends
from opvet.results import Report
from opvet.shadowing.log import Log, require_savable
from opvet.shadowing.settings import Settings


@contextmanager
def shadow(
    *,
    references: Mapping[Any, Callable[..., Any]] | None = None,
    every: int | None = None,
    arithmetic: Sequence[str] = (),
    strict: bool = False,
    watch_nan: bool = True,
    save: str | os.PathLike[str] | None = None,
    save_values: bool = False,
    scripts: str | os.PathLike[str] | None = None,
) -> Iterator[Report]:
    """Judge the PyTorch operator calls in a block, each on the inputs that it gets.

    The report is filled in as the block ends, even by an exception. docs/shadow.md has the options.
    """
    backends.load("torch")
    from opvet.shadowing.watching import watching

    settings = Settings(
        every=every,
        arithmetic=(arithmetic,) if isinstance(arithmetic, str) else tuple(arithmetic),
        strict=strict,
        watch_nan=watch_nan,
        save=os.path.abspath(save) if save else None,
        save_values=save_values,
        scripts=os.path.abspath(scripts) if scripts else None,
    )
    if settings.save:
        require_savable(Path(settings.save))
    log, start, ended = Log(), time.perf_counter(), False
    report = Report(command="shadow", missing=["the block has not ended"])
    try:
        with watching(settings, references or {}, log):
            yield report
        ended = True
    finally:
        for name, value in structs.asdict(log.report()).items():
            setattr(report, name, value)
        report.seconds = time.perf_counter() - start
        report.missing += ["the rest of the block, which raised"] * (not ended)
        if settings.save:
            log.save(Path(settings.save), ended)
