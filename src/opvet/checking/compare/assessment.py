"""Judging one tensor: by its radius, and by the sampled model wherever that tells more."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from opvet.checking.cases.case import Role
from opvet.checking.compare.expected import Expected
from opvet.checking.compare.findings import Finding, beyond_rounding, wrong_elements
from opvet.dtypes import Array, DType
from opvet.inputs.patterns import is_finite
from opvet.oracle import Bounds, Estimate
from opvet.oracle.sampled import Leeway, Part, Ruling, SampledTest, leeway_for, plainly_close
from opvet.oracle.sampled.codes import are_few, code_bounds

_LONG = 20_000
_BLUNT = 0.05
"""A catalogue operator's radius is worth a second opinion if it would miss such an error."""
_DEFECT = 8
"""PyTorch's own errors show where the noise falls short, unless they are this many times larger."""


@dataclass
class Assessment:
    findings: list[Finding] = field(default_factory=list)
    judged: int = 0
    """How many elements."""
    resolution: float | None = None
    """The smallest relative error that would have been seen, if that was worked out."""
    missed_tight: Array | None = None
    """Marks the elements that needed the loose budget."""
    in_norm: bool = False
    """Whether elements outside their radius passed, as the whole is accurate in norm."""

    @property
    def blind(self) -> bool:
        """Whether zeros might have passed too, though the right values are not zero."""
        return self.resolution is not None and not self.resolution < 1


