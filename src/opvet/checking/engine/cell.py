"""One verdict: an operator on one backend, device, dtype and mode."""

import functools
import gc
import time
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from opvet.cells import CellId, CheckDetails, kinds_of
from opvet.checking.cases import layers
from opvet.checking.cases.sources import cases_from, sources_for
from opvet.checking.compare.expected import ExpectedCache
from opvet.checking.context import CellContext
from opvet.checking.declare.target import Target
from opvet.checking.engine.multiples import Narrowed
from opvet.checking.engine.result import result_of, unsupported
from opvet.checking.engine.runner import CaseRunner
from opvet.checking.engine.search import CellSearch
from opvet.checking.workers import heartbeat
from opvet.dtypes import DType
from opvet.results import Result, Status

_thread_pools = functools.cache(ThreadpoolController)

_poisoned: dict[tuple[str, str], str] = {}
"""By backend and device, the cell that broke it. Only a new process mends that."""


@contextmanager
def _process_settings() -> Iterator[None]:
    # Freeing one large block makes glibc keep such blocks from then on. Otherwise each temporary
    # of a long case is mapped and faulted in anew, which costs a tenth of a check's time.
    np.empty(30 << 20, np.uint8)
    # A tape is many small objects that die together, and collecting them early finds none.
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], 20_000) if usual[0] else 0, *usual[1:])
    try:
        # NumPy's idle threads spin, and starve the framework's.
        with (
            warnings.catch_warnings(action="ignore"),
            _thread_pools().limit(limits=1, user_api="blas"),
        ):
            yield
    finally:
        gc.set_threshold(*usual)


class HeadStart(NamedTuple):
    """What tracing a cell ahead of its turn has left."""

    runner: CaseRunner
    seconds: float


@dataclass(frozen=True)
class Cell:
    """The unit of a report. Listing one costs nothing, and running it gives one result."""

    target: Target
    device: str
    dtype: DType
    mode: str
    device_as_named: str
    promised: bool = field(default=False, kw_only=True)
    """Whether the dtype is claimed. The kernel is then tried even if there is no form to judge."""
    skip_shrinking: frozenset[str] = field(default=frozenset(), kw_only=True)
    """Kinds of finding that a baseline accepts. They are not worth a trace or a compilation."""
    head_start: HeadStart | None = field(default=None, kw_only=True)

    @property
    def _id(self) -> CellId:
        return CellId(
            self.target.name, self.target.backend.name, self.device, self.dtype.name, self.mode
        )

    @property
    def id(self) -> str:
        return str(self._id)

    @property
    def is_traced_ahead(self) -> bool:
        """Only a framework's own kernel is. Not a random one, whose draws would then depend on
        the other cells."""
        target = self.target
        own = target.from_catalogue and not target.is_user_kernel
        shares = self.mode in target.backend.modes_traced_ahead and self.device == "cpu"
        return own and shares and not (target.operator.chance or target.options.seconds)

    def trace_ahead(self) -> "Cell":
        """Give the same cell with its cases traced, and what they need of a compiler noted."""
        start, target = time.perf_counter(), self.target
        # Whatever raises here does so again when the cell runs, where it is reported.
        with suppress(Exception), self._surroundings():
            runner = self._runner(None)
            context = runner.context
            runner.trace_ahead(cases_from(sources_for(context)[0], context, target.options.seed))
            return replace(self, head_start=HeadStart(runner, time.perf_counter() - start))
        return self

    def _runner(self, cache: ExpectedCache | None) -> CaseRunner:
        return CaseRunner(CellContext(self._id, self.target, self.dtype), cache)

    def announce(self) -> None:
        """From here on, a crash is this cell's."""
        heartbeat.begin(self.id, self.target.reproduce(self.id, self.target.options.seed))

    @contextmanager
    def _surroundings(self) -> Iterator[None]:
        with (
            _process_settings(),
            self.target.backend.checking(self.device, self.target.options.seed),
        ):
            yield

    def run(
        self,
        scripts: Path | None = None,
        earlier_findings: Mapping[str, str] | None = None,
        cache: ExpectedCache | None = None,
    ) -> Result:
        """Check the cell. With `scripts`, write a standalone script there for each finding.

        `earlier_findings` maps each kind that this kernel has shown to the dtype that showed it.
        Given that, a cell that has failed stops once it is unlikely to say anything new.
        """
        start = time.perf_counter() - (self.head_start.seconds if self.head_start else 0)
        result = self.obstacle() or self._examine(scripts, earlier_findings, cache)
        result.seconds = time.perf_counter() - start
        return result

    def _examine(
        self,
        scripts: Path | None,
        earlier_findings: Mapping[str, str] | None,
        cache: ExpectedCache | None,
    ) -> Result:
        backend = self.target.backend
        with self._surroundings():
            runner = self.head_start.runner if self.head_start else self._runner(cache)
            while True:
                try:
                    found = CellSearch(runner, earlier_findings, self.skip_shrinking).run()
                    break
                except Narrowed as narrowed:
                    runner = CaseRunner(replace(runner.context, target=narrowed.target), cache)
            if not backend.healthy(self.device):
                _poisoned[backend.name, self.device] = self.id
                found.unfinished = f"{self.device} stopped working, though no call raised"
            written = {}
            if scripts and not found.refusal:
                from opvet.checking.reproduce.script import write

                written = {
                    name: write(scripts, runner, group.case, group.finding)
                    for name, group in found.groups.items()
                }
            return result_of(runner.context, found, written)

    def obstacle(self) -> Result | None:
        """The result of a cell that cannot be run, if this is one."""
        if reason := self._unsupported():
            return Result(self.id, Status.UNSUPPORTED, message=reason)
        if reason := self._refusal():
            return unsupported(self.id, reason)
        if self.target.layer and (reason := layers.objection(self.target.layer)):
            return Result(self.id, Status.UNSUPPORTED, message=reason)
        key = self.target.backend.name, self.device
        if key not in _poisoned and not self.target.backend.healthy(self.device):
            _poisoned[key] = "earlier work in this process"
        if culprit := _poisoned.get(key):
            message = f"not run: {self.device} stopped working during {culprit}"
            return Result(
                self.id, Status.ERROR, 0, message, CheckDetails(poisoned_by=culprit).encode()
            )
        return None

    def _unsupported(self) -> str | None:
        target = self.target
        absent = f"the {target.backend.name} backend has no {self.mode} mode"
        if isinstance(mode := target.backend.modes.get(self.mode, absent), str):
            return mode
        if mode and (target.layer or target.options.huge):
            return "layers and huge cases run only in eager NumPy and PyTorch"
        if target.options.order == 2 and self.mode not in target.backend.second_order_modes:
            return f"{target.backend.name} has no second derivatives in {self.mode} mode"
        if target.options.order == 2 and self.dtype.kind == "c":
            return "second derivatives are judged in real types only"
        if not (target.operator.has_form(self.dtype) or self.promised):
            return f"{target.operator.name} has no {self.dtype} form"
        return None

    def _refusal(self) -> str | None:
        target = self.target
        if self.dtype not in target.claimed:
            return f"the kernel is declared for {', '.join(map(str, target.claimed))} only"
        if target.kernel is None:
            return f"{target.backend.name} has no {target.operator.name}"
        return target.backend.lacks(self.dtype, self.device)


