"""Finding the axes along which a reference keeps things apart, or only adds them up.

Nothing is taken on trust. An axis counts only if the answers of uneven pieces give the whole one.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from opvet.checking.cases.case import Problem
from opvet.checking.compare.large.pieces import Counted, Cut, Whole, whole_of, with_inputs
from opvet.checking.compare.large.probing import Miniature, Place, markers, subsets
from opvet.dtypes import FLOAT32, FLOAT64, Array, DType
from opvet.oracle.sampled import Part, Run

Attempt = Callable[[Problem, DType], Run | None]

_MOST_INPUTS, _MOST_CANDIDATES = 6, 120
_SHORTEST_INNER = 8
"""A shorter axis, past a tensor's first two, is a window and not worth a try."""
_FEW = 7
_LOUD = 2.0**20
_PRECISE_WORK, _MOST_WORK = 1 << 21, 1 << 27
_TOLERANCE = {FLOAT64: 1e-9, FLOAT32: 3e-5}


class CutFinder:
    """Tries each set of axes that are as long as each other, in a miniature of the problem."""

    def __init__(self, miniature: Miniature, wanted: Collection[int]) -> None:
        """`wanted` has the inputs whose gradients matter."""
        self._miniature, self._run, self._wanted = miniature, miniature.run, wanted
        self._inputs, self._rng = miniature.whole.inputs, np.random.default_rng(0)
        self._pending = itertools.islice(self._candidates(), _MOST_CANDIDATES)
        self._found: list[Cut] = []

    def __iter__(self) -> Iterator[Cut]:
        """The likeliest first. Each costs runs of the reference, so they are found on demand."""
        for number in itertools.count():
            while number == len(self._found):
                if not (cut := next(self._pending, None)):
                    return
                known = any(each.axes.items() >= cut.axes.items() for each in self._found)
                if not known and self._holds(cut, _FEW, FLOAT64, thorough=True):
                    self._found.append(cut)
            yield self._found[number]

    def leading(self) -> Cut | None:
        """The first input's first axis, if every tensor that has it begins with it, and if
        repeating it just repeats the results."""
        for cut in self:
            first = Part(True, 0) in cut.axes and not any(axis for axis, _ in cut.axes.values())
            results = (
                len(run.tensors) if (run := self._run.attempt(self._miniature.problem())) else 1
            )
            if first and all(Part(False, position) in cut.apart for position in range(results)):
                return cut
        return None

    def _candidates(self) -> Iterator[Cut]:
        sizes = {
            (position, axis): size
            for position, values in enumerate(self._inputs)
            for axis, size in enumerate(values.shape)
            if size >= (2 if axis < 2 else _SHORTEST_INNER)
        }
        seen = set()
        for first, length in sizes.items():
            later = [p for p in sizes if p[0] > first[0] and sizes[p] == length]
            aligned = [p for p in sizes if p[1] == first[1] and sizes[p] % length == 0]
            # Several query heads may share one of the keys'.
            choices = [(first,), tuple(aligned), tuple(p for p in aligned if sizes[p] == length)]
            if first[0] < _MOST_INPUTS:
                choices += [(first, *others) for others in subsets(later[:_MOST_INPUTS])]
            for places in choices:
                if places not in seen and len(dict(places)) == len(places):
                    seen.add(places)
                    axes = {Part(True, i): (a, sizes[i, a] // length) for i, a in places}
                    yield Cut(length, axes)

    def holds_at_length(self, cut: Cut) -> bool:
        """A few positions may not show what a reference does past its window, say."""
        each = self._cost(cut)
        if cut.length <= _FEW or self._run.operator:
            # The catalogue's references treat all positions alike, or else the first few differ.
            return True
        length = min(cut.length, max(int(_MOST_WORK / each), _FEW))
        uncut = (v for i, v in enumerate(self._inputs) if Part(True, i) not in cut.axes)
        if length < cut.length and any(values.dtype.kind in "iu" for values in uncut):
            # They may be offsets into the part that cannot be tried.
            return False
        wide = FLOAT64 if length * each < _PRECISE_WORK else FLOAT32
        return self._holds(cut, length, wide, thorough=False)

    def holds_in(
        self, problem: Problem, cut: Cut, length: int, step: int, attempt: Attempt
    ) -> bool:
        """Whether a problem with so many of the cut's positions has its pieces' results."""
        if not (run := attempt(problem, FLOAT32)):
            return False
        whole, trial = whole_of(problem, _shapes(run)), replace(cut, length=length)
        rest = replace(cut, length=length - cut.least).spans(step)
        spans = [range(cut.least), *(range(s.start + cut.least, s.stop + cut.least) for s in rest)]
        results = set(run.tensors)
        return self._agreeing(whole, trial, spans, results, FLOAT32, run, attempt) == results

    def _cost(self, cut: Cut) -> float:
        """Of each further position, with the other axes thin."""
        problem = self._probe(cut, _FEW, FLOAT32)
        run = self._run.attempt(problem)
        made = np.array([*(v.size for v in problem.inputs), *(run.forward.made if run else ())])
        grows = cut.grows if np.shape(cut.grows) == made.shape else 1
        return float((made * grows).sum()) / min(cut.length, _FEW)

    def _probe(self, cut: Cut, length: int, wide: DType) -> Problem:
        """The miniature, with so many positions of this axis: its markers, and others evenly."""
        marked, axes = [], {part: each for part, each in cut.axes.items() if part.backward}
        for part, (axis, unit) in axes.items():
            if (values := self._inputs[part.position]).dtype.kind in "biu" and length < cut.length:
                flat = [np.argmax(values == marker) for marker in self._markers[part.position]]
                marked += list(np.unravel_index(flat, values.shape)[axis] // unit)
        length = min(length, cut.length)
        even = np.linspace(0, cut.length - 1, length).astype(int)
        steps = np.sort(list(dict.fromkeys([*marked[:3], *even]))[:length]) if marked else even
        rows: dict[Place, Array] = {
            (part.position, axis): (steps[:, None] * unit + np.arange(unit)).ravel()
            for part, (axis, unit) in axes.items()
        }
        problem = self._miniature.problem(rows=rows)
        return replace(problem, inputs=[self._stirred(v, wide) for v in problem.inputs])

    @cached_property
    def _markers(self) -> list[list[float]]:
        named = [n for n in self._miniature.whole.spec.attributes.values() if type(n) is int]
        return [
            [n for n in dict.fromkeys([*named, *markers(values)]) if (values == n).any()]
            if values.dtype.kind in "biu"
            else []
            for values in self._inputs
        ]

    def _stirred(self, values: Array, wide: DType) -> Array:
        """Zeros, NaN and equal values would hide a dependence."""
        if values.dtype.kind != "f" or values.size > _PRECISE_WORK:
            return values.astype(wide.holder, copy=False) if values.dtype.kind == "f" else values
        factor = self._rng.uniform(0.9, 1, values.shape)
        hides = (values == 0) | ~np.isfinite(values)
        return np.asarray(np.where(hides, factor, values * factor), wide.holder)

    def _holds(self, cut: Cut, length: int, wide: DType, thorough: bool) -> bool:
        """Fill in what the cut does to each tensor. Later calls can only take that back."""
        probe = self._probe(cut, length, wide)
        length = min(length, cut.length)
        trial = replace(cut, length=length, axes=dict(cut.axes), means={})
        if not (run := self._run.attempt(probe, wide)):
            return False
        if any(each.size and np.isnan(each).all() for each in run.tensors.values()):
            # Any pieces would agree with that.
            return False
        whole = whole_of(probe, _shapes(run))
        for trial.least in range(cut.least, 3):
            ends = dict.fromkeys([0, trial.least, min(max(length // 2 | 1, 3), length), length])
            spans = list(itertools.starmap(range, itertools.pairwise(ends)))
            spans = spans if len(spans[-1]) >= trial.least else [spans[0], range(2, length)]
            runs = [self._run.attempt(whole.piece({trial: span}), wide) for span in spans]
            pieces = [each.tensors for each in runs if each]
            if len(pieces) == len(spans) > 1 and _find_axes(trial, run.tensors, pieces, spans):
                break
        else:
            return False
        # A mean over the targets that count must not be mistaken for one over all of them.
        counts = [
            Counted(p.position, n)
            for p in cut.axes
            if p.backward
            for n in self._markers[p.position]
        ]
        good = set()
        for part, values in run.tensors.items():
            means = [] if part in trial.axes else [None, *counts]
            for mean in [{}, *({part.position: each} for each in means)]:
                tried = replace(trial, means=mean)
                if _agree(_joined(whole, tried, part, spans, pieces), values, wide):
                    good.add(part)
                    trial.means |= mean
                    break
        if thorough and good:
            good |= self._gradients(whole, trial, spans, run.tensors)
            good &= self._when_loud(whole, trial, spans, good)
            assert runs[-1]
            cut.grows = _growth(probe, whole.piece({trial: spans[-1]}), run, runs[-1])
        elif (
            good != {p for p in (*cut.apart, *cut.summed) if not p.backward}
            or trial.means.keys() != cut.means.keys()
        ):
            return False
        else:
            good = cut.apart | cut.summed
        cut.axes, cut.means, cut.least = trial.axes, trial.means, trial.least
        cut.apart, cut.summed = good & cut.axes.keys(), good - cut.axes.keys()
        return bool(good)

    def _gradients(
        self, whole: Whole, cut: Cut, spans: Sequence[range], results: dict[Part, Array]
    ) -> set[Part]:
        upstream: list[Array | None] = [
            np.asarray(self._rng.uniform(0.5, 2, v.shape)) if v.dtype.kind in "fc" else None
            for v in results.values()
        ]
        problem = replace(self._miniature.whole, inputs=whole.problem.inputs)
        whole = replace(whole, problem=with_inputs(problem, problem.inputs, self._wanted, upstream))
        parts = {Part(True, position) for position in self._wanted}
        return self._agreeing(whole, cut, spans, parts, FLOAT64) if parts else parts

    def _when_loud(
        self, whole: Whole, cut: Cut, spans: Sequence[range], parts: set[Part]
    ) -> set[Part]:
        """Clipping by a norm, say, joins the pieces only once one of them is large."""
        inputs = list(whole.problem.inputs)
        for part in cut.axes:
            if part.backward and inputs[part.position].dtype.kind in "fc":
                inputs[part.position] = values = inputs[part.position].copy()
                values[whole.box(part, {cut: spans[-1]})] *= _LOUD
        loud = replace(whole, problem=replace(whole.problem, inputs=inputs))
        results = {part for part in parts if not part.backward}
        run = self._run.attempt(loud.problem, FLOAT64)
        holds = not run or self._agreeing(loud, cut, spans, results, FLOAT64, run) == results
        return parts if holds else set()

    def _agreeing(
        self,
        whole: Whole,
        cut: Cut,
        spans: Sequence[range],
        parts: set[Part],
        wide: DType,
        run: Run | None = None,
        attempt: Attempt | None = None,
    ) -> set[Part]:
        """Those of the tensors that come out the same from the pieces as from the whole's `run`."""
        attempt = attempt or self._run.attempt
        run = run or attempt(whole.piece({}, parts), wide)
        runs = [attempt(whole.piece({cut: span}, parts), wide) for span in spans]
        if not run or len(pieces := [each.tensors for each in runs if each]) < len(runs):
            return set()
        usual = run.tensors
        # A gradient that is zero in theory, as a key's bias has, holds nothing but rounding.
        largest = max((_largest(usual[part]) for part in parts if part.backward), default=0)
        return {
            part
            for part in parts
            if _agree(_joined(whole, cut, part, spans, pieces), usual[part], wide, largest * 1e-4)
        }


def _shapes(run: Run) -> list[tuple[int, ...]]:
    return [values.shape for values in run.tensors.values()]


def _find_axes(
    cut: Cut, whole: dict[Part, Array], pieces: Sequence[dict[Part, Array]], spans: Sequence[range]
) -> bool:
    """Each result must keep its shape, or have one axis that goes with the piece's length."""
    for part, values in whole.items():
        shapes = [piece[part].shape if part in piece else None for piece in pieces]
        if all(shape == values.shape for shape in shapes):
            continue
        for axis, size in enumerate(values.shape):
            unit, before, after = size // cut.length, values.shape[:axis], values.shape[axis + 1 :]
            cut_shapes = [(*before, len(span) * unit, *after) for span in spans]
            if unit * cut.length == size and shapes == cut_shapes:
                cut.axes[part] = axis, unit
                break
        else:
            return False
    return True


def _joined(
    whole: Whole, cut: Cut, part: Part, spans: Sequence[range], pieces: Sequence[dict[Part, Array]]
) -> Array | None:
    if part in cut.axes:
        return np.concatenate([piece[part] for piece in pieces], cut.axes[part][0])
    if pieces[0][part].dtype.kind == "b":
        return None
    pairs = zip(pieces, spans, strict=True)
    return np.asarray(sum(whole.weighted(part, piece[part], {cut: span}) for piece, span in pairs))


def _largest(values: Array) -> float:
    return float(np.abs(values).max(where=np.isfinite(values), initial=0))


def _agree(joined: Array | None, values: Array, wide: DType, least: float = 0) -> bool:
    if joined is None or joined.shape != values.shape:
        return False
    if values.dtype.kind not in "fc":
        return np.array_equal(joined, values)
    finite, tolerance = np.isfinite(values), _TOLERANCE[wide]
    # Each row is held to its own size, so that a loud one hides none.
    rows = np.abs(np.atleast_1d(values)).max(-1, keepdims=True, where=finite, initial=least)
    return np.allclose(joined, values, 0, tolerance * rows, equal_nan=True)


def _growth(whole: Problem, piece: Problem, long: Run, short: Run) -> Array | float:
    more, less = (
        np.array([*(values.size for values in problem.inputs), *run.forward.made])
        for problem, run in ((whole, long), (piece, short))
    )
    return (more > less).astype(float) if more.shape == less.shape else 1.0
