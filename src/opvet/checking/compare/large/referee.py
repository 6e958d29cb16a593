"""Putting the piece around one element of a large tensor to the ordinary error models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from opvet.checking.cases.boxes import Box, common, relative, shape_of, view
from opvet.checking.compare.assessment import Assessment, Assessor
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Finding, Kind
from opvet.checking.compare.large.pieces import Cut, Spans, Whole
from opvet.checking.compare.large.probing import PlainRunner
from opvet.checking.compare.large.screen import RUN, Index
from opvet.checking.compare.large.slicing import Slicing, crossing, slices
from opvet.checking.compare.large.stitched import Stitched
from opvet.dtypes import Array, DType
from opvet.oracle.sampled import Part

PIECE_WORK, _SAMPLE_WORK, _MOST_WORK = 1 << 18, 1 << 20, 1 << 23
"""What a piece is cut down to; what is spent with no suspect; and what is run in one go."""
_MOST_ELEMENTS = 1 << 20
_RESIDUE = 1e-4
_RUN_FACTOR = 3
"""On the limits of a whole tensor, for the worst of millions of runs."""
_SAMPLED_SLICES = 2
_BEYOND_DOUBT, _GROSS = 4, 0.05
"""So many times its limit, and so large a part of the values' size."""
_BYTES = 40
"""For each element of a run with imitated rounding: its twin, its noise and their temporaries."""