@dataclass
class Assessor:
    """The radius comes first. The sampled model may then overrule it either way: fail what a wide
    radius lets through, or pass what another algorithm puts outside a narrow one."""

    expected: Expected
    part: Part
    got: Array
    dtype: DType
    subject: str
    own: bool
    """Whether the kernel is a framework's own."""
    failed_before: bool = False

    @cached_property
    def tight(self) -> Bounds:
        return self.expected.tight.bounds(self.part, self.dtype)

    @cached_property
    def _widest(self) -> Bounds:
        """The radius that a kernel is finally held to."""
        expected = self.expected
        loose = expected.rules.has_loose_budget and expected.has_radius
        return expected.loose.bounds(self.part, self.dtype) if loose else self.tight

    @np.errstate(all="ignore")
    def assess(self, measure: bool) -> Assessment:
        """With `measure`, work out the resolution even where the verdict does not need it."""
        if (missed := self.tight.violations(self.got)) is None:
            return self._inside_radius(self.tight, measure)
        bounds = self._widest
        wrong = missed if bounds is self.tight else bounds.violations(self.got)
        if wrong is None:
            return replace(self._inside_radius(bounds, measure), missed_tight=missed)
        return self._outside_radius(bounds, wrong)

    def _inside_radius(self, bounds: Bounds, measure: bool) -> Assessment:
        if self._radius_suffices(bounds, measure):
            if not (self.dtype.inexact or bounds.judged) and self.expected.rules.from_catalogue:
                # The operator leaves these open, as it does the order of equal values in topk.
                return Assessment()
            if not (measure or bounds.judged):
                return Assessment(resolution=bounds.resolution())
            return Assessment([], bounds.judged, self._by_radius(bounds) if measure else None)
        if not self.dtype.differentiable:
            return self._as_codes(bounds)
        if not measure and self._plainly_right:
            return Assessment(judged=int(np.count_nonzero(self._comparable)))
        ruling = self._sampled(self._leeway(excusing=False), np.ones(self.got.shape, bool))
        resolution, judged = ruling.resolution, max(bounds.judged, ruling.judged)
        if findings := self._findings(ruling):
            return Assessment(findings, judged)
        if resolution is not None and self.expected.has_radius:
            # An error that leaves the radius is sure to fail only if it cannot pass in norm.
            if ruling.blind or not self._may_pass_in_norm():
                resolution = min(resolution, self._by_radius(bounds) or np.inf)
        elif ruling.blind and self._plainly_right:
            # A kernel that were any further off would not be judged, and so could not pass.
            resolution, judged = self._leeway(excusing=False).floor, self.got.size
        return Assessment([], judged, resolution)

    def _as_codes(self, by_radius: Bounds) -> Assessment:
        expected, got = self.expected, self.got
        if expected.precise.tensors[self.part].shape != got.shape:
            return Assessment(judged=by_radius.judged)
        bounds = code_bounds(expected.imitations(), self.part, got, self.dtype, expected.demands)
        wrong = bounds.violations(got)
        if wrong is not None:
            wrong = wrong & ~self._as_native()
            if not self._overrules(by_radius, wrong):
                wrong = wrong & ~by_radius.decided
            if wrong.any():
                return Assessment(wrong_elements(got, bounds, wrong, self.subject, self.part))
        sharper = max(bounds, by_radius, key=lambda each: each.judged)
        return Assessment([], sharper.judged, sharper.resolution())

    def _overrules(self, by_radius: Bounds, suspect: Array) -> bool:
        """Whether these codes are too many to take the radius's word for. After a sum, the worst
        case leaves far more of them in doubt than rounding moves."""
        if are_few(suspect & by_radius.decided, self.got.size):
            return False
        return self.expected.imitations().traits(self.part).sums

    def _by_radius(self, met: Bounds) -> float | None:
        """The resolution of the loose budget or, if that is blind, of the one that was met."""
        widest = self._widest.resolution()
        return met.resolution() if widest is not None and widest >= 1 else widest

    def _radius_suffices(self, bounds: Bounds, measure: bool) -> bool:
        rules, problem = self.expected.rules, self.expected.problem
        if not self.got.size or (self.part.backward and not is_finite(problem.upstream)):
            return True
        if not self.dtype.differentiable:
            # No noise moves a NaN or an infinity, so the samples would take their ties for settled.
            if rules.from_catalogue or not self.expected.has_finite_inputs:
                return True
            differs = self.got != self.dtype.round(bounds.value)
            return bounds.judged == self.got.size and not self._overrules(bounds, differs)
        if not (rules.from_catalogue and self.expected.has_radius) or bounds is not self.tight:
            return False
        if measure and (self._widest.resolution() or 0) > _BLUNT:
            return False
        # The catalogue's short, sparse and whole-numbered cases make up for a long sum's radius.
        long = problem.role is Role.ORDINARY and problem.elements > _LONG
        return self.own or not (long or problem.role is Role.GIVEN)

    @cached_property
    def _comparable(self) -> Array:
        """The elements whose precise value is the only right one."""
        finite = np.isfinite(self.tight.value)
        return finite & self.tight.decided if self.expected.has_radius else finite

    @cached_property
    def _plainly_right(self) -> bool:
        """Whether the kernel is so near the precise values that no imitation need excuse it."""
        expected, want = self.expected, self.tight.value
        undecided = np.isfinite(want) & ~self._comparable
        if undecided.any() and expected.problem.role is not Role.HARD:
            return False
        # Without a radius, nothing else would see a mask of -inf that the kernel lost.
        if not expected.has_radius and np.isfinite(self.got[np.isinf(want)]).any():
            return False
        leeway = self._leeway(excusing=False, quick=True)
        return plainly_close(self.got, want, self.dtype, leeway, self._comparable)

    def _leeway(self, excusing: bool, quick: bool = False) -> Leeway:
        """If `quick`, leave out what would cost another run of the reference."""
        rules, dtype = self.expected.rules, self.dtype
        if rules.has_loose_budget and dtype.precision > rules.dtype.precision:
            dtype = rules.dtype
        working, role = rules.arithmetic(loose=False).working, self.expected.problem.role
        leeway = replace(
            leeway_for(dtype, self.part.backward, excusing), cancelling=16 * working.unit
        )
        if self.own:
            return replace(leeway.times(6), local=False)
        leeway = replace(leeway, extreme=role is Role.HARD)
        known = not (quick and self.expected.has_radius)
        if (
            known
            and role is not Role.GIVEN
            and not dtype.half
            and self.expected.is_gated_recurrence
        ):
            # A chunked scan exponentiates differences of running sums of gates. Those sums are
            # dozens of times larger than one gate, and so are their rounding errors.
            leeway = leeway.times(4)
        if excusing:
            return replace(leeway, generated=role is not Role.GIVEN)
        if self.expected.has_radius:
            # It knows which functions are accurate only absolutely, and has judged them.
            leeway = replace(leeway, absolute=leeway_for(working, False, False).floor)
        if role is not Role.HARD:
            return leeway
        # Extreme values stress each algorithm in its own way, and make gradients vanish.
        return replace(leeway.times(4 if dtype.half else 16), cancelling=leeway.floor)

    def _sampled(self, leeway: Leeway, among: Array, outright: Array | None = None) -> Ruling:
        expected = self.expected
        # The first runs serve the gradients too, unless the results will likely be wrong.
        alone = expected.imitations(backward=self.part.backward)
        imitations = alone if self.failed_before else expected.imitations()
        test = SampledTest(imitations, self.part, self.got, self.dtype, leeway, among, outright)
        test.failed_before = self.failed_before
        # A kernel that errs as PyTorch does would otherwise use up all the runs first.
        if not (ruling := self._with_native(test, hasty=True)).passes:
            ruling = self._with_native(replace(test, imitations=alone), hasty=False)
        if ruling.passes and ruling.blind and expected.rules.has_loose_budget:
            # Half-precision steps would lose the answer, so only float32 inside can be judged.
            finer_test = replace(test, imitations=expected.imitations(loose=False))
            finer = finer_test.rule(hasty=expected.problem.role is Role.HARD)
            ruling = finer if finer.passes else ruling
        return ruling

    def _with_native(self, test: SampledTest, hasty: bool) -> Ruling:
        """Where PyTorch's own result exceeds the limits too, it counts as one more run."""
        ruling = test.rule(hasty)
        if not ruling.excess or self.failed_before or (theirs := self._native) is None:
            return ruling
        excess = replace(test, got=theirs, outright=None).rule(hasty).excess
        gross = excess and excess.broad and excess.ratio > _DEFECT and excess.size > excess.limit
        if excess and not (gross and self.expected.problem.role is not Role.HARD):
            return replace(test, theirs=theirs).rule(hasty)
        return ruling

    def _may_pass_in_norm(self) -> bool:
        rules = self.expected.rules
        sums = self.expected.imitations().traits(self.part).sums
        return sums and not (rules.from_catalogue or rules.strict)

    @cached_property
    def _native(self) -> Array | None:
        """What the reference's own framework gives, in the cell's own types."""
        theirs = self.expected.native.get(self.part)
        return theirs if theirs is not None and theirs.shape == self.got.shape else None

    def _as_native(self) -> Array:
        """Marks the elements that are what the reference's own framework gives for them."""
        if (theirs := self._native) is None:
            return np.zeros(self.got.shape, bool)
        if not self.dtype.inexact:
            return np.asarray(self.got == theirs)
        allowed = 2 * self.dtype.unit * self.dtype.differentiable
        near = np.abs(self.got - theirs) <= allowed * np.abs(theirs)
        return np.asarray(np.where(np.isfinite(theirs), near, ~np.isfinite(self.got)))

    def _findings(self, ruling: Ruling) -> list[Finding]:
        findings, part = [], self.part
        if (
            ruling.non_finite is not None
            and not self.expected.has_stray_infinities
            and (wrong := ruling.non_finite & ~self._as_native()).any()
        ):
            want = self.expected.precise.tensors[part]
            bounds = Bounds(Estimate(want, None), self.dtype, self.expected.demands)
            findings += wrong_elements(self.got, bounds, wrong, self.subject, part)
        if ruling.excess:
            findings.append(beyond_rounding(self.got, self.dtype, ruling, self.subject, part))
        return findings

    def _outside_radius(self, bounds: Bounds, wrong: Array) -> Assessment:
        """A user's reference may still bear these elements out: by a convention of its framework,
        or as another algorithm's that is as accurate in norm."""

        def failed(wrong: Array) -> Assessment:
            findings = wrong_elements(self.got, bounds, wrong, self.subject, self.part)
            return Assessment(findings, bounds.judged)

        expected, finite = self.expected, np.isfinite(self.got)
        if expected.rules.from_catalogue or (wrong & bounds.wrong_signs(self.got)).any():
            return failed(wrong)
        precise = expected.precise.tensors[self.part]
        if precise.shape != self.got.shape:
            return failed(wrong)
        special = expected.is_special(self.part)
        accepted = self._as_native() & (special | ~finite)
        if not (wrong := wrong & ~accepted).any():
            return Assessment(judged=bounds.judged)
        if self.dtype.kind == "b":
            return failed(wrong)
        # Where PyTorch leaves the radius in float64 too, it has a convention or else a defect.
        differs = bounds.violations(self.dtype.round(precise))
        size = np.abs(bounds.value).max(where=np.isfinite(bounds.value), initial=0)
        near = np.abs(precise - bounds.value) <= np.maximum(size * 1e-9, bounds.error(self.got) / 8)
        differs = np.zeros(wrong.shape, bool) if differs is None else differs & ~near
        excusable = differs & special & (finite | ~np.isfinite(precise))
        if (wrong & ~excusable).any() and self._takes_other_algorithms():
            excusable |= finite & np.isfinite(precise) & ~differs & ~bounds.miscounted(self.got)
            wrong = wrong & (finite | ~expected.imitations().may_be_non_finite(self.part))
        if (wrong & ~excusable).any():
            return failed(wrong)
        ruling = self._sampled(self._leeway(excusing=True), ~accepted, wrong)
        # Where the samples cannot tell, the radius has the last word, except on extreme values.
        blind = ruling.blind and expected.problem.role is not Role.HARD
        if ruling.excess or (wrong & ~differs & (blind | np.isnan(ruling.want))).any():
            return failed(wrong)
        judged, in_norm = max(bounds.judged, ruling.judged), bool((wrong & ~differs).any())
        return Assessment([], judged, None if ruling.blind else ruling.resolution, in_norm=in_norm)

    def _takes_other_algorithms(self) -> bool:
        if self.expected.rules.strict or not self.dtype.differentiable:
            return False
        return self.expected.imitations(backward=self.part.backward).combines(self.part)
