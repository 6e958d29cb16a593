"""What a miniature of a large problem tells of it: its types, and the cost of its reference."""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opvet import backends
from opvet.checking.cases.case import LARGE, Problem
from opvet.checking.cases.room import require_room
from opvet.checking.compare.expected import ComparisonRules, Expected
from opvet.checking.compare.large.pieces import with_inputs
from opvet.dtypes import FLOAT32, Array, DType
from opvet.inputs.axes import Shape
from opvet.oracle import CannotFollow, Reference
from opvet.oracle.core.noise import Noise
from opvet.oracle.sampled import Run

Place = tuple[int, int]
"""An input, and one of its axes."""

THIN, _THIN_ENOUGH = 12, 16
PRECISE_BYTES = 24
"""For each element of the sampled model's precise run."""
_LONG_AXIS, _FEWEST_WITH_A_LONG_AXIS = 1024, 1 << 15
_MOST_SIZES, _MOST_TRIES = 6, 96
_TELLING_WORK = 1 << 19
"""A run with so many elements is large enough to extrapolate from."""


@dataclass
class PlainRunner:
    """Runs a reference with no estimate of error, as cheaply as its language allows."""

    rules: ComparisonRules
    operator: str | None
    """The catalogue's name for it. PyTorch's kernel of that name is then far quicker to run."""
    quick: bool = True
    """If not, it takes the sampled model's precise run."""

    def __call__(self, problem: Problem, wide: DType = FLOAT32, device: str = "cpu") -> Run:
        attributes, reference = problem.spec.attributes, self.reference(problem)
        upstream = problem.given_upstream if problem.differentiable else None
        if self.quick and (function := reference.in_torch or self._kernel(attributes)):
            from opvet.oracle.frontends.aten.plain import run_plainly

            return run_plainly(function, reference, problem.inputs, upstream, wide, device)
        return reference.imitate(problem.inputs, upstream, Noise(self.rules.arithmetic(False)))

    def reference(self, problem: Problem) -> Reference:
        kept = {"keep": np.True_} if self.rules.chance else {}
        return self.rules.prepare(problem, {**problem.spec.attributes, **kept})

    def _kernel(self, attributes: Mapping[str, Any]) -> Callable[..., Any] | None:
        if self.rules.chance or not (self.operator and "torch" in sys.modules):
            return None
        torch = backends.load("torch")
        given = {
            k: torch.dtype_object(v) if isinstance(v, DType) else v for k, v in attributes.items()
        }
        kernel = torch.table.get(self.operator)
        return kernel and functools.partial(kernel, **given)

    def attempt(self, problem: Problem, wide: DType = FLOAT32, device: str = "cpu") -> Run | None:
        try:
            return self(problem, wide, device)
        except CannotFollow:
            raise
        except Exception:
            return None


