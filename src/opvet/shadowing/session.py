"""The distinct calls of one run: which of them to judge, and what came of it."""

import math
import os
import random
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from msgspec import structs
from torch import Tensor

from opvet.checking.calls import stored
from opvet.checking.calls.examine import Standard, Verdict, computing_dtype
from opvet.checking.calls.ledger import Entry, Where
from opvet.checking.calls.pieces import SMALL
from opvet.checking.calls.runner import note
from opvet.checking.compare.findings import describe_error
from opvet.dtypes import Array, as_dtype
from opvet.errors import UsageError, require_known
from opvet.oracle import PROPERTIES
from opvet.oracle.frontends.aten.arguments import leaves
from opvet.recording import Call
from opvet.shadowing import tensors
from opvet.shadowing.log import Log
from opvet.shadowing.places import Places
from opvet.shadowing.settings import Settings

_MOST_DISTINCT = 512
"""Of one operator. Where shapes never repeat, this keeps time and memory bounded."""
_SPARSER, _SPARSER_IF_LARGE = 4, 64
"""Each sampled repeat of a call comes about so many times later than the last."""
_MOST_RETRIES = 5


@dataclass(slots=True)
class Distinct:
    entry: Entry
    due: float = 1
    """The count at which it is judged next."""
    retries: int = 0
    watched: bool = False
    """Whether its tensors can be searched for NaN."""
    simple: bool = False
    """Whether it runs the same under a dispatch mode with no help."""
    mixed: bool = False
    """Whether it stands for all the calls beyond `_MOST_DISTINCT`."""


