"""Comparing a kernel's error with the errors of imitations, pool by pool."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from opvet.dtypes import FLOAT32, Array, DType
from opvet.oracle.sampled.pools import Pooling, least_mean_square, parts_of

# The smaller the pool, the less a few runs tell of it, and the more algorithms differ in it.
_PART_FACTOR = 2
_ELEMENT_FACTOR = 4
# Where runs disagree on a pool's norm, few errors make it up, and the kernel's may lie further out.
_SCATTER_FACTOR = 7
_JUMP_FACTOR = 1.25


@dataclass(frozen=True)
class Leeway:
    """How much further off than the imitations a kernel may be."""

    margin: float
    """A factor on their error."""
    floor: float
    """The relative error in norm that passes however small theirs is."""
    lean: float
    """The same, for the part of the error that is in proportion to the right values."""
    absolute: float = 0
    """The error that passes in any element, as a part of the whole tensor's typical size."""
    cancelling: float = 0
    """The relative error of terms that another algorithm may add and take away again."""
    extreme: bool = False
    """Whether the values are so. Functions then saturate, and gradients vanish."""
    generated: bool = False
    """Whether the problem is made up. Its sizes of 1 may then hide which axes are mixed."""
    local: bool = True
    """Whether slices, tiles and elements are judged too, or only the whole."""

    def times(self, factor: float) -> "Leeway":
        floor, lean = self.floor * factor, self.lean * factor
        return replace(self, margin=self.margin * factor, floor=floor, lean=lean)


def leeway_for(dtype: DType, backward: bool, excusing: bool) -> Leeway:
    """The leeway for a tensor of this type: to stay within its radius, or to excuse leaving it."""
    if dtype.precision < FLOAT32.precision:
        # A few more roundings than the reference has. A backward pass may add up in the half type.
        floor, lean = (5.0, 3.0) if backward else (2, 1.5)
        return Leeway(1.75, floor * dtype.unit, lean * dtype.unit)
    # Libraries' approximations and orders of summation differ more than half-precision casts do.
    floor = (24 if excusing else 128) * dtype.unit
    return Leeway(3, floor, floor)


@dataclass
class Excess:
    """A pool in which the kernel's error is over the limit. Both are norms."""

    region: tuple[slice, ...]
    error: float
    limit: float
    size: float
    """The norm of the right values there."""
    along: bool = False
    """Whether `error` is only the part that is in proportion to the right values, with its sign."""
    broad: bool = False
    """Whether the pool is the whole tensor, of which a few runs already tell much."""

    @property
    def ratio(self) -> float:
        return abs(self.error) / self.limit if self.limit else np.inf


