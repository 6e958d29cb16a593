"""The right answer to a large problem, worked out and compared slice by slice."""

import math
import statistics
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from opvet import backends
from opvet.checking.cases.boxes import Box, shape_of, view
from opvet.checking.cases.case import Case, Problem, Role
from opvet.checking.cases.room import NoCase
from opvet.checking.compare.assessment import Assessment
from opvet.checking.compare.expected import upstream_for
from opvet.checking.compare.findings import Finding, describe_error
from opvet.checking.compare.judge import Judge
from opvet.checking.compare.large.pieces import Spans, Whole, whole_of
from opvet.checking.compare.large.probing import PRECISE_BYTES, Miniature
from opvet.checking.compare.large.referee import Referee, Verdict
from opvet.checking.compare.large.screen import Index, Limits, Screen
from opvet.checking.compare.large.slicing import Slicing, slices
from opvet.checking.execute.buffers import ResultSpec
from opvet.checking.execute.outcome import HostTensor
from opvet.checking.workers import heartbeat
from opvet.dtypes import FLOAT64, Array, DType
from opvet.oracle.sampled import Part, leeway_for

_QUIET_SECONDS = 10
_RUN_FACTOR = 2
"""As for the sampled model's rows and tiles."""
_CLEARED_FACTOR = 4
"""On the worst error of a slice that proved harmless, for the worst of all slices."""


class Sliced:
    """Stands in for `Expected`, and holds no tensor of the answer but the sums.

    Making it finds the cuts and the results' shapes, or raises NoCase if no slice would fit.
    """

    def __init__(self, miniature: Miniature, repeats: int = 1) -> None:
        self.rules, self.problem, self._run = miniature.run.rules, miniature.whole, miniature.run
        self.like = like = miniature.expected
        problem = self.problem
        self.outputs, self.dtypes, self._takers = (
            like.outputs,
            like.dtypes,
            like.tight.differentiable,
        )
        self._run.quick = self._run.quick and self._runs_alike(like.problem)
        parts = [Part(False, position) for position in range(len(like.outputs))]
        parts += (Part(True, position) for position in problem.differentiable if any(self._takers))
        self._slicing = slicing = Slicing(miniature, parts)
        what = (
            "one slice of the reference" if slicing.steps else "the reference, which has no slices,"
        )
        size = self._run.wide.itemsize if self._run.quick else PRECISE_BYTES
        slicing.require_room(slicing.steps, size, parts[-1].backward, what)
        shapes = [output.value.shape for output in like.outputs]
        self._own_shapes = shapes if miniature.is_whole else list(slicing.result_shapes())
        self._shapes, self._repeated = whole_of(problem, self._own_shapes).shapes, repeats > 1
        for part in slicing.repeat(repeats).axes if self._repeated else ():
            self._shapes[part] = (self._shapes[part][0] * repeats, *self._shapes[part][1:])
        self.shapes = [self._shapes[Part(False, position)] for position in range(len(shapes))]
        self.failed: list[Verdict] = []
        """The pieces in which the latest run was wrong."""

    def _runs_alike(self, small: Problem) -> bool:
        """A wide type changes the meaning of a reference that looks at its bits or its epsilon."""
        if not (run := self._run.attempt(small, FLOAT64)) or len(run.tensors) != len(self.outputs):
            return False
        return all(
            plain.shape == each.value.shape
            and np.allclose(plain, each.value, 1e-7, 1e-9 * _size(plain), equal_nan=True)
            for plain, each in zip(run.tensors.values(), self.outputs, strict=True)
        )

    @cached_property
    def upstream(self) -> list[Array | None]:
        if not (self.problem.differentiable and any(self._takers)):
            return [None] * len(self.shapes)
        return upstream_for(self.problem, self._own_shapes, self.dtypes, self._takers)

    @property
    def results(self) -> list[ResultSpec]:
        return list(map(ResultSpec, self.shapes, self.dtypes, self.upstream))

    def findings(self, judge: Judge, got: Mapping[Part, HostTensor | None]) -> list[Finding]:
        """Compare every element of tensors that have the right shapes and types. None is zeros."""
        whole = Whole(replace(self.problem, given_upstream=self.upstream), self._shapes)
        progress, tensors, latest = _Progress(), {}, None
        for part, seen in got.items():
            subject = judge.subject(Case(self.problem), part, len(self.shapes))
            dtype = (seen and seen.dtype) or self.problem.dtypes[part.position]
            read = (seen and seen.read) or (lambda box: np.zeros(shape_of(box), np.float32))
            referee = Referee(
                self._run,
                whole,
                self._slicing,
                part,
                read,
                dtype,
                subject,
                judge.own,
                progress.tick,
            )
            tensors[part] = _Tensor(referee, self._limits(part, dtype))
        for spans in progress.over(slices(self._slicing.steps)):
            parts = [part for part, tensor in tensors.items() if not tensor.failure]
            if (lengths := [len(span) for span in spans.values()]) != latest or not self._repeated:
                values = {}
                values, latest = self._plainly(whole.piece(spans, parts)), lengths
            for part in parts:
                tensors[part].add(spans, whole.weighted(part, values[part], spans))
            # A gradient is judged only where the results were right.
            if any(tensor.failure for part, tensor in tensors.items() if not part.backward):
                break
        else:
            for part, tensor in tensors.items():
                tensor.finish()
                if tensor.failure and not part.backward:
                    break
        failed = [tensor.failure for tensor in tensors.values() if tensor.failure]
        self.failed = [each for each in failed if not each.assessor.part.backward] or failed
        for tensor in () if failed else tensors.values():
            tensor.count(judge, self.problem)
        return [finding for each in self.failed for finding in each.assessment.findings]

    def _plainly(self, piece: Problem) -> dict[Part, Array]:
        device = self.like.reference.device
        there = device != "cpu" and not backends.load("torch").lacks(FLOAT64, device)
        # Its float32 may be TF32. What it gets wrong in float64, the referee will overrule.
        if there and (run := self._run.attempt(piece, FLOAT64, device)):
            return run.tensors
        try:
            return self._run(piece, self._run.wide).tensors
        except Exception as error:
            cause = describe_error(error)
            raise NoCase(f"a large case was not judged: the reference raises {cause}") from error

    def _limits(self, part: Part, dtype: DType) -> Limits:
        rules = self.rules
        if not dtype.inexact:
            return Limits(0, 0, 0)
        coarse = rules.has_loose_budget and dtype.precision > rules.dtype.precision
        leeway = leeway_for(rules.dtype if coarse else dtype.real, part.backward, excusing=False)
        least = max(dtype.smallest, rules.arithmetic(loose=False).tiny)
        # Hard values put rows of any two sizes side by side.
        working = leeway_for(rules.arithmetic(loose=False).working, False, False).floor
        residue = 0 if self.problem.role is Role.HARD else working
        return Limits(_RUN_FACTOR * leeway.floor, leeway.lean, 2 * least, working, residue)


