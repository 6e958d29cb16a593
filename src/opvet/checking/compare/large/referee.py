"""Putting the piece around one element of a large tensor to the ordinary error models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from opvet.checking.cases.boxes import Box, common, relative, shape_of, view
from opvet.checking.compare.assessment import Assessment, Assessor
from opvet.checking.compare.expected import ComparisonRules, Expected
from opvet.checking.compare.findings import Finding
from opvet.checking.compare.large.pieces import Cut, Spans, Whole
from opvet.checking.compare.large.screen import Index
from opvet.checking.compare.large.slicing import Slicing, crossing, slices
from opvet.checking.compare.large.stitched import Stitched
from opvet.dtypes import Array, DType
from opvet.oracle.sampled import Part

PIECE_WORK, _SAMPLE_WORK, _MOST_WORK = 1 << 18, 1 << 20, 1 << 23
"""What a piece is cut down to; what is spent with no suspect; and what is run in one go."""
_MOST_ELEMENTS, _MOST_IF_OWN = 1 << 20, 1 << 12
"""A framework's own kernel is judged only over the whole piece, which must not dwarf a tile."""
_SAMPLED_SLICES = 2
_BEYOND_DOUBT = 16
_BYTES = 40
"""For each element of a run with imitated rounding: its twin, its noise and their temporaries."""


@dataclass
class Verdict:
    """What the error models say of one box of a tensor."""

    box: Box
    assessor: Assessor
    assessment: Assessment


@dataclass
class Referee:
    """Judges pieces of one tensor."""

    rules: ComparisonRules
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
            usable = (cut for cut in cuts if cut not in slicing.refuted)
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
            expected = Expected(self.rules, problem)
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
            if size <= (_MOST_IF_OWN if self.own else _MOST_ELEMENTS):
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
        what = f"estimating the rounding errors of {self.subject} near {list(index)}"
        slicing.require_room(lengths | steps, _BYTES, part.backward, what)
        every = [{**spans, **each} for each in slices(steps)]
        total = view(want, relative(box, within)).astype(
            np.result_type(want, self.rules.arithmetic(False).real)
        )
        for chosen in (every[:: max(len(every) // _SAMPLED_SLICES, 1)][:_SAMPLED_SLICES], every):
            stitched = Stitched(
                self.rules, self.whole, part, box, chosen, len(every), total, self.tick
            )
            verdict = self._assessed(expected := stitched.expected(), stitched.part, box, False)
            # A few slices may lack the one decision that flipped, or the terms that cancel.
            clear = all(each.clarity >= _BEYOND_DOUBT for each in verdict.assessment.findings)
            jumps = (
                verdict.assessment.findings and expected.imitations().traits(stitched.part).jumps
            )
            if len(chosen) == len(every) or (clear and not jumps):
                break
        return verdict

    def _assessed(self, expected: Expected, part: Part, box: Box, sample: bool) -> Verdict:
        subject = self.subject
        if shape_of(box) != self.whole.shapes[self.part]:
            subject += f"[{', '.join(f'{each.start}:{each.stop}' for each in box)}]"
        assessor = Assessor(expected, part, self.got(box), self.dtype, subject, self.own)
        assessment = assessor.assess(measure=True)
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
