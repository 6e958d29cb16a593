"""Which cuts to make in a large problem, and how far apart."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from opvet.checking.cases.case import Problem
from opvet.checking.cases.room import require_room
from opvet.checking.compare.large.cuts import Attempt, CutFinder
from opvet.checking.compare.large.pieces import Cut, Spans, whole_of
from opvet.checking.compare.large.probing import PRECISE_BYTES, Miniature
from opvet.oracle.sampled import Part

SLICE_WORK, _MOST_SLICE_WORK = 1 << 21, 1 << 26
"""Work counts the elements of the inputs and of each forward step. The first stays in the cache."""
_MOST_TO_PROBE = 1 << 21
_ALWAYS_CHECKED, _CHECKED_IN_DOUBT = 1 << 24, 1 << 28
_WORK_PER_STEP = 1 << 13
"""Calling a step costs as much as so many of its elements."""
_PLAIN_BYTES = 12
"""For each element of a float32 run, with its pieces and their comparison."""


class Slicing:
    """The cuts that serve every result and gradient at once, as few as bound the memory."""

    def __init__(self, miniature: Miniature, parts: Collection[Part]) -> None:
        self._miniature, self.parts = miniature, parts
        self.finder = CutFinder(miniature, [part.position for part in parts if part.backward])
        self.steps: dict[Cut, int] = {}
        """The length of a slice along each cut that is made."""
        self.refuted: list[Cut] = []
        for cut in self.finder:
            usable = all(map(cut.serves, parts)) and all(map(cut.crosses, self.steps))
            if usable and self.work(self.steps | {cut: cut.least}) < 0.9 * self.work(self.steps):
                self._try(cut)
            if self.steps and self.work(self.steps) <= 16 * SLICE_WORK + 3 * self._shared:
                break

    def _try(self, cut: Cut) -> None:
        steps = {each: each.least for each in (*self.steps, cut)}
        # What all slices share, such as a weight, is read anew for each.
        shared = self.work(steps | {cut: 0})
        budget = min(max(SLICE_WORK, 2 * shared), _MOST_SLICE_WORK)
        each = max(self.work(steps | {cut: 1}) - shared, 1)
        chosen = steps | {cut: min(max(int(budget / each), cut.least), cut.length)}
        if self.finder.holds_at_length(cut) and self._holds_at_size(cut, chosen):
            self.steps = chosen
        else:
            self.refuted.append(cut)

    @property
    def _shared(self) -> float:
        return self.work(dict.fromkeys(self.steps, 0))

    def _holds_at_size(self, cut: Cut, steps: Mapping[Cut, int]) -> bool:
        """Try it with the real values and the other axes' real sizes.

        A reference may take other steps, or other numbers, for so many elements. So it runs at
        the cut's full length, unless an outline shows that it does the same as for a slice.
        """
        others = {each: range(step) for each, step in steps.items() if each is not cut}
        whole, run = whole_of(self._miniature.whole, ()), self._miniature.run
        work, length = self.work({**steps, cut: cut.length}), min(cut.length, 2 * cut.least + 1)
        short = self._short(cut, steps)
        if run.operator or steps[cut] == cut.length:
            pass
        elif work <= _ALWAYS_CHECKED:
            length = cut.length
        else:
            pieces = (whole.piece(each) for each in (others, {**others, cut: range(short)}))
            entire, part = ((found := run.outline(piece)) and found.script for piece in pieces)
            if entire is None or part is None or (entire != part and work <= _CHECKED_IN_DOUBT):
                return self._holds_whole(whole.piece(others), cut, steps)
            # A mean divides by the length.
            alike = [step[0] for step in entire] == [step[0] for step in part]
            if entire != part and not (alike and cut.means):
                return False
        if length < cut.length and self.work(
            {**steps, cut: length}
        ) > _ALWAYS_CHECKED + 2 * self.work({cut: 0}):
            return True
        problem = whole.piece({**others, cut: range(cut.length - length, cut.length)})
        return self.finder.holds_in(problem, cut, length, short, run.attempt)

    def _short(self, cut: Cut, steps: Mapping[Cut, int]) -> int:
        """A length like that of the error models' pieces, unless so many would cost far more."""
        shared = self.work({**steps, cut: 0})
        work = max(SLICE_WORK // 16, shared, _WORK_PER_STEP * len(self._miniature.made))
        each = max(self.work({**steps, cut: 1}) - shared, 1)
        return min(max(int(work / each), 2 * cut.least + 1), steps[cut])

    def _holds_whole(self, problem: Problem, cut: Cut, steps: Mapping[Cut, int]) -> bool:
        """An untraced run is cheap, but its own rounding may make it disagree with its pieces."""
        run, why = self._miniature.run, "the run of the reference that must vouch for its slices"
        tries: list[tuple[Attempt, int]] = [
            (run.untraced, _PLAIN_BYTES),
            (run.attempt, _PLAIN_BYTES if run.quick else PRECISE_BYTES),
        ]
        for attempt, size in tries:
            self.require_room({**steps, cut: cut.length}, size, False, why)
            if self.finder.holds_in(problem, cut, cut.length, self._short(cut, steps), attempt):
                return True
        return False

    def repeat(self, repeats: int) -> Cut:
        """Make the leading axis so many times longer. Each slice then holds the same values."""
        cut = self.finder.leading()
        assert cut
        self.steps = {cut: cut.length * min(max(int(SLICE_WORK / self.work({})), 1), repeats)}
        self._miniature.made = self._made({cut: cut.length * repeats})
        cut.length *= repeats
        return cut

    @property
    def is_cheap_to_probe(self) -> bool:
        return self._miniature.work <= _MOST_TO_PROBE

    def may_use(self, cut: Cut) -> bool:
        """Whether a further cut still stands, and it is known which steps it makes cheaper."""
        return cut not in self.refuted and np.shape(cut.grows) == self._miniature.made.shape

    def work(self, lengths: Mapping[Cut, int]) -> float:
        return float(self._made(lengths).sum())

    def _made(self, lengths: Mapping[Cut, int]) -> np.ndarray:
        made = self._miniature.made
        for cut, length in lengths.items():
            grows = cut.grows if np.shape(cut.grows) == made.shape else 1
            made = made * (length / cut.length) ** grows
        return made

    def require_room(self, lengths: Mapping[Cut, int], size: int, backward: bool, why: str) -> None:
        """Refuse a run that would not fit, at `size` bytes an element. `why` says what it is."""
        made = self._made(lengths)[len(self._miniature.whole.inputs) :]
        # Autograd keeps most steps. Without it, each is freed when the next few are made.
        live = made.sum() + made.max(initial=0) if backward else np.sort(made)[-3:].sum()
        require_room(
            live * size,
            why,
            "give a smaller case, or a reference that keeps an axis such as the batch apart",
        )

    def result_shapes(self) -> Iterator[tuple[int, ...]]:
        spans = {cut: range(cut.least) for cut in self.steps}
        piece = whole_of(self._miniature.whole, ()).piece(spans)
        for part, values in self._miniature.run(piece).tensors.items():
            shape = list(values.shape)
            for cut in (cut for cut in spans if part in cut.axes):
                shape[cut.axes[part][0]] = cut.length * cut.axes[part][1]
            yield tuple(shape)


def slices(steps: Mapping[Cut, int]) -> list[Spans]:
    choices = itertools.product(*(cut.spans(step) for cut, step in steps.items()))
    return [dict(zip(steps, spans, strict=True)) for spans in choices]


def crossing(cuts: Iterable[Cut]) -> list[Cut]:
    """As many of them as can be made at once."""
    chosen: list[Cut] = []
    for cut in cuts:
        chosen += [cut] * (cut not in chosen and all(map(cut.crosses, chosen)))
    return chosen
