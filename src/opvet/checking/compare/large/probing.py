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
from opvet.checking.cases.boxes import view
from opvet.checking.cases.case import LARGE, Problem
from opvet.checking.cases.room import require_room
from opvet.checking.compare.expected import ComparisonRules, Expected
from opvet.checking.compare.large.pieces import with_inputs
from opvet.dtypes import FLOAT32, FLOAT64, Array, DType
from opvet.inputs.axes import Shape
from opvet.ops import CATALOGUE
from opvet.oracle import CannotFollow, Reference
from opvet.oracle.core.noise import Noise, Traits
from opvet.oracle.reference import Outline
from opvet.oracle.sampled import Part, Run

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

    def __post_init__(self) -> None:
        prepare, shared = self.rules.prepare, dict[str, Any]()

        def sharing(problem: Problem, attributes: Mapping[str, Any]) -> Reference:
            reference = prepare(problem, attributes)
            reference.shared = shared
            return reference

        self.rules = replace(self.rules, prepare=sharing)

    @property
    def wide(self) -> DType:
        """The narrowest type whose own errors are far below a kernel's."""
        return FLOAT32 if self.rules.dtype.half else FLOAT64

    def __call__(
        self,
        problem: Problem,
        wide: DType = FLOAT32,
        device: str = "cpu",
        noise: Noise | None = None,
    ) -> Run:
        attributes, reference = problem.spec.attributes, self.reference(problem)
        upstream = problem.given_upstream if problem.differentiable else None
        if self.quick and (function := reference.in_torch or self._kernel(attributes)):
            from opvet.oracle.frontends.aten.plain import run_plainly

            return run_plainly(function, reference, problem.inputs, upstream, wide, device, noise)
        return reference.imitate(
            problem.inputs, upstream, noise or Noise(self.rules.arithmetic(False))
        )

    def reference(self, problem: Problem) -> Reference:
        kept = {"keep": np.True_} if self.rules.chance else {}
        return self.rules.prepare(problem, {**problem.spec.attributes, **kept})

    def outline(self, problem: Problem) -> Outline | None:
        """What the reference would do, if the shapes alone tell that."""
        reference = self.reference(problem)
        with suppress(Exception):
            if not reference.in_torch:
                return reference.outline(problem.inputs)
            from opvet.oracle.frontends.aten.plain import without_values

            return without_values(reference, [values.shape for values in problem.inputs])
        return None

    def _kernel(self, attributes: Mapping[str, Any]) -> Callable[..., Any] | None:
        if self.rules.chance or not (self.operator and "torch" in sys.modules):
            return None
        torch = backends.load("torch")
        taken = CATALOGUE[self.operator].signature.parameters.values()
        usual = {each.name: each.default for each in taken if each.default is not each.empty}
        given = {
            name: torch.dtype_object(value) if isinstance(value, DType) else value
            for name, value in {**usual, **attributes}.items()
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

    def untraced(self, problem: Problem, wide: DType = FLOAT32) -> Run | None:
        """A NumPy reference's results alone, several times quicker, in whatever types it uses."""
        with suppress(Exception):
            if results := self.reference(problem).untraced(problem.inputs):
                return Run(
                    {Part(False, i): each for i, each in enumerate(results)}, (), (), Traits()
                )
        return None


class Miniature:
    """The problem with as many of its axes cut short as the reference allows, perhaps none."""

    def __init__(self, problem: Problem, run: PlainRunner) -> None:
        self.whole, self.run = problem, run
        self.thinned: Collection[Place] = ()
        self._folded, self._halved, self._left_out = 0, set[Place](), np.ones(())
        found = self._search()
        if not found and run.quick and run.operator:
            run.quick = False
            found = self._search()
        if found and sum(found.forward.made) > _TELLING_WORK:
            for axis in (0, 1):
                found = self._shorten(axis, found)
        self.work = self.problem().elements + (sum(found.forward.made) if found else 0)
        """Its own."""

    def _search(self) -> Run | None:
        choices = sorted(
            set(filter(None, self._choices())), key=lambda c: (self._elements(c), *sorted(c))
        )
        folds = range(3 if any(values.dtype.kind in "iu" for values in self.whole.inputs) else 1)
        # Where no axis can be thin, a few images or heads may still be fewer.
        tries = [(each, set[Place]()) for each in choices[:_MOST_TRIES]]
        tries += [
            (frozenset(), places) for axis in (0, 1) if (places := self._like_the_first(axis))
        ]
        for (self.thinned, self._halved), self._folded in itertools.product(tries, folds):
            if run := self.run.attempt(self.problem(marked=True)):
                for position, axis in list(self._halved)[:1]:
                    self._left_out = np.array(self.whole.inputs[position].shape[axis] / 2)
                return run
        self.thinned, self._halved, self._folded = (), set(), 0
        return None

    def _like_the_first(self, axis: int) -> set[Place]:
        sizes = [values.shape[axis] if values.ndim > axis else 0 for values in self.whole.inputs]
        return {(i, axis) for i, size in enumerate(sizes) if size == sizes[0] > 2}

    def _shorten(self, axis: int, before: Run) -> Run:
        """It is still costly, so try it with only two positions of a leading axis."""
        kept = self.thinned, self._halved
        for places in filter(
            None, (self._like_the_first(axis), self._like_the_first(axis) & {(0, axis)})
        ):
            if places & kept[1]:
                break
            real = self.whole.inputs[0].shape[axis]
            length = THIN if (0, axis) in kept[0] else real
            self.thinned, self._halved = set(kept[0]) - places, kept[1] | places
            if run := self.run.attempt(self.problem()):
                self._left_out = self._left_out * (real / 2) ** _powers(before, run, length / 2, 1)
                return run
        self.thinned, self._halved = kept
        return before

    @property
    def is_whole(self) -> bool:
        return not (self.thinned or self._halved)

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

    def problem(
        self, size: int = THIN, rows: Mapping[Place, Array] = {}, marked: bool = False
    ) -> Problem:
        """With this size in the thinned axes, and these positions in some others.

        If `marked`, integers include the markers that were cut away.
        """

        def small(position: int, values: Array) -> Array:
            places = [(position, axis) for axis in range(values.ndim)]
            lengths = dict.fromkeys(self.thinned, size) | dict.fromkeys(self._halved, 2)
            kept = (slice(None if place in rows else lengths.get(place)) for place in places)
            values = view(values, tuple(kept))
            for place in rows.keys() & places:
                values = values.take(rows[place], place[1])
            whole = self.whole.inputs[position]
            if marked and values.dtype.kind in "iu" and 3 <= values.size < whole.size:
                values, found = values.copy(), markers(whole)
                values.flat[: len(found)] = found
            if self._folded and values.dtype.kind in "iu" and values.size:
                # Positions must fit the shorter axes, but the commonest one may be a marker.
                marker = markers(whole)[0]
                named = [n for n in self.whole.spec.attributes.values() if type(n) is int]
                kept_too = np.isin(values, [marker, *named] if self._folded == 1 else [])
                return np.where((values < size) | kept_too, values, values % size)
            return values

        return with_inputs(self.whole, itertools.starmap(small, enumerate(self.whole.inputs)))

    @cached_property
    def expected(self) -> Expected:
        """Its own answer, which has as many results as the whole one's, of the same types."""
        if self.is_whole:
            what = "the reference, which takes no smaller inputs,"
            require_room(self.made.sum() * PRECISE_BYTES, what, "let it take any batch size")
        small = with_inputs(self.whole, self.problem().inputs, self.whole.differentiable)
        return Expected(self.run.rules, replace(small, spec=replace(small.spec, large=True)))

    @cached_property
    def made(self) -> Array:
        """How many elements the whole problem's inputs have, and then each step would make."""
        inputs = [values.size for values in self.whole.inputs]
        return np.concatenate(
            [inputs, self._made_by_shapes() if self.is_whole else self._extrapolated()]
        )

    def _made_by_shapes(self) -> Sequence[int]:
        outline = self.run.outline(self.whole)
        # Otherwise, as for a few elementwise steps.
        return outline.made if outline else [max(values.size for values in self.whole.inputs)] * 4

    def _extrapolated(self) -> Array:
        """Each step grows as some power of each size, which halving that size shows."""
        reals = {place: self.whole.inputs[place[0]].shape[place[1]] for place in self.thinned}
        size, last = THIN, self.run(self.problem())
        while size < max(reals.values(), default=0) and sum(last.forward.made) < _TELLING_WORK:
            if not (larger := self.run.attempt(self.problem(2 * size))):
                break
            size, last = 2 * size, larger
        made = np.array(last.forward.made, float)
        made = made * (
            self._left_out if self._left_out.shape == made.shape else self._left_out.max()
        )
        for real in {real for real in reals.values() if real > size}:
            places = [place for place in reals if reals[place] == real]
            less = self.run.attempt(self.problem(size, dict.fromkeys(places, np.arange(size // 2))))
            made = made * (real / size) ** (_powers(last, less, 2, len(places) + 1) if less else 1)
        return np.asarray(made)


def _powers(more: Run, less: Run, factor: float, most: int) -> Array:
    """By step, the power of a size that it goes with, if that size differed by this factor."""
    first, second = (np.array(run.forward.made, float).clip(1) for run in (more, less))
    ratio = first / second if first.shape == second.shape else first.sum() / second.sum()
    return np.asarray(np.rint(np.log(ratio) / np.log(factor)).clip(0, most))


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
