"""The sampled model where no small piece gives the answer, as for a mean loss."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opvet.checking.cases.boxes import Box, relative, view
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.large.pieces import Spans, Whole, with_inputs
from opvet.checking.compare.large.probing import PlainRunner
from opvet.dtypes import Array, DType
from opvet.oracle import NoRadius, Program, Reference
from opvet.oracle.core.noise import Noise
from opvet.oracle.sampled import Part, Run
from opvet.oracle.sampled.run import Upstream

_RESULT = Part(False, 0)
_MOST_ROUGH_RUNS = 8


class Stitched(Reference):
    """One box of one tensor, as a reference of its own that runs the real one slice by slice.

    Given the `total` of all slices, it runs only those in `slices`, as a sample of `count`.
    """

    runs_without_rules = True

    def __init__(
        self,
        run: PlainRunner,
        whole: Whole,
        part: Part,
        box: Box,
        slices: Sequence[Spans],
        count: int,
        total: Array,
        tick: Callable[[], None],
    ) -> None:
        self._imitator, self._whole, self._part, self._box = run, whole, part, box
        self._slices, self._count, self._total, self._tick = slices, count, total, tick
        self._precise: Array | None = None
        self.part = part if part.backward else _RESULT
        """As the stand-in problem has it."""

    def expected(self) -> Expected:
        """The answer to a stand-in problem, whose inputs have only the real ones' extremes."""
        problem, part = self._whole.problem, self._part
        ends = (np.array([v.min(), v.max()]) if v.size else v for v in problem.inputs)
        problem = with_inputs(problem, ends, [part.position] * part.backward, [np.zeros(())])
        rules = replace(self._imitator.rules, prepare=lambda *_: self, from_catalogue=False)
        rough = self._imitator.quick or len(self._slices) < self._count
        return Expected(replace(rules, most_runs=_MOST_ROUGH_RUNS) if rough else rules, problem)

    @staticmethod
    def add_rule(call: object, rule: object) -> None:
        raise NotImplementedError

    def program(self, inputs: Sequence[Array], most_products: float) -> Program:
        raise NoRadius("the problem is too large")

    def imitate(self, inputs: Sequence[Array], upstream: Upstream | None, noise: Noise) -> Run:
        if self._precise is None:
            self._precise, self._run = self._added(Noise(noise.arithmetic))
        values, run = self._precise, self._run
        if noise.disturbs or noise.rounds_constants:
            values, run = self._added(noise)
        if (sampled := len(self._slices) / self._count) < 1:
            # The slices' errors are independent, unless they are not random at all.
            values = self._total + (values - self._precise) / sampled ** (0.5 if noise.gain else 1)
        if self._count > 1 and values.dtype.kind in "fc":
            values = noise.scaled(values, noise.sum_error(self._terms, noise.arithmetic.working))
            values = noise.rounded(values, noise.arithmetic.held)
            run.forward.sums = True
        declared: list[DType | None] = [None]
        tensors = {_RESULT: np.zeros(()), self.part: values}
        return replace(run, tensors=tensors, declared=declared, differentiable=[self.part.backward])

    @property
    def _terms(self) -> float:
        """About how many each element adds up."""
        shapes, cuts = self._whole.shapes, self._slices[0]
        largest = max(math.prod(shapes[part]) for cut in cuts for part in cut.axes)
        summed = math.prod(cut.length for cut in cuts if self._part in cut.summed)
        return max(summed, largest / math.prod(shapes[self._part]))

    def _added(self, noise: Noise) -> tuple[Array, Run]:
        total, runs, whole, part = np.zeros(()), [], self._whole, self._part
        for spans in self._slices:
            self._tick()
            problem, noise.backward = whole.piece(spans, [part]), False
            runs.append(run := self._imitator(problem, self._imitator.wide, noise=noise))
            values = view(run.tensors[part], relative(self._box, whole.box(part, spans)))
            values, run.tensors = whole.weighted(part, values, spans), {}
            values = values.astype(np.result_type(values, self._total))
            total = values if len(runs) == 1 else total + values
        for traits in ([run.forward for run in runs], [run.backward for run in runs]):
            decisions = tuple(each.decisions for each in traits)
            traits[0].decisions = None if None in decisions else hash(decisions)
        return np.asarray(total), runs[0]
