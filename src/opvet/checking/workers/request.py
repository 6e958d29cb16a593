"""`opvet check`'s request and its results. Nothing here loads a numeric library."""

import bisect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opvet.baseline import Baseline
from opvet.checking.declare.claims import Claims
from opvet.checking.generated.pairing import Submission
from opvet.convolution import Convolution
from opvet.results import Report, Result

_DEFAULTS = {
    # The order of a sum depends on the number of threads, so that must not follow -j.
    "OMP_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    # Otherwise the first process on a card takes most of its memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


# One thread would hide the races in a user's CPU kernel. Idle threads sleep, to spare the others.
_FOR_USERS_KERNELS = {
    "OMP_NUM_THREADS": "2",
    "NUMBA_NUM_THREADS": "2",
    "OMP_WAIT_POLICY": "PASSIVE",
    # Without huge pages, faulting in PyTorch's large tensors takes as long as computing them.
    "THP_MEM_ALLOC_ENABLE": "1",
}


def share_the_machine(words: Sequence[str]) -> None:
    """Limit the frameworks' threads and memory, in each variable that the user has not set."""
    users = any(word.endswith(".py") for word in words)
    defaults = _DEFAULTS | (_FOR_USERS_KERNELS if users else {})
    os.environ.update({name: os.environ.get(name) or value for name, value in defaults.items()})


@dataclass(frozen=True)
class Problems:
    """Real layers to check conv2d on, and the arguments that named them."""

    sources: Sequence[str]
    layers: Sequence[Convolution]


@dataclass(frozen=True)
class Request:
    words: Sequence[str]
    backends: Sequence[str]
    devices: Sequence[str]
    dtypes: Sequence[str]
    modes: Sequence[str]
    overrides: Mapping[str, Any]
    problems: Problems | None
    scripts: Path | None
    exhaustive: bool
    defaults: Sequence[str] = ()
    """The selectors that no flag gave. A cell id overrules these."""
    claims: Claims | None = None
    promised: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By operator, dtypes to try though it has no form in them."""
    baseline: Baseline | None = None
    shrinks_known: bool = True
    """Whether the failures that the baseline accepts are shrunk too, which costs compilations."""
    submission: Submission | None = None
    """Problems and their solutions, in place of the words."""

    def known_kinds(self, cell: str) -> frozenset[str]:
        return self.baseline.listed(cell) if self.baseline else frozenset()

    @property
    def files(self) -> list[str]:
        """The user's own, which every worker must have."""
        entries = self.submission.entries if self.submission else ()
        paths = (str(path) for entry in entries for path in (entry.problem, entry.solution))
        return [*dict.fromkeys(paths), *(word for word in self.words if word.endswith(".py"))]


class Batch(NamedTuple):
    """Cells that one process runs in turn, as later ones use what earlier ones worked out."""

    ids: list[str]
    huge: bool


class CellListing(NamedTuple):
    batches: list[Batch]
    devices: set[str]
    """The cells' devices, as the user named them."""
    notes: list[str]

    @property
    def ids(self) -> list[str]:
        return [name for batch in self.batches for name in batch.ids]


class Collector:
    """Takes results as they come, and keeps and shows them in the order of the listing."""

    def __init__(
        self,
        excuse: Callable[[Result], Result],
        show: Callable[[Result], None],
        save: Callable[[Report], None],
    ) -> None:
        self.report = Report(command="check")
        self._excuse, self._show, self._save = excuse, show, save
        self._ids: list[str] = []
        self._positions: dict[str, int] = {}
        self._shown = 0

    @property
    def awaited(self) -> str | None:
        """The first cell that has no result."""
        return self._ids[self._shown] if self._shown < len(self._ids) else None

    def expect(self, listing: CellListing) -> None:
        self._ids = listing.ids
        self._positions = {name: position for position, name in enumerate(self._ids)}
        self.report.notes += listing.notes

    def add(self, result: Result) -> None:
        results = self.report.results
        bisect.insort(results, self._excuse(result), key=lambda each: self._positions[each.id])
        while self._shown < len(results) and results[self._shown].id == self.awaited:
            self._shown += 1
            self._show(results[self._shown - 1])

    def checkpoint(self) -> None:
        if self.report.results:
            self._save(self.report)

    def interrupt(self) -> None:
        self.report.interrupted = True
        for result in self.report.results[self._shown :]:
            self._show(result)
