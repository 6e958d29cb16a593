"""Which of an example's sizes may vary, and how they depend on each other."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from opvet.inputs.axes import Axis, Shape

Position = tuple[int, int]
"""An input, and one of its axes."""
Axes = Mapping[Position, Axis]
Accepts = Callable[[Axes, Mapping[str, int]], bool]
"""Whether the reference runs with these axes named and sized. Others keep the example's sizes."""

_MOST_AXES_TO_SPLIT = 6
_MOST_RELATED = 6
_SMALL = 5


class Dimensions:
    """Names the axes that the reference lets vary. At `sizes` they have the example's shapes."""

    def __init__(self, shapes: Sequence[Shape], accepts: Accepts, taken: Collection[str]) -> None:
        """No dimension gets a made-up name that is `taken`."""
        self._shapes, self._accepts, self._taken = shapes, accepts, taken
        self.axes: dict[Position, Axis] = {}
        self.sizes: dict[str, int] = {}
        self._offsets: Collection[Position] = ()

    def search(
        self,
        positions: Sequence[Position],
        offsets: Collection[Position],
        numbers: Mapping[int, str | None],
    ) -> None:
        """`offsets` are axes one longer than a count of sequences. `numbers` has the sizes that
        are also passed as plain numbers, each with its argument's name if it may follow."""
        self._offsets = offsets
        groups: dict[int, list[Position]] = defaultdict(list)
        for position in positions:
            if self._size(position) > 1 or position in offsets:
                groups[self._size(position)].append(position)
        for size, name in numbers.items():
            # A kernel may take its size from a number that the reference ignores.
            if (group := groups.pop(size, None)) and name and not self._try(group, keep=False):
                self._try(group, name)
        stuck = [group for group in groups.values() if not self._free(group)]
        stepped = [g for g in groups.values() if self._is_stepped(g)]
        self._relate(sorted([*stuck, *stepped], key=lambda group: self._size(group[0])))

    def _size(self, position: Position) -> int:
        return self._shapes[position[0]][position[1]] - (position in self._offsets)

    def _is_stepped(self, group: Sequence[Position]) -> bool:
        axes = {self.axes.get(position) for position in group}
        return len(axes) == 1 and any(axis and axis.factor > 1 for axis in axes)

    def _free(self, group: list[Position]) -> bool:
        """Let axes of one size vary: together, unless the example is merely square."""
        square = len({number for number, _ in group}) < len(group) <= _MOST_AXES_TO_SPLIT
        axes, sizes = dict(self.axes), dict(self.sizes)
        for part in _parts(group) if square else ():
            if self._try(part) and self._free([each for each in group if each not in part]):
                return True
            self.axes, self.sizes = dict(axes), dict(sizes)
        return self._try(group) or (square and any(map(self._try, _parts(group))))

    def _try(self, group: Sequence[Position], name: str | None = None, keep: bool = True) -> bool:
        """Make these axes multiples of one new dimension, in the smallest steps that work."""
        unit, new = min(map(self._size, group)), name or "_"
        if any(self._size(position) % unit for position in group):
            return False
        for step in (1,) if name else (step for step in range(1, unit + 1) if unit % step == 0):
            axes = {each: Axis(new, self._size(each) // unit * step) for each in group}
            if self._adopt(axes, {new: unit // step}, keep):
                return True
        return False

    def _adopt(self, new: Axes, sizes: Mapping[str, int], keep: bool = True) -> bool:
        """Take these axes if each new dimension can grow. A name that starts with _ is made up."""
        new = {p: replace(a, offset=a.offset + (p in self._offsets)) for p, a in new.items()}
        axes = self.axes | new
        used = {name for axis in axes.values() for name in axis.names}
        usual = {name: size for name, size in self.sizes.items() if name in used}
        small = {name: min(size, _SMALL) for name, size in usual.items()}

        def grows(name: str, others: Mapping[str, int]) -> bool:
            # Just above the example's size, as a window may need a minimum. A small one may
            # divide another by chance, twice.
            steps = (1, 2, 3) if sizes[name] < _SMALL else (1, 2)
            return all(
                self._accepts(axes, {**others, **sizes, name: sizes[name] + n}) for n in steps
            )

        if not all(grows(n, small) or (small != usual and grows(n, usual)) for n in sizes):
            return False
        if keep:
            numbered = (f"n{number or ''}" for number in itertools.count())
            fresh = (name for name in numbered if name not in usual and name not in self._taken)
            names = {name: next(fresh) if name.startswith("_") else name for name in sizes}
            self.sizes = usual | {names[name]: size for name, size in sizes.items()}
            self.axes |= {
                p: replace(
                    a, name=names.get(a.name, a.name), times=names.get(a.times or "", a.times)
                )
                for p, a in new.items()
            }
        return True

    def _relate(self, groups: list[list[Position]]) -> None:
        """Tie sizes that cannot vary alone: heads times width, query heads, or a width less one."""
        groups = groups[:_MOST_RELATED]
        for related in [*itertools.combinations(groups, 3), *itertools.combinations(groups, 2)]:
            *smaller, larger = related
            fresh = all(group in groups for group in related)
            stuck = fresh and any(group[0] not in self.axes for group in related)
            if stuck and (self._product(smaller, larger) or self._pair(smaller, larger)):
                groups = [group for group in groups if group not in related]

    def _product(self, factors: Sequence[list[Position]], product: list[Position]) -> bool:
        whole, first = self._size(product[0]), self._size(factors[0][0])
        second = self._size(factors[1][0]) if factors[1:] else whole // first
        axes = dict.fromkeys(product, Axis("_a", times="_b"))
        for name, group in zip(("_a", "_b"), factors, strict=False):
            axes |= dict.fromkeys(group, Axis(name))
        return first * second == whole and self._adopt(axes, {"_a": first, "_b": second})

    def _pair(self, smaller: Sequence[list[Position]], larger: list[Position]) -> bool:
        if len(smaller) > 1:
            return False
        size = self._size(smaller[0][0])
        offset = self._size(larger[0]) - size
        axes = dict.fromkeys(smaller[0], Axis("_")) | dict.fromkeys(
            larger, Axis("_", offset=offset)
        )
        return self._try([*smaller[0], *larger]) or (offset <= 2 and self._adopt(axes, {"_": size}))

    def free_ones(self, positions: Sequence[Position], binary: bool) -> None:
        """Let axes of size 1 be a dimension of their own, such as a batch, or broadcast.

        `binary` says that the inputs are two operands of one kind, as those of an addition are.
        """
        ones = [each for each in positions if self._shapes[each[0]][each[1]] == 1]
        for key in (lambda p: p[1], lambda p: (self._shapes[p[0]], p[1]), lambda p: p):
            groups: dict[object, list[Position]] = defaultdict(list)
            for position in ones:
                if position not in self.axes:
                    groups[key(position)].append(position)
            for group in groups.values():
                if not self._adopt(dict.fromkeys(group, Axis("_", broadcasts=True)), {"_": 1}):
                    self._tie(group, binary)
        if binary:
            self._broadcast_each_way(positions)

    def _tie(self, group: Sequence[Position], binary: bool) -> None:
        for number, axis in group:
            shape = self._shapes[number]
            # A vector in disguise, such as a bias or a scale for each row, is meant to stay one.
            disguised = sum(size > 1 for size in shape) < 2 or axis == len(shape) - 1
            if disguised and not binary:
                return
        for full in dict.fromkeys(a for a in self.axes.values() if not a.broadcasts):
            tied = dict.fromkeys(group, replace(full, broadcasts=True))
            if any(self._accepts(self.axes | tied, each) for each in self.unequal_sizes()):
                self.axes |= tied
                return

    def _broadcast_each_way(self, positions: Sequence[Position]) -> None:
        """Of two operands, if one is broadcast against the other, then either may be anywhere."""
        shared = {axis.name for axis in self.axes.values() if not axis.broadcasts}
        if any(a.broadcasts and a.name in shared for a in self.axes.values()):
            for number, place in positions:
                own, other = self.axes.get((number, place)), self.axes.get((1 - number, place))
                if own and other and own.name == other.name and not own.broadcasts:
                    one = {(number, place): Axis("_")}
                    if any(
                        self._accepts(self.axes | one, s | {"_": 1}) for s in self.unequal_sizes()
                    ):
                        self.axes[number, place] = replace(own, broadcasts=True)

    def unequal_sizes(self) -> list[dict[str, int]]:
        """Sizes that tell the dimensions apart: small ones, and ones near the example's."""
        order = sorted(self.sizes, key=self.sizes.__getitem__)
        primes = itertools.cycle((3, 5, 7, 11, 13, 17, 19, 23))
        near = {name: max(size, 2) for name, size in self.sizes.items()}
        return [dict(zip(order, primes, strict=False)), near]


def _parts(group: list[Position]) -> Iterator[list[Position]]:
    for count in range(1, len(group)):
        yield from (list(part) for part in itertools.combinations(group, count) if group[0] in part)
