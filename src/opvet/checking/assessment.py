"""Judging one tensor: by its radius, and by the sampled model wherever that tells more."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from opvet.checking.cases import Role
from opvet.checking.expectation import Expectation
from opvet.checking.findings import Finding, beyond_rounding, wrong_elements
from opvet.dtypes import Array, DType
from opvet.ops.values import is_finite
from opvet.oracle import Bounds, Estimate
from opvet.oracle.sampled import (
    Imitations,
    Leeway,
    Part,
    Ruling,
    SampledTest,
    leeway_for,
    plainly_close,
)

_LARGE = 20_000
_BLUNT = 0.05
"""A catalogue operator's radius is worth a second opinion if it would miss such an error."""


@dataclass
class Assessment:
    findings: list[Finding] = field(default_factory=list)
    judged: int = 0
    """How many elements."""
    resolution: float | None = None
    """The smallest relative error that would have been seen, if that was worked out."""
    blind: bool = False
    """Whether zeros might have passed too, though the right values are not zero."""
    missed_tight: Array | None = None
    """Marks the elements that needed the loose budget."""
    in_norm: bool = False
    """Whether elements outside their radius passed, as the whole is accurate in norm."""


@dataclass
class Assessor:
    """The radius comes first. The sampled model may then overrule it either way: fail what a wide
    radius lets through, or pass what another algorithm puts outside a narrow one."""

    expectation: Expectation
    part: Part
    got: Array
    dtype: DType
    subject: str
    own: bool
    """Whether the kernel is a framework's own."""

    @cached_property
    def tight(self) -> Bounds:
        return self.expectation.tight.bounds(self.part, self.dtype)

    @cached_property
    def _widest(self) -> Bounds:
        """The radius that a kernel is finally held to."""
        expectation = self.expectation
        loose = expectation.standard.has_loose_budget and expectation.has_radius
        return expectation.loose.bounds(self.part, self.dtype) if loose else self.tight

    @np.errstate(all="ignore")
    def assess(self, measure: bool) -> Assessment:
        """With `measure`, work out the resolution even where the verdict does not need it."""
        bounds, missed = self.tight, self.tight.violations(self.got)
        wrong = None
        if missed is not None:
            bounds = self._widest
            wrong = missed if bounds is self.tight else bounds.violations(self.got)
        if wrong is not None:
            return self._outside_radius(bounds, wrong)
        passed = Assessment(judged=bounds.judged, missed_tight=missed)
        if not self._needs_samples(bounds, passed, measure):
            if measure:
                passed.resolution = self._widest.resolution()
            passed.blind = not passed.judged and bounds.resolution() is not None
            return passed
        ruling = self._sampled(self._leeway(excusing=False), np.ones(self.got.shape, bool))
        if not ruling.passes and (findings := self._findings(ruling)):
            return replace(passed, findings=findings)
        passed.judged, passed.resolution = max(passed.judged, ruling.judged), ruling.resolution
        passed.missed_tight = missed if self.expectation.has_radius else None
        radius = self._widest.resolution() if self.expectation.has_radius else None
        if radius is not None and (ruling.blind or not self._may_be_in_norm()):
            passed.resolution = min(radius, passed.resolution or np.inf)
        if passed.resolution is not None and not passed.resolution < 1:
            # Only a kernel that is off by more than the tight budget goes unjudged.
            least = self._leeway(excusing=False).floor if self._plainly_right() else np.inf
            exact = bounds.resolution() if self.expectation.has_radius else None
            passed.resolution = min(least, np.inf if exact is None else exact)
            passed.blind = ruling.blind and not passed.resolution < 1
        return passed

    def _needs_samples(self, bounds: Bounds, passed: Assessment, measure: bool) -> bool:
        expectation, problem = self.expectation, self.expectation.problem
        if not self.got.size or (self.part.backward and not is_finite(problem.upstream)):
            return False
        if not self.dtype.differentiable:
            return not expectation.standard.specified and passed.judged < self.got.size
        if expectation.standard.specified:
            if measure and (self._widest.resolution() or 0) > _BLUNT:
                return True
            # Short, sparse and whole-numbered cases make up for a long sum's wide radius.
            long = problem.role is Role.GIVEN or (
                problem.role is Role.ORDINARY and problem.elements > _LARGE
            )
            if passed.missed_tight is None and (self.own or not long):
                return False
        elif measure:
            return True
        if not self._plainly_right():
            return True
        passed.judged = int(np.count_nonzero(self._comparable))
        return False

    @cached_property
    def _comparable(self) -> Array:
        """The elements whose precise value is the only right one."""
        finite = np.isfinite(self.tight.value)
        return finite & self.tight.decided if self.expectation.has_radius else finite

    def _plainly_right(self) -> bool:
        want, leeway = self.tight.value, self._leeway(excusing=False)
        if not self.dtype.differentiable:
            return False
        undecided = np.isfinite(want) & ~self._comparable
        # Without a radius, nothing else would see a mask of -inf that the kernel lost.
        masks = not self.expectation.has_radius and np.isfinite(self.got[np.isinf(want)]).any()
        if masks or (undecided.any() and self.expectation.problem.role is not Role.HARD):
            return False
        return plainly_close(self.got, want, self.dtype, leeway, self._comparable)

    def _leeway(self, excusing: bool, loose: bool = True) -> Leeway:
        standard, role = self.expectation.standard, self.expectation.problem.role
        stored = standard.dtype.real if standard.dtype.inexact else self.dtype
        coarser = loose and standard.has_loose_budget and self.dtype.precision > stored.precision
        leeway = leeway_for(stored if coarser else self.dtype, self.part.backward, excusing)
        if self.own:
            return replace(leeway.times(6), local=False)
        if excusing:
            return leeway
        if self.expectation.has_radius:
            # It knows which functions are accurate only absolutely, and has judged them.
            working = standard.arithmetic(loose=False).working
            leeway = replace(leeway, absolute=leeway_for(working, False, False).floor)
        # Extreme values stress each algorithm in its own way.
        wider = 4 if self.dtype.half or coarser else 16
        return leeway.times(wider) if role is Role.HARD else leeway

    def _sampled(self, leeway: Leeway, among: Array, outright: Array | None = None) -> Ruling:
        def by(imitations: Imitations) -> Ruling:
            test = SampledTest(imitations, self.part, self.got, self.dtype, leeway, among, outright)
            return test.rule()

        ruling = by(self.expectation.imitations())
        if ruling.passes and ruling.blind and self.expectation.standard.has_loose_budget:
            # Half-precision steps would lose the answer, so only float32 inside can be judged.
            finer = by(self.expectation.imitations(loose=False))
            ruling = finer if finer.passes else ruling
        return ruling

    def _may_be_in_norm(self) -> bool:
        standard = self.expectation.standard
        sums = self.expectation.imitations().traits(self.part).sums
        return sums and not (standard.specified or standard.strict)

    def _as_the_reference_itself(self) -> Array:
        """Marks the elements that are what the reference's own framework gives for them."""
        theirs = self.expectation.native.get(self.part)
        if theirs is None or theirs.shape != self.got.shape:
            return np.zeros(self.got.shape, bool)
        if not self.dtype.inexact:
            return np.asarray(self.got == theirs)
        near = np.abs(self.got - theirs) <= 2 * self.dtype.unit * np.abs(theirs)
        return np.asarray(np.where(np.isfinite(theirs), near, ~np.isfinite(self.got)))

    def _findings(self, ruling: Ruling) -> list[Finding]:
        """Describe what the sampled model found, unless the reference does the same itself."""
        same, part = self._as_the_reference_itself(), self.part
        findings = []
        if ruling.non_finite is not None and (wrong := ruling.non_finite & ~same).any():
            want = self.expectation.imitations().precise.tensors[part]
            bounds = Bounds(Estimate(want, None), self.dtype, self.expectation.demands)
            findings += wrong_elements(self.got, bounds, wrong, self.subject, part)
        # The noise is a model. It may fall somewhat short of PyTorch's real errors, but not far.
        if ruling.excess and not (same.all() and ruling.excess.ratio < 8):
            findings.append(beyond_rounding(self.got, self.dtype, ruling, self.subject, part))
        return findings

    def _outside_radius(self, bounds: Bounds, wrong: Array) -> Assessment:
        def failed() -> Assessment:
            findings = wrong_elements(self.got, bounds, wrong, self.subject, self.part)
            return Assessment(findings, bounds.judged)

        expectation = self.expectation
        if expectation.standard.specified or (wrong & bounds.wrong_signs(self.got)).any():
            return failed()
        imitations = expectation.imitations()
        precise = imitations.precise.tensors.get(self.part)
        if precise is None or precise.shape != self.got.shape:
            return failed()
        # Where PyTorch in float64 leaves the radius too, it has a convention or a defect.
        theirs = bounds.violations(self.dtype.round(precise))
        differs = np.zeros(wrong.shape, bool) if theirs is None else theirs
        special = expectation.is_special(self.part)
        same = self._as_the_reference_itself() & (special | ~np.isfinite(self.got))
        left = wrong & ~same
        if not left.any():
            return Assessment(judged=bounds.judged)
        excusable = differs & special
        if (left & ~excusable).any() and self._another_algorithm_is_allowed():
            finite = np.isfinite(self.got) & np.isfinite(precise)
            excusable |= finite & ~differs & ~bounds.miscounted(self.got)
            left &= ~(~np.isfinite(self.got) & imitations.spoiled(self.part))
        if (left & ~excusable).any():
            wrong = left
            return failed()
        ruling = self._sampled(self._leeway(excusing=True), ~same, left)
        unjudged = left & np.isnan(ruling.want) & np.isfinite(self.got)
        if ruling.excess or (left & ~np.isfinite(self.got) & np.isfinite(precise)).any():
            wrong = left
            return failed()
        if ruling.blind or unjudged.any():
            # The radius could tell, and the samples cannot.
            wrong = left
            return failed()
        in_norm = bool((left & ~differs).any())
        return Assessment([], max(bounds.judged, ruling.judged), ruling.resolution, in_norm=in_norm)

    def _another_algorithm_is_allowed(self) -> bool:
        if self.expectation.standard.strict or not self.dtype.differentiable:
            return False
        return self.expectation.imitations().combines(self.part)
