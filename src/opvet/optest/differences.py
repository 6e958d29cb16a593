"""Judging a gradient by directional differences, in a number of runs that grows as log(size).

All elements move at once, each by a step that is inverse to its allowed error. The gap between
the measured change and the one that the gradient predicts then counts in allowed errors, so one
wrong element shows in a tensor of any size. A gap is followed by halving down to one element,
and only that element's own derivative can fail the check.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from opvet.backends.modes import NotRun
from opvet.dtypes import FLOAT32, FLOAT64, Array, DType
from opvet.optest.tolerances import Allowance, is_residue, typical

_DIRECTIONS, _DESCENTS = 3, 3
# In allowed errors. An element at its limit gives a gap between 0.5 and 1.
_SUSPICIOUS = 0.25
_RESOLUTION = 1e-8


@dataclass(frozen=True)
class Derivative:
    value: float
    doubt: float
    """The uncertainty. It spans both one-sided differences, and so is large at a kink."""
    terms: float = 0.0
    """The size that it would have if nothing cancelled."""


@dataclass(frozen=True)
class Mismatch:
    index: int
    got: float
    want: float
    allowed: float


class Differences:
    """The derivatives of `weights @ function(x)` at one point. All arrays are flat and real."""

    def __init__(
        self,
        function: Callable[[Array], Array],
        point: Array,
        result: Array,
        weights: Array,
        dtype: DType,
        random: np.random.Generator,
    ) -> None:
        self._function, self._point, self._dtype, self._random = function, point, dtype, random
        self._finite = np.isfinite(result)
        self._result, self._weights = result[self._finite], weights[self._finite]
        self._size = typical(point) or 1.0
        # The size of a derivative in which nothing cancels.
        self._natural = typical(self._weights * self._result) / self._size
        self.rounding = FLOAT32 if dtype is FLOAT64 and self._is_coarse() else dtype
        # This balances a central difference's rounding against its curvature.
        self._step = self.rounding.unit ** (1 / 3) / 2
        self._directions: list[Array] = []
        self._kinks: set[int] = set()
        # Every mode's gradient is held to the same measurements.
        self._changes: dict[tuple[int, int, int], float] = {}
        self._derivative = cache(self._measure_derivative)

    @np.errstate(all="ignore")
    def judge(self, gradient: Array, allowance: Allowance, dtype: DType) -> Mismatch | None:
        """Find a wrong element. `dtype` is the type that computed the gradient."""
        usable, known = np.isfinite(self._point), np.isfinite(gradient)
        finite = np.where(known, gradient, 0.0)
        decided, largest = False, float(np.abs(finite).max())
        # Differences cannot resolve less, as in the tail of a saturated softmax.
        negligible = _RESOLUTION * largest
        allowed_each = np.where(usable & known, allowance(finite) + negligible, np.inf)

        def candidates() -> Iterator[int]:
            nonlocal decided
            yield from np.flatnonzero(usable & ~known)[:_DESCENTS].tolist()
            clear = 0
            for number in range(2 * _DIRECTIONS):
                if number == len(self._directions):
                    self._draw(allowed_each)
                suspects = self._suspects(number, finite, allowed_each)
                decided |= not suspects and bool(self._directions[number].any())
                yield from suspects
                # Kinks draw the search to themselves, so look elsewhere too.
                if self._kinks.intersection(suspects):
                    yield from self._random.permutation(np.flatnonzero(usable))[:4].tolist()
                elif (clear := clear + 1) == _DIRECTIONS:
                    return

        for index in candidates():
            want, got = self._derivative(index), float(gradient[index])
            size = max(abs(want.value), allowance.floor, want.terms / 1000)
            if not (np.isfinite(want.value) and want.doubt <= size * self._step**0.5):
                self._kinks.add(index)
                continue
            if max(abs(want.value), _RESOLUTION * abs(got) / dtype.unit / 8) < negligible:
                continue
            decided = True
            rounding = dtype.unit * max(want.terms, self._natural)
            allowed = float(allowance(want.value)) + want.doubt + want.terms * 16 * self._step**2
            allowed += negligible + 4 * dtype.unit * min(want.terms, largest)
            overflow = np.isinf(got) and want.value * np.sign(got) + allowed > dtype.largest
            if not (
                abs(got - want.value) <= allowed
                or overflow
                or is_residue(got, want.value, rounding)
            ):
                return Mismatch(index, got, want.value, allowed)
        if not decided:
            raise NotRun("the function is not smooth at these inputs; give user_defined_grads")
        return None

    @np.errstate(all="ignore")
    def _is_coarse(self) -> bool:
        """Whether a float64 kernel works in float32 inside, as Paddle's complex exp does.

        Its results then do not follow a tiny step in proportion. Those at a kink still do.
        """
        step = self._random.uniform(-1, 1, self._point.size) * self._size * 2**-19
        change = self._at(step)
        gap = np.abs(change - 1024 * self._at(step / 1024))
        astray = gap > np.abs(change) / 100 + 2**14 * FLOAT64.unit * np.abs(self._result)
        return bool(np.count_nonzero(astray) > np.count_nonzero(change) / 4)

    def _draw(self, allowed: Array) -> None:
        allowed = np.maximum(allowed, np.finfo(np.float64).tiny)
        # A value that lies at a kink, such as 0 for relu, mostly does so wherever it occurs.
        allowed[np.isin(self._point, self._point[list(self._kinks)])] = np.inf
        lengths = np.nan_to_num(allowed.min() / allowed) * self._step * self._size
        signs = self._random.choice([-1.0, 1.0], allowed.size)
        step = lengths * signs * self._random.uniform(0.5, 1, allowed.size)
        self._directions.append(np.nan_to_num(self._exact(self._point, step)))

    def _exact(self, point: Array, step: Array | float) -> Array:
        """The nearest step that survives being added to the point."""
        return np.asarray(self._dtype.round(point + step) - point, np.float64)

    def _suspects(self, number: int, gradient: Array, allowed: Array) -> list[int]:
        direction = self._directions[number]
        if not direction.any():
            return []
        predicted = gradient * direction
        limit = _SUSPICIOUS * np.median((allowed * np.abs(direction))[direction != 0])

        def gap(start: int, stop: int) -> tuple[float, int, int]:
            size = abs(self._change(number, start, stop) - predicted[start:stop].sum())
            return (size if np.isfinite(size) else np.inf), start, stop

        found: list[int] = []
        open_ranges = [gap(0, direction.size)]
        while open_ranges and len(found) < _DESCENTS and max(open_ranges)[0] > limit:
            open_ranges.sort()
            _, start, stop = open_ranges.pop()
            while stop - start > 1:
                middle = (start + stop) // 2
                whole, left = self._change(number, start, stop), self._change(number, start, middle)
                if np.isfinite(whole - left):
                    self._changes.setdefault((number, middle, stop), whole - left)
                lesser, (_, start, stop) = sorted([gap(start, middle), gap(middle, stop)])
                open_ranges.append(lesser)
            found.append(start)
        return found

    def _change(self, number: int, start: int, stop: int) -> float:
        if (key := (number, start, stop)) not in self._changes:
            step = np.zeros_like(self._point)
            step[start:stop] = self._directions[number][start:stop]
            self._changes[key] = float(self._weights @ (self._at(step) - self._at(-step))) / 2
        return self._changes[key]

    def _at(self, step: Array) -> Array:
        """How the results move. Subtracting before the sum keeps the others' rounding out."""
        return np.asarray(self._function(self._point + step)[self._finite] - self._result)

    def _measure_derivative(self, index: int) -> Derivative:
        # Small steps avoid kinks and poles. Large ones outlast a kernel's own rounding.
        base = self._step * max(self._size, abs(self._point[index]))
        factors = (1 / 256, 1 / 8, 1, 32, 1024) if self._step < 1e-4 else (1 / 8, 1, 8)
        slopes = [self._slope(index, base * factor) for factor in factors]
        valid = [s for s in slopes if s and np.isfinite(s.value + s.doubt)]
        if not valid:
            return Derivative(np.nan if any(slopes) else 0.0, 0.0)

        def confirmed(one: Derivative) -> Derivative:
            # A step is trusted as far as another one confirms it.
            gap = min((abs(one.value - s.value) for s in valid if s is not one), default=0)
            return replace(one, doubt=one.doubt + gap)

        return min(map(confirmed, valid), key=lambda each: each.doubt)

    def _slope(self, index: int, length: float) -> Derivative | None:
        """Difference one element, or give None if no result moved."""
        step = np.zeros_like(self._point)
        step[index] = length = float(self._exact(self._point[index], length))
        up, down = self._at(step), self._at(-step)
        moved = (up != 0) | (down != 0)
        if not moved.any():
            return None
        right, left = self._weights @ up / length, -self._weights @ down / length
        terms = float(np.linalg.norm((self._weights * self._result)[moved]))
        doubt = abs(right - left) / 2 + 2 * self.rounding.unit * terms / length
        return Derivative((right + left) / 2, doubt, terms / self._size)