class Comparison:
    """One tensor's right values, and how far each imitation lay from them.

    `smooth` holds the errors of ordinary runs. `jumps` holds what flipping the decisions that
    are in doubt does. `beside` is, for each element, the squared size of the values that
    another algorithm may reach it through. Elements outside `known` count nowhere.
    """

    def __init__(
        self,
        want: Array,
        dtype: DType,
        leeway: Leeway,
        known: Array,
        beside: Array | float = 0.0,
        smooth: Sequence[Array] = (),
        jumps: Sequence[Array] = (),
    ) -> None:
        self._leeway, self._known = leeway, known
        # Squares of the values themselves may leave the range of a float64.
        self._scale = max(float(np.abs(want).max(where=known, initial=0)), dtype.smallest)
        self._want = self._scaled(want)
        self._smooth, self._jumps = self._stacked(smooth), self._stacked(jumps)
        self._squares = squares = _squared(self._want)
        beside = np.maximum(least_mean_square(squares), beside / self._scale / self._scale)
        least = (2 * dtype.smallest / self._scale) ** 2 if dtype.inexact else 0
        least += leeway.absolute**2 * squares.sum() / max(int(np.count_nonzero(known)), 1)
        self._floor = np.where(known, np.maximum(squares, beside) * leeway.floor**2 + least, 0)
        self._whole = Pooling(want.shape, want.shape)
        self._elements = Pooling(want.shape, (1,) * want.ndim)

    def _scaled(self, values: Array) -> Array:
        kind = complex if values.dtype.kind == "c" else float
        return np.asarray(np.where(self._known, values / self._scale, 0), kind)

    def _stacked(self, runs: Sequence[Array]) -> Array | None:
        return np.stack([self._scaled(run) for run in runs]) if runs else None

    @cached_property
    def _smooth_squares(self) -> Array | None:
        return None if self._smooth is None else _squared(self._smooth)

    @cached_property
    def _jump_squares(self) -> Array | None:
        return None if self._jumps is None else _squared(self._jumps)

    def _smooth_limits(self, pooling: Pooling, among: Array | float = 1.0) -> Array:
        limits = pooling.norms(self._floor * among)
        if self._smooth_squares is None:
            return limits
        norms = pooling.norms(_masked(self._smooth_squares, among))
        usual = self._leeway.margin * np.hypot(norms.mean(0), _SCATTER_FACTOR * norms.std(0))
        return np.asarray(np.maximum(np.maximum(limits, usual), _JUMP_FACTOR * norms.max(0)))

    def _limits(self, pooling: Pooling, factor: float, among: Array | float = 1.0) -> Array:
        limits = self._smooth_limits(pooling, among) * factor
        if self._jump_squares is None:
            return limits
        jumps = pooling.norms(_masked(self._jump_squares, among)).max(0)
        return np.asarray(limits + _JUMP_FACTOR * jumps)

    @cached_property
    def _steady(self) -> Array | None:
        """The elements that no decision in doubt reaches, if they are some but not all."""
        if self._jump_squares is None or self._smooth_squares is None or not self._known.any():
            return None
        # The ordinary runs have jumps of their own, so compare with the typical element.
        smooth = self._smooth_squares.max(0) / self._floor
        typical = max(float(np.nanmedian(smooth[self._known])), 1)
        steady = np.maximum(smooth, self._jump_squares.max(0) / self._floor) <= 16 * typical
        count, total = np.count_nonzero(steady & self._known), np.count_nonzero(self._known)
        return steady if total / 2 < count < total else None

    def _selections(self) -> list[Array | float]:
        return [1.0] if self._steady is None else [1.0, self._steady]

    def _along(self, errors: Array, among: Array | float) -> Array:
        """The component of each error that points the way that the right values do."""
        want = self._want * among
        projected = errors.reshape(-1, want.size) @ np.conj(want).reshape(-1)
        return np.asarray(np.real(projected) / (np.linalg.norm(want) or 1))

    def _limit_along(self, among: Array | float, trust: float = 1) -> float:
        """Errors that do not lean cancel here, so this sees a wrong scale far below the noise."""
        squares = self._squares * among
        if not (total := float(squares.sum())):
            return np.inf
        # The floor, as a factor on every value and as errors that do not lean.
        lean: float = self._leeway.lean * total**0.5
        limit = max(lean, 3 * float((self._floor * squares).sum() / total) ** 0.5)
        whole = self._whole.norms(self._floor * among).item()
        # Extreme values are often all the same, and then so are their errors.
        limit = whole if self._leeway.extreme else min(limit, whole)
        if self._smooth is not None and self._smooth_squares is not None:
            # The runs may be too few to show what their elements' errors could add up to.
            independent = float((self._smooth_squares.mean(0) * squares).sum() / total) ** 0.5
            leans = np.abs(self._along(self._smooth, among))
            usual = max(trust * float(np.mean(leans**2)) ** 0.5, independent)
            limit = max(limit, 3 * self._leeway.margin * usual, _JUMP_FACTOR * float(leans.max()))
        if self._jumps is not None:
            limit += _JUMP_FACTOR * float(np.abs(self._along(self._jumps, among)).max())
        return limit

    def _excesses(self, errors: Array, trust: float) -> Iterator[Excess]:
        squares, scale = _squared(errors), self._scale
        everything = self._whole.region((0,) * errors.ndim)

        def worst(pooling: Pooling, factor: float, among: Array | float = 1.0) -> Iterator[Excess]:
            norms, limits = pooling.norms(squares * among), self._limits(pooling, factor, among)
            if (norms > limits).any():
                ratios = np.where(norms > limits, norms / np.maximum(limits, 1e-150), 0)
                at = tuple(map(int, np.unravel_index(np.argmax(ratios), ratios.shape)))
                region = pooling.region(at)
                size = float((self._squares * among)[region].sum()) ** 0.5
                error, limit = float(norms[at]) * scale, float(limits[at]) * scale
                yield Excess(region, error, limit, size * scale, broad=pooling is self._whole)

        for among in self._selections():
            lean, limit = self._along(errors, among).item(), self._limit_along(among, trust)
            if abs(lean) > limit:
                size = float((self._squares * among).sum()) ** 0.5
                yield Excess(everything, lean * scale, limit * scale, size * scale, True, True)
            yield from worst(self._whole, 1, among)
        if self._leeway.local:
            for pooling in parts_of(errors.shape):
                yield from worst(pooling, _PART_FACTOR)
            yield from worst(self._elements, _ELEMENT_FACTOR)

    def excess(
        self, errors: Array, outright: Array | None = None, trust: float = 1
    ) -> Excess | None:
        """The pool that tells best what is wrong, if any is over its limit.

        The elements marked `outright` may not put their error down to a jump. A few runs may
        lean far by chance, so while more can be drawn, only the part `trust` of that counts.
        """
        errors = self._scaled(errors)
        found = list(self._excesses(errors, trust))
        if outright is not None and self._jumps is not None:
            limits = self._smooth_limits(self._elements) * _ELEMENT_FACTOR
            for at in np.argwhere(outright & (np.abs(errors) > limits))[:1].tolist():
                error, limit, size = (
                    float(abs(each[*at])) * self._scale for each in (errors, limits, self._want)
                )
                found.append(Excess(self._elements.region(tuple(at)), error, limit, size))
        if not found:
            return None
        # A lean that is most of the error explains it. Otherwise the furthest pool is the place.
        total = float(np.linalg.norm(errors)) * self._scale
        leaning = [each for each in found if each.along and abs(each.error) > total * 0.8]
        broad = [each for each in found if each.broad and not each.along]
        furthest = max(found, key=lambda each: each.ratio)
        everywhere = [each for each in broad if each.ratio > furthest.ratio / 3]
        return (leaning or everywhere or [furthest])[0]

    def resolution(self) -> float:
        """The smallest relative error that would be seen, if all values had it."""
        limits = [
            min(self._limit_along(among), self._limits(self._whole, 1, among).item()) / size
            for among in self._selections()
            if (size := float((self._squares * among).sum()) ** 0.5)
        ]
        return min(limits, default=np.inf)

    def noise(self) -> float:
        """The imitations' error in norm."""
        if self._smooth_squares is None:
            return 0.0
        return float(self._whole.norms(self._smooth_squares).max()) * self._scale

    def judged(self) -> int:
        """How many elements lie in a pool whose limit is below the size of its values."""
        seen = np.zeros(self._want.shape, bool)
        poolings = [(each, _PART_FACTOR) for each in parts_of(seen.shape)]
        for pooling, factor in poolings[-2:] or [(self._whole, 1)]:
            sharp = self._limits(pooling, factor) < pooling.norms(self._squares)
            for axis, step in enumerate(pooling.box):
                sharp = np.take(sharp, np.arange(seen.shape[axis]) // step, axis)
            seen |= sharp
        if not seen.all():
            seen |= self._limits(self._elements, _ELEMENT_FACTOR) < np.abs(self._want)
        return int(np.count_nonzero((seen | (self._want == 0)) & self._known))


def _squared(values: Array) -> Array:
    return np.asarray(np.abs(values) ** 2 if values.dtype.kind == "c" else values * values)


def _masked(squares: Array, among: Array | float) -> Array:
    return squares if isinstance(among, float) else squares * among


@np.errstate(all="ignore")
def plainly_close(got: Array, want: Array, dtype: DType, leeway: Leeway, known: Array) -> bool:
    """Whether the error is so small that no imitation needs to be run to excuse it."""
    errors = got - want
    if not np.isfinite(errors).all(where=known):
        return False
    if (np.abs(errors) <= leeway.lean * np.abs(want)).all(where=known):
        return True
    return Comparison(want, dtype, leeway, known).excess(errors) is None