class Miniature:
    """The problem with as many of its axes cut short as the reference allows, perhaps none."""

    def __init__(self, problem: Problem, run: PlainRunner) -> None:
        self.whole, self.run = problem, run
        self.thinned: Collection[Place] = ()
        self._folded = 0
        choices = sorted(
            set(filter(None, self._choices())),
            key=lambda each: (self._elements(each), sorted(each)),
        )
        folds = range(3 if any(values.dtype.kind in "iu" for values in problem.inputs) else 1)
        for self.thinned, self._folded in itertools.product(choices[:_MOST_TRIES], folds):
            if run.attempt(self.problem()):
                return
        self.thinned, self._folded = (), 0

    def _choices(self) -> Iterator[frozenset[Place]]:
        """Axes of one size mostly go together. A module's own sizes are its inputs' at most."""
        sizes = {
            (position, axis): size
            for position, values in enumerate(self.whole.inputs)
            for axis, size in enumerate(values.shape)
            if size > _THIN_ENOUGH
        }
        first = [place for place in sizes if place[0] == 0]
        leading = [place for place in sizes if place[1] == 0 and sizes[place] == sizes.get((0, 0))]
        for places in subsets(first):
            yield frozenset(places)
            alike = (p for p in sizes if (0, p[1]) in places and sizes[p] == sizes[0, p[1]])
            yield frozenset(alike)
        yield frozenset(leading)
        yield frozenset(sizes)
        distinct = list(dict.fromkeys(sizes.values()))
        for chosen in subsets(distinct) if len(distinct) <= _MOST_SIZES else ():
            yield frozenset(place for place in sizes if sizes[place] in chosen)

    def _elements(self, thinned: Collection[Place]) -> float:
        return sum(
            math.prod(THIN if (i, axis) in thinned else n for axis, n in enumerate(values.shape))
            for i, values in enumerate(self.whole.inputs)
        )

    @property
    def elements(self) -> float:
        return self._elements(self.thinned)

    def problem(self, size: int = THIN, rows: Mapping[Place, Array] = {}) -> Problem:
        """With this size in the thinned axes, and these positions in some others."""

        def small(position: int, values: Array) -> Array:
            places = [(position, axis) for axis in range(values.ndim)]
            kept = (slice(size if p in self.thinned and p not in rows else None) for p in places)
            values = values[*kept, ...]
            for place in rows.keys() & places:
                values = values.take(rows[place], place[1])
            if self._folded and values.dtype.kind in "iu" and values.size:
                # Positions must fit the shorter axes, but the commonest one may be a marker.
                marker = markers(self.whole.inputs[position])[0] if self._folded == 1 else -1
                return np.where((values < size) | (values == marker), values, values % size)
            return values

        return with_inputs(self.whole, itertools.starmap(small, enumerate(self.whole.inputs)))

    @cached_property
    def expected(self) -> Expected:
        """Its own answer, which has as many results as the whole one's, of the same types."""
        if not self.thinned:
            what = "the reference, which takes no smaller inputs,"
            require_room(self.made.sum() * PRECISE_BYTES, what, "let it take any batch size")
        small = with_inputs(self.whole, self.problem().inputs, self.whole.differentiable)
        return Expected(self.run.rules, replace(small, spec=replace(small.spec, large=True)))

    @cached_property
    def made(self) -> Array:
        """How many elements the whole problem's inputs have, and then each step would make."""
        shapes = [values.shape for values in self.whole.inputs]
        real = [shapes[position][axis] for position, axis in self.thinned]
        inputs = [math.prod(shape) for shape in shapes]
        points: list[tuple[float, Array]] = []
        size = THIN
        while real and (run := self.run.attempt(self.problem(size))):
            made = np.array(run.forward.made, float).clip(1)
            points.append((sum(math.log(min(size, n)) for n in real), made))
            if size >= max(real) or (len(points) > 1 and made.sum() > _TELLING_WORK):
                break
            size *= 2
        if len(points) < 2:
            # As for a few elementwise steps.
            return np.array([*inputs, *[max(inputs)] * 4], float)
        return np.concatenate([inputs, self._extrapolated(points[-1][1], size)])

    def _extrapolated(self, made: Array, size: int) -> Array:
        """Each step grows as some power of each size, which halving that size shows."""
        shapes, last = [values.shape for values in self.whole.inputs], made
        for real in {shapes[position][axis] for position, axis in self.thinned}:
            places = [(i, axis) for i, axis in self.thinned if shapes[i][axis] == real]
            if real <= size:
                continue
            run = self.run.attempt(self.problem(size, dict.fromkeys(places, np.arange(size // 2))))
            less = np.array(run.forward.made, float).clip(1) if run else last / 2
            ratio = last / less if less.shape == last.shape else last.sum() / less.sum()
            made = made * (real / size) ** np.rint(np.log2(ratio)).clip(0, len(places) + 1)
        return made


def may_be_large(shapes: Sequence[Shape]) -> bool:
    """Small inputs may make large steps if they have a long axis, as attention's do."""
    elements = sum(map(math.prod, shapes))
    long = any(size >= _LONG_AXIS for shape in shapes for size in shape)
    return elements > LARGE or (long and elements >= _FEWEST_WITH_A_LONG_AXIS)


def subsets(items: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """The smallest first, and not the empty one."""
    for count in range(1, len(items) + 1):
        yield from itertools.combinations(items, count)


def markers(values: Array) -> list[Any]:
    """The values that may say that an element does not count, the commonest first."""
    found = []
    with suppress(ValueError):
        levels, counts = np.unique(values.ravel()[:: values.size // 2**20 | 1], return_counts=True)
        found = [levels[np.argmax(counts)], values.min(), values.max()]
    return list(dict.fromkeys(found))