@dataclass
class _Tensor:
    """One result or gradient on its way through the slices."""

    referee: Referee
    limits: Limits
    failure: Verdict | None = None
    _total: Array | None = None
    _resolutions: list[float] = field(default_factory=list)
    _undecided: int = 0
    _sampled: bool = False
    _nonzero: bool = False
    _in_norm: bool = False

    def add(self, spans: Spans, values: Array) -> None:
        part, whole = self.referee.part, self.referee.whole
        box = whole.box(part, spans)
        if values.shape != shape_of(box):
            raise NoCase(
                f"too large to judge: the shape of {self.referee.subject} depends on values"
            )
        if all(part in cut.apart or len(span) == cut.length for cut, span in spans.items()):
            self._compare(values, box)
            return
        if self._total is None:
            # A few slices lose nothing in their own type.
            few = values.size > 1 << 20 or values.dtype.kind not in "fc"
            dtype = values.dtype if few else np.result_type(values, float)
            self._total = np.zeros(whole.shapes[part], dtype)
        view(self._total, box)[...] += values

    def finish(self) -> None:
        if (total := self._total) is not None:
            self._total = None
            self._compare(total, self.referee.whole.box(self.referee.part, {}))

    def _compare(self, want: Array, box: Box) -> None:
        screen = Screen(self.referee.got, want, box, self.limits)
        self._undecided += screen.undecided
        self._nonzero = self._nonzero or not screen.is_zero
        while want.size and (look := self._next_look(screen, box)):
            index, sample = look
            self._sampled = True
            self.referee.tick()
            if not (verdict := self.referee.judge(index, want, box, sample)):
                self.limits.dwarfed = max(self.limits.dwarfed, self.limits.faint)
                return
            if (assessment := verdict.assessment).findings:
                self.failure = verdict
                return
            screen.clear(verdict.box, assessment.resolution)
            self._in_norm |= assessment.in_norm
            # The screen has decided a sample's elements, whatever the error models make of them.
            if not sample:
                self._undecided += verdict.assessor.got.size - assessment.judged
            if assessment.resolution is not None and not (sample and assessment.blind):
                self._resolutions.append(assessment.resolution)

    def _next_look(self, screen: Screen, box: Box) -> tuple[Index, bool] | None:
        """An element for the error models, and whether it is a sample that they may decline."""
        if (index := screen.suspect()) is not None:
            return index, False
        if dwarfed := screen.dwarfed():
            index, error = dwarfed
            # Either the tensor now fails, or such errors are the reference's own.
            self.limits.dwarfed = _CLEARED_FACTOR * error
            return index, error <= self.limits.faint
        if self._sampled or not self._nonzero:
            return None
        return tuple((each.start + each.stop) // 2 for each in box), True

    def count(self, judge: Judge, problem: Problem) -> None:
        referee = self.referee
        tally = judge.backward if referee.part.backward else judge.forward
        size = math.prod(referee.whole.shapes[referee.part])
        undecided = min(self._undecided, size)
        resolution = max(self.limits.lean, statistics.median_high(self._resolutions or [0]))
        if resolution >= 1 and 2 * undecided < size:
            resolution = self.limits.lean
        assessment = Assessment(resolution=resolution if self._nonzero else None)
        tally.sharpness[referee.subject].add(problem, assessment)
        tally.judged, tally.undecided = tally.judged + size - undecided, tally.undecided + undecided
        tally.in_norm |= self._in_norm


def _size(values: Array) -> float:
    return float(np.abs(values * 1).max(where=np.isfinite(values), initial=0))


class _Progress:
    """Restarts the worker's time limit, and now and then says how far the work is."""

    def __init__(self) -> None:
        self._started = self._shown = time.monotonic()
        self._step = ""

    def over(self, slices: list[Spans]) -> Iterator[Spans]:
        for number, spans in enumerate(slices, 1):
            self._step = f"slice {number:,} of {len(slices):,}"
            self.tick()
            yield spans

    def tick(self) -> None:
        heartbeat.note(f"while a large case was judged, in {self._step}")
        if time.monotonic() - self._shown >= _QUIET_SECONDS:
            self._shown = time.monotonic()
            progress = f"{self._step}, after {self._shown - self._started:.0f} s"
            print(f"opvet: judging a large case, {progress}", file=sys.stderr, flush=True)