def any_device_is_poisoned() -> bool:
    return bool(_poisoned)


def run_cells(
    cells: Iterable[Cell],
    scripts: Path | None = None,
    exhaustive: bool = False,
    done: Mapping[str, Sequence[str]] = {},
) -> Iterator[Result]:
    """Run cells in turn. A user's kernel is spared cases that would repeat a known finding.

    `done` gives the kinds of finding in the cells that another process has run.
    """
    earlier_findings: dict[tuple[str, ...], dict[str, str]] = {}
    cells, cache = list(cells), ExpectedCache()
    turns = Counter((cell.target.operator, cell.dtype) for cell in cells)
    for cell in _traced_ahead(cells, done):
        target = cell.target
        known = earlier_findings.setdefault(
            (target.name, target.backend.name, cell.device, cell.mode), {}
        )
        brief = target.is_user_kernel and not (exhaustive or target.options.exhaustive)
        shared = turns[target.operator, cell.dtype] > 1 and not target.options.seconds
        if (kinds := done.get(cell.id)) is None:
            cell.announce()
            result = cell.run(scripts, known if brief else None, cache if shared else None)
            kinds = kinds_of(result)
            yield result
        for kind in kinds:
            known.setdefault(kind, cell.dtype.name)


def _traced_ahead(cells: Sequence[Cell], done: Collection[str]) -> Iterator[Cell]:
    """The cells in turn. Starting a compiler costs more than most cells' kernels, so all that
    can share one run of it are traced before the first of them is given."""
    sharing = [
        cell
        for cell in cells
        if cell.is_traced_ahead and cell.id not in done and not cell.obstacle()
    ]
    traced: dict[str, Cell] = {}
    for cell in cells:
        if len(sharing) > 1 and cell is sharing[0]:
            for each in sharing:
                each.announce()
                traced[each.id] = each.trace_ahead()
        yield traced.pop(cell.id, cell)