class Session:
    def __init__(self, settings: Settings, log: Log) -> None:
        for name in settings.arithmetic:
            require_known("arithmetic", name, PROPERTIES)
        self.settings, self.log, self.places = settings, log, Places()
        self.distinct: dict[Hashable, Distinct] = {}
        self.calls = 0
        self.active = True
        """False after the block, and in a forked child."""
        self.judge: int | None = None
        """The thread that is judging a call."""
        self.lock = threading.RLock()
        self._kinds: Counter[str] = Counter()
        self._measured: set[str] = set()
        self._failed: set[str] = set()
        self._scripts, self._tag = settings.scripts, os.urandom(4).hex()
        self._next_progress = 0.0
        log.progress.torch = str(torch.__version__)

    def find(self, key: Hashable, name: str, overload: str, named: Mapping[str, Any]) -> Distinct:
        """The record of a call whose key has not been seen, which is made if there is room."""
        with self.lock:
            given = leaves(dict(named), Tensor)
            mixed = self._kinds[name] >= _MOST_DISTINCT
            if mixed:
                key = name, overload, self.places.pass_(), *((t.dtype, t.device) for t in given[:2])
            if key not in self.distinct:
                self._kinds[name] += 1
                self.distinct[key] = Distinct(self._entry(name, overload, named), mixed=mixed)
                if mixed and name not in self.log.progress.crowded:
                    self.log.progress.crowded.append(name)
            return self.distinct[key]

    def _entry(self, name: str, overload: str, named: Mapping[str, Any]) -> Entry:
        where, given = self.places.where(self.calls), leaves(dict(named), Tensor)
        places = [*(each.device for each in given), *leaves(dict(named), torch.device)]
        device = next((each for each in places if each.type != "cpu"), torch.device("cpu"))
        call = Call(
            operator=name if "::" in name else f"aten::{name}",
            overload=overload,
            pass_=where.pass_,
            device=str(device),
            dtype=_dtype_name(given),
            arguments=stored.arguments(named, map(tensors.described, given)),
            count=0,
            step=where.step,
            module=where.module,
            source=where.source,
        )
        self.log.entries.append(
            entry := Entry(len(self.log.entries), call, name.removeprefix("aten::"))
        )
        self.log.changed(entry)
        return entry

    def completed(self, entry: Entry, given: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        """A call that makes or casts a tensor shows its type and device only in its result."""
        call = entry.call
        call.results, call.dtype = (
            list(map(tensors.described, results)),
            _dtype_name([*given, *results]),
        )
        call.device = next((str(t.device) for t in (*given, *results) if not t.is_cpu), call.device)

    def standard(self, entry: Entry) -> Standard:
        measures = entry.cell() not in self._measured
        return Standard(self.settings.arithmetic, self.settings.strict, measures=measures)

    @contextmanager
    def judging(self, entry: Entry) -> Iterator[None]:
        """Whatever goes wrong in here, the program goes on."""
        with self.lock, tensors.apart():
            start, self.judge = time.perf_counter(), threading.get_ident()
            try:
                yield
            except Exception as error:
                entry.doubt = f"judging it raised {describe_error(error)}"
                entry.remarks += [entry.doubt] * bool(entry.wrong)
            finally:
                entry.seconds, self.judge = entry.seconds + time.perf_counter() - start, None

    def conclude(
        self,
        distinct: Distinct,
        verdict: Verdict,
        named: Mapping[str, Any],
        inputs: Sequence[Array],
        explain: Callable[[Entry, Path], None] | None = None,
    ) -> None:
        """Take in a verdict on a call with these arguments, whose tensors held these values."""
        entry, given = distinct.entry, leaves(dict(named), Tensor)
        self._schedule(distinct, verdict, sum(each.size for each in inputs))
        if distinct.mixed and verdict.findings and not entry.wrong:
            # Its shapes are not those of the record that it was counted in.
            distinct.entry = self._entry(entry.name, entry.call.overload, named)
            distinct.entry.call = structs.replace(
                entry.call, arguments=distinct.entry.call.arguments, count=1
            )
            entry.call.count, entry = entry.call.count - 1, distinct.entry
        first, first_wrong = not entry.judged, bool(verdict.findings) and not entry.wrong
        where: Where = self.places.where(self.calls)
        note(entry, verdict, where)
        if inputs and (first or first_wrong):
            entry.call.arguments = stored.arguments(named, map(tensors.described, given, inputs))
            if (save := self.settings.save) and (first_wrong or self.settings.save_values):
                entry.call.values = f"{self._tag}-{entry.number}.npz"
                stored.write_values(Path(save, entry.call.values), entry.call, inputs)
        if verdict.resolution is not None:
            self._measured.add(entry.cell())
        if first_wrong and entry.cell() not in self._failed:
            self._failed.add(entry.cell())
            # Making the call again may end the process.
            self.log.changed(entry)
            if cause := verdict.cause():
                entry.remarks.append(cause.hint(self.settings.arithmetic, flags=True))
            if explain:
                self._scripts = self._scripts or tempfile.mkdtemp(prefix="opvet-scripts-")
                explain(entry, Path(self._scripts))

    def _schedule(self, distinct: Distinct, verdict: Verdict, elements: int) -> None:
        """By counts alone, so that the same run has the same calls judged."""
        count, every = distinct.entry.call.count, self.settings.every
        if every or (not verdict.settled and distinct.retries < _MOST_RETRIES):
            distinct.due, distinct.retries = count + (every or count), distinct.retries + 1
        elif verdict.doubt and verdict.settled and not distinct.entry.judged:
            distinct.due = math.inf
        else:
            # The spread makes the samples fall in different layers.
            spread = random.Random(distinct.entry.number * 1009 + count).uniform(0.75, 1.5)
            distinct.due = count * spread * (_SPARSER if elements <= SMALL else _SPARSER_IF_LARGE)

    def tell(self, entry: Entry) -> None:
        with self.lock:
            self.log.changed(entry)
            if (now := time.monotonic()) >= self._next_progress:
                self._next_progress = now + 1
                self.tell_progress()

    def tell_progress(self) -> None:
        self.log.progress.steps = max(self.places.step - 1, 1)
        self.log.changed()


def _dtype_name(given: Sequence[Tensor]) -> str:
    try:
        return computing_dtype([(as_dtype(each.dtype), each.ndim) for each in given]).name
    except (UsageError, IndexError):
        return str(given[0].dtype).removeprefix("torch.") if given else "none"
