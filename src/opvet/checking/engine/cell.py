"""One verdict: an operator on one backend, device, dtype and mode."""

import functools
import gc
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from opvet.checking.cases import layers
from opvet.checking.cases.probe import probe
from opvet.checking.compare.expected import ExpectedCache
from opvet.checking.declare.target import Target
from opvet.checking.engine.result import Record, refused, verdict
from opvet.checking.engine.search import CellSearch
from opvet.checking.workers.request import kinds_of
from opvet.dtypes import DType
from opvet.results import Result, Status

_thread_pools = functools.cache(ThreadpoolController)

# Freeing one large block makes glibc keep such blocks from then on. Otherwise each temporary
# of a long case is mapped and faulted in anew, which costs a tenth of a check's time.
np.empty(30 << 20, np.uint8)

_poisoned: dict[tuple[str, str], str] = {}
"""By backend and device, the cell that broke it. Only a new process mends that."""


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """A tape is many small objects that die together, and collecting them early finds none."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], 20_000) if usual[0] else 0, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@dataclass(frozen=True)
class Cell:
    target: Target
    device: str
    dtype: DType
    mode: str
    device_as_named: str
    promised: bool = field(default=False, kw_only=True)
    """Whether the dtype is claimed. The kernel is then tried even if there is no form to judge."""
    unshown: frozenset[str] = field(default=frozenset(), kw_only=True)
    """Kinds of finding that are not worth a compilation to shrink."""

    @property
    def id(self) -> str:
        parts = self.target.name, self.target.backend.name, self.device, self.dtype.name, self.mode
        return "/".join(parts)

    def run(
        self,
        scripts: Path | None = None,
        earlier_findings: Mapping[str, str] | None = None,
        cache: ExpectedCache | None = None,
    ) -> Result:
        """Check the cell. With `scripts`, write a standalone script there for each finding.

        `told` maps the kinds of finding that this kernel has shown to the dtype that showed each.
        Given that, a cell that has failed stops once it is unlikely to say anything new.
        """
        start = time.perf_counter()
        result = self.obstacle() or self._examine(scripts, earlier_findings, cache)
        result.seconds = time.perf_counter() - start
        return result

    def _examine(
        self,
        scripts: Path | None,
        earlier_findings: Mapping[str, str] | None,
        cache: ExpectedCache | None,
    ) -> Result:
        target = self.target
        record = Record(self.id, target, self.device, self.dtype, self.mode)
        with (
            warnings.catch_warnings(action="ignore"),
            _fewer_collections(),
            # NumPy's idle threads spin, and starve the framework's.
            _thread_pools().limit(limits=1, user_api="blas"),
            target.backend.checking(self.device, target.options.seed),
        ):
            tried = None
            if not target.operator.has_form(self.dtype):
                tried = probe(record)
            elif target.layer:
                layers.examine(record, target.layer)
            else:
                CellSearch(record, earlier_findings, cache, self.unshown).run()
            if not target.backend.healthy(self.device):
                _poisoned[target.backend.name, self.device] = self.id
            return tried or verdict(record, scripts)

    def obstacle(self) -> Result | None:
        """The result of a cell that cannot be run, if this is one."""
        if reason := self._unsupported():
            return Result(self.id, Status.UNSUPPORTED, message=reason)
        if reason := self._refusal():
            return Result(self.id, Status.UNSUPPORTED, message=reason, details=refused(reason))
        if self.target.layer and (reason := layers.objection(self.target.layer)):
            return Result(self.id, Status.UNSUPPORTED, message=reason)
        key = self.target.backend.name, self.device
        if key not in _poisoned and not self.target.backend.healthy(self.device):
            _poisoned[key] = "earlier work in this process"
        if culprit := _poisoned.get(key):
            message = f"not run: {self.device} stopped working during {culprit}"
            return Result(self.id, Status.ERROR, message=message, details={"poisoned_by": culprit})
        return None

    def _unsupported(self) -> str | None:
        target = self.target
        absent = f"the {target.backend.name} backend has no {self.mode} mode"
        if isinstance(mode := target.backend.modes.get(self.mode, absent), str):
            return mode
        if mode and (target.layer or target.options.huge):
            return "layers and huge cases run only in eager NumPy and PyTorch"
        if not (target.operator.has_form(self.dtype) or self.promised):
            return f"{target.operator.name} has no {self.dtype} form"
        return None

    def _refusal(self) -> str | None:
        target = self.target
        if self.dtype not in target.claimed:
            return f"the kernel is declared for {', '.join(map(str, target.claimed))} only"
        if target.kernel is None:
            return f"{target.backend.name} has no {target.operator.name}"
        return None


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
    for cell in cells:
        target = cell.target
        known = earlier_findings.setdefault(
            (target.name, target.backend.name, cell.device, cell.mode), {}
        )
        brief = target.label and not (exhaustive or target.options.exhaustive)
        shared = turns[target.operator, cell.dtype] > 1 and not target.options.seconds
        if (kinds := done.get(cell.id)) is None:
            result = cell.run(scripts, known if brief else None, cache if shared else None)
            kinds = kinds_of(result)
            yield result
        for kind in kinds:
            known.setdefault(kind, cell.dtype.name)
