"""The sampled model's verdict on one tensor, from as few runs as will settle it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opvet.dtypes import Array, DType
from opvet.oracle.core.hardware import core_for
from opvet.oracle.sampled.comparison import Comparison, Excess, Leeway
from opvet.oracle.sampled.imitations import Deviation, Imitations
from opvet.oracle.sampled.pools import mean_square, most_mean_square
from opvet.oracle.sampled.run import Part

_STAGES = {2: np.inf, 4: 8, 8: 4, 16: 2, 32: 1}
"""After so many runs, an error that is so many times its limit needs no more to be believed."""
_MOST_ELEMENTS = 100_000_000
"""Over all the runs that are kept."""
_FEWEST_TRIES, _MOST_TRIES = 8, 16
"""Of the decisions in doubt, before a kernel fails."""
_MOST_CANCELLATION = 1e4


@dataclass
class Ruling:
    """What a `SampledTest` found."""

    want: Array
    """The right values, with NaN where the model has no opinion."""
    judged: int
    resolution: float | None
    """The smallest relative error that it would see. None if the right values are all zero."""
    excess: Excess | None = None
    non_finite: Array | None = None
    """Marks the elements that should be finite and are not, or the reverse."""

    @property
    def passes(self) -> bool:
        return self.excess is None and self.non_finite is None

    @property
    def blind(self) -> bool:
        """Whether a tensor of zeros might pass as well."""
        return self.resolution is not None and not self.resolution < 1


def _is_clear(excess: Excess, factor: float) -> bool:
    """A few runs tell much of the whole tensor, and little of its worst element."""
    return bool(excess.ratio > factor ** (1 if excess.broad else 3))


@dataclass
class SampledTest:
    """Holds one of a kernel's tensors to the imitations of the reference.

    Limits widen as runs are added. So a kernel passes as soon as it is within them, which a sound
    one mostly is after two runs, and fails only once more runs would not excuse it.
    """

    imitations: Imitations
    part: Part
    got: Array
    dtype: DType
    leeway: Leeway
    among: Array
    """Marks the elements to judge."""
    outright: Array | None = None
    """Marks those outside their radius, which allows for jumps already. So they must be excused
    by the smooth errors, or as another algorithm's."""
    theirs: Array | None = None
    """What the reference's own framework gives, to count as one more imitation."""
    failed_before: bool = False
    """Whether this tensor's values were wrong in another case. Only a clear excess then counts,
    since more runs could not change the verdict."""

    def __post_init__(self) -> None:
        self._want = self.imitations.precise.tensors[self.part]
        self._traits = self.imitations.traits(self.part)

    @np.errstate(all="ignore")
    def rule(self, hasty: bool = False) -> Ruling:
        """If `hasty`, stop after the first runs, though more might excuse the kernel."""
        imitations, want, got = self.imitations, self._want, self.got
        errors = got - want if self.dtype.inexact else (got != want) * (np.abs(want) + 1.0)
        elements = sum(values.size for values in imitations.precise.tensors.values())
        counts = [count for count in _STAGES if count <= 8 or count * elements <= _MOST_ELEMENTS]
        counts = [count for count in counts if count <= imitations.most_runs]
        for count in counts[:1] if hasty else counts:
            steep = self.leeway.extreme and count > counts[0]
            tries = 1 if count == counts[0] else min(count, _MOST_TRIES)
            tries *= self._traits.jumps or steep
            smooth, jumps = imitations.smooth(count), imitations.jumps(tries, steep)
            kept = [np.isfinite(run.tensors[self.part]) for run in (*smooth, *jumps)]
            steady = self.among & np.logical_and.reduce(kept)
            if tries > 1:
                steady = steady & ~imitations.at_ties(self.part, min(tries, _FEWEST_TRIES))
            known = steady & np.isfinite(want) & np.isfinite(errors)
            non_finite = self._non_finite(steady, [*smooth, *jumps])
            trust = 1 if count == counts[-1] else 1 - 0.8 / count**0.5
            comparison, excess = self._compare(errors, known, smooth, jumps, trust)
            if not excess and (non_finite is None or count > counts[0]):
                break
            if excess and self.failed_before:
                excess = excess if _is_clear(excess, _STAGES[8]) else None
                break
            if (
                excess
                and _is_clear(excess, _STAGES[count])
                and not (jumps and tries < _FEWEST_TRIES)
            ):
                break
        resolution = self._resolution(comparison, known)
        want = np.where(known, want, np.nan)
        judged = int(np.count_nonzero(known)) if resolution is None else comparison.judged()
        return Ruling(want, judged, resolution, excess, non_finite)

    def _non_finite(self, steady: Array, runs: Sequence[Deviation]) -> Array | None:
        imitations, want, got = self.imitations, self._want, self.got
        # An overflow, or an infinity that a result shows, may spread further in another algorithm.
        if any(run.overflowed for run in runs) or not self.dtype.inexact:
            return None
        results = (each for part, each in imitations.precise.tensors.items() if not part.backward)
        finite = imitations.finite_inputs
        contained = finite or all(np.isfinite(each).all() for each in results)
        fits = np.abs(want) < self.dtype.largest / 2
        wrong = steady & fits & ~np.isfinite(got) & contained
        if finite and not (self.part.backward or any(run.underflowed for run in runs)):
            wrong |= steady & np.isinf(want) & np.isfinite(got)
        return wrong if wrong.any() else None

    def _compare(
        self,
        errors: Array,
        known: Array,
        smooth: Sequence[Deviation],
        jumps: Sequence[Deviation],
        trust: float,
    ) -> tuple[Comparison, Excess | None]:
        deviations = [[run.tensors[self.part] for run in runs] for runs in (smooth, jumps)]
        if self.theirs is not None:
            deviations[0].append(np.nan_to_num(self.theirs - self._want, posinf=0, neginf=0))

        def under(beside: Array | float) -> tuple[Comparison, Excess | None]:
            comparison = Comparison(self._want, self.dtype, self.leeway, known, beside, *deviations)
            excess = comparison.excess(errors, self.outright, trust)
            rest = errors
            for shift in self._shifts(known) if excess else ():
                share = np.vdot(shift, np.where(known, rest, 0)).real / np.vdot(shift, shift).real
                rest = rest - np.clip(share, 0, 1) * shift
                if not comparison.excess(rest, self.outright, trust):
                    return comparison, None
            return comparison, excess

        usual = under(0.0)
        first = len(smooth) == min(_STAGES) and self.outright is None
        if first or not (usual[1] and self.dtype.inexact):
            return usual
        # Another algorithm may reach a small value through larger ones, but only along the axes
        # that the reference mixes. Those are costly to find, so first see whether it could help.
        generous = under(self._beside(known, everywhere=True))
        return generous if generous[1] else under(self._beside(known, everywhere=False))

    def _beside(self, known: Array, everywhere: bool) -> Array:
        """For each element, the squared size of the values that it may be reached through."""
        imitations = self.imitations
        axes = None if everywhere else imitations.mixed(self.part)

        def around(values: Array | None, axes: tuple[int, ...] | None) -> Array | float:
            if values is None or values.shape != known.shape:
                return 0.0
            sizes = np.where(known & np.isfinite(values), np.abs(values), 0)
            squares = np.square(sizes, dtype=float)
            return most_mean_square(squares) if axes is None else mean_square(squares, axes)

        # They may also be terms that cancel, or that an FFT discards.
        wide = everywhere or self.leeway.generated
        terms: Array | float = self._loss_terms() if wide or axes or self.outright is None else 0.0
        if self.outright is not None:
            levelled = imitations.levelled(wide).get(self.part)
            terms = terms + around(levelled, None if wide else axes)
            if not wide and np.any(whole := around(self._want, None)):
                # Larger operands may make a function explode, which no other algorithm does.
                terms = np.minimum(terms, whole * _MOST_CANCELLATION**2)
        share = self.leeway.cancelling / self.leeway.floor
        return np.asarray(around(self._want, axes) + terms * share**2)

    def _loss_terms(self) -> float:
        """The mean square of a gradient whose terms are as large as the results."""
        imitations = self.imitations
        if not (self.part.backward and imitations.upstream):
            return 0

        def square(values: Array) -> float:
            return float(np.square(np.abs(values), dtype=float).sum(where=np.isfinite(values)))

        terms = sum(
            square(imitations.precise.tensors[Part(False, position)] * upstream)
            for position, upstream in enumerate(imitations.upstream)
            if upstream is not None
        )
        given = imitations.inputs[self.part.position]
        return terms / max(0 if self.leeway.extreme else square(given), given.size)

    def _shifts(self, known: Array) -> list[Array]:
        """The errors that are not random, of which a kernel may show any part."""
        imitations, shifts = self.imitations, []
        if imitations.arithmetic.loose and self._traits.constants:
            shifts.append(imitations.rounded_constants.tensors[self.part])
        if self._traits.sums and core_for(imitations.arithmetic, float8=False):
            # Equal terms may all lose twice the average. A radius has allowed for that already.
            most = 2 if self.outright is None else 1
            shifts.append(imitations.truncated.tensors[self.part] * most)
        shifts = [np.where(known & np.isfinite(shift), shift, 0) for shift in shifts]
        return [shift for shift in shifts if shift.any()]

    def _resolution(self, comparison: Comparison, known: Array) -> float | None:
        want, finite = self._want, np.isfinite(self._want) & self.among
        if not self.dtype.inexact:
            return 0.0 if known.any() else np.inf
        size = float(np.abs(want).max(where=finite, initial=0))
        # The precise run has rounding errors too, and where terms cancel they are all that is left.
        own = min(64 * float(np.finfo(want.dtype).eps) / self.imitations.arithmetic.unit, 4)
        if size <= max(
            4 * self.dtype.smallest, self.imitations.arithmetic.tiny, own * comparison.noise()
        ):
            return None
        if 2 * np.count_nonzero(known) < np.count_nonzero(finite):
            return np.inf
        resolution = comparison.resolution()
        for shift in self._shifts(known):
            right = np.where(known, want, 0) / size
            resolution += float(abs(np.vdot(right, shift / size)) / np.vdot(right, right).real)
        return resolution