class _Closer(Assessor):
    """Also pools runs of neighbours. A lost tile's small values vanish in the norm of a long row,
    and a single element's limit is wide."""

    @np.errstate(all="ignore")
    def worst_run(self, in_norm: bool) -> list[Finding]:
        """A kernel that is accurate only `in_norm` may reach small values through large ones."""
        want, leeway = self.tight.value, self._leeway(excusing=False)
        among = self._comparable & np.isfinite(self.got)

        def by_run(values: Array) -> Array:
            squares = np.where(among, np.abs(values), 0).astype(float).ravel() ** 2
            return np.add.reduceat(squares, np.arange(0, want.size, RUN))

        noise = np.fmax(
            *(by_run(run.tensors[self.part]) for run in self.expected.imitations().smooth(2))
        )
        limits = np.fmax(noise * leeway.margin**2, by_run(want) * leeway.floor**2)
        errors, sizes = by_run(self.got - want), by_run(want)
        if in_norm:
            errors *= (errors > sizes / 4) & (errors > _RESIDUE**2 * sizes.mean())
        worst = np.argmax(ratios := np.nan_to_num(errors / limits))
        # Chance seldom makes a whole run half wrong, so such a one gets no more room than a tensor.
        factor = 1 if self.own or errors[worst] > sizes[worst] / 4 else _RUN_FACTOR
        if ratios[worst] <= (1 if self.own else _RUN_FACTOR**2):
            return []
        leeway = replace(leeway.times(factor), local=False)
        among = among & (np.arange(want.size) // RUN == worst).reshape(want.shape)
        if self.expected.is_special(self.part):
            among &= ~self._as_native()
        findings = self._findings(self._sampled(leeway, among))
        for finding in (each for each in findings if each.kind is Kind.VALUE):
            finding.clarity *= factor
            said, _, rest = finding.summary.replace(" throughout", "").partition("; ")
            finding.summary = f"{said}, over {RUN} neighbours; {rest}"
        return findings


@dataclass
class Verdict:
    """What the error models say of one box of a tensor."""

    box: Box
    assessor: Assessor
    assessment: Assessment


@dataclass
class Referee:
    """Judges pieces of one tensor."""

    run: PlainRunner
    whole: Whole
    slicing: Slicing
    part: Part
    got: Callable[[Box], Array]
    dtype: DType
    subject: str
    own: bool
    tick: Callable[[], None]

    def judge(self, index: Index, want: Array, within: Box, sample: bool = False) -> Verdict | None:
        """`want` has the plain values `within` a box. A mere `sample` is taken only if cheap."""
        slicing = self.slicing
        # To look for more cuts takes many runs, each as costly as the miniature's.
        if sample and not slicing.is_cheap_to_probe:
            return None
        for cuts in (slicing.finder, ()):
            usable = (cut for cut in cuts if slicing.may_use(cut))
            apart = crossing(cut for cut in (*slicing.steps, *usable) if self.part in cut.apart)
            spans = self._around(index, apart, within)
            lengths = {cut: len(span) for cut, span in spans.items()}
            if sample and slicing.work(lengths) > _SAMPLE_WORK:
                return None
            box = self.whole.box(self.part, spans)
            too_large = math.prod(shape_of(box)) > _MOST_ELEMENTS
            if too_large or slicing.work(lengths) > _MOST_WORK:
                return self._stitched(index, spans, want, within)
            problem = self.whole.piece(spans, [self.part])
            expected = Expected(self.run.rules, problem)
            if spans.keys() <= slicing.steps.keys() or self._is_like(expected, box, want, within):
                break
            # The slices' cuts were tried at full length, and the others were not.
            slicing.refuted += [cut for cut in spans if cut not in slicing.steps]
        return self._assessed(expected, self.part, box, sample)

    def _around(self, index: Index, cuts: list[Cut], within: Box) -> Spans:
        """Halve the longest span that holds the element, until the piece is small enough."""
        spans, work = {}, self.slicing.work
        for cut in cuts:
            axis, unit = cut.axes[self.part]
            spans[cut] = range(within[axis].start // unit, within[axis].stop // unit)
        while choices := [cut for cut, span in spans.items() if len(span) >= 2 * cut.least]:
            size = math.prod(shape_of(self.whole.box(self.part, spans)))
            lengths = {cut: len(span) for cut, span in spans.items()}
            if size <= _MOST_ELEMENTS:
                worth = (c for c in choices if work(lengths | {c: 1}) < 0.9 * work(lengths))
                if work(lengths) <= PIECE_WORK or not (choices := list(worth)):
                    break
            cut = max(choices, key=lambda cut: len(spans[cut]))
            span, (axis, unit) = spans[cut], cut.axes[self.part]
            first, second = span[: len(span) // 2], span[len(span) // 2 :]
            spans[cut] = first if index[axis] // unit in first else second
        return spans

    def _is_like(self, expected: Expected, box: Box, want: Array, within: Box) -> bool:
        """Whether the piece's right values are the slice's, more nearly than a kernel's need be."""
        precise, plain = (
            expected.tight.bounds(self.part, self.dtype).value,
            want[relative(box, within)],
        )
        if precise.shape != plain.shape or not self.dtype.inexact:
            return np.array_equal(precise, plain)
        known = np.isfinite(precise) | np.isfinite(plain)
        error, size = (
            np.linalg.norm(np.where(known, each, 0)) for each in (precise - plain, plain)
        )
        return bool(error <= max(self.dtype.unit, 1e-6) * size)

    def _stitched(self, index: Index, spans: Spans, want: Array, within: Box) -> Verdict:
        slicing, part = self.slicing, self.part
        box = _window(index, common(self.whole.box(part, spans), within))
        lengths = {cut: len(span) for cut, span in spans.items()}
        steps: dict[Cut, int] = {}
        for cut in slicing.steps:
            if part in cut.summed and all(map(cut.crosses, spans)):
                shared = slicing.work(lengths | steps | {cut: 0})
                each = max(slicing.work(lengths | steps | {cut: 1}) - shared, 1)
                steps[cut] = min(max(int(max(_SAMPLE_WORK, shared) / each), 1), cut.length)
        every = [{**spans, **each} for each in slices(steps)]
        few = every[:: max(len(every) // _SAMPLED_SLICES, 1)][:_SAMPLED_SLICES]
        total = view(want, relative(box, within))
        total = total.astype(np.result_type(total, float)) if self.dtype.inexact else total
        # From the cheapest estimate to the best, until one passes it or leaves no doubt.
        ways = [(self.run.quick, len(few)), (self.run.quick, len(every)), (False, len(every))]
        for quick, count in dict.fromkeys(ways):
            what = f"estimating the rounding errors of {self.subject} near {list(index)}"
            size = 2 * self.run.wide.itemsize if quick else _BYTES
            slicing.require_room(lengths | steps, size, part.backward, what)
            run, chosen = replace(self.run, quick=quick), every if count == len(every) else few
            stitched = Stitched(run, self.whole, part, box, chosen, len(every), total, self.tick)
            verdict = self._assessed(stitched.expected(), stitched.part, box)
            if self._is_settled(verdict, sampled=count < len(every)):
                break
        return verdict

    def _is_settled(self, verdict: Verdict, sampled: bool) -> bool:
        """Whether a rough estimate has passed the piece, or has found an error beyond doubt."""
        assessor, findings = verdict.assessor, verdict.assessment.findings
        if not findings:
            return not verdict.assessment.blind
        # A few slices may lack the one decision that flipped.
        if sampled and assessor.expected.imitations().traits(assessor.part).jumps:
            return False
        want = assessor.tight.value
        gross = not np.abs(assessor.got - want).max() <= _GROSS * np.abs(want).mean()
        return gross and all(each.clarity >= _BEYOND_DOUBT for each in findings)

    def _assessed(self, expected: Expected, part: Part, box: Box, sample: bool = False) -> Verdict:
        subject = self.subject
        if shape_of(box) != self.whole.shapes[self.part]:
            subject += f"[{', '.join(f'{each.start}:{each.stop}' for each in box)}]"
        assessor = _Closer(expected, part, self.got(box), self.dtype, subject, self.own)
        assessment = assessor.assess(measure=True)
        clear = any(each.clarity >= _BEYOND_DOUBT for each in assessment.findings)
        if self.dtype.differentiable and not (sample or clear):
            assessment.findings = assessor.worst_run(assessment.in_norm) or assessment.findings
        assessment.findings = [_placed(each, self.part, box) for each in assessment.findings]
        return Verdict(box, assessor, assessment)


def _window(index: Index, box: Box) -> Box:
    """Halve the box's outer axes around the element, until it has few enough elements."""
    window = list(box)
    while math.prod(shape := shape_of(tuple(window))) > _MOST_ELEMENTS:
        axis = next(axis for axis, size in enumerate(shape) if size > 1)
        start, stop = window[axis].start, window[axis].stop
        middle = (start + stop) // 2
        window[axis] = slice(start, middle) if index[axis] < middle else slice(middle, stop)
    return tuple(window)


def _placed(finding: Finding, part: Part, box: Box) -> Finding:
    """Count its places from the corner of the whole tensor."""
    return replace(finding.moved([each.start for each in box]), tensor=part.position)
