"""The branches of one source file."""

from collections.abc import Callable, Iterable, Iterator
from typing import Self

from msgspec import Struct

NOT_EVALUATED = -1
"""The count of a branch whose condition was never reached."""

BranchSite = tuple[int, bytes, bytes]
"""A line, and what lcov calls the block and the branch."""


class Branches(Struct):
    """Kept as columns: a C++ file has more branches than lines, and the same ones in each run."""

    lines: list[int] = []
    blocks: list[bytes] = []
    arms: list[bytes] = []
    counts: list[int] = []

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def taken(self) -> int:
        return len(self.counts) - self.counts.count(0) - self.counts.count(NOT_EVALUATED)

    def sites(self) -> Iterator[BranchSite]:
        return zip(self.lines, self.blocks, self.arms, strict=True)

    def add(self, line: int, block: bytes, arm: bytes, count: int) -> None:
        self.lines.append(line)
        self.blocks.append(block)
        self.arms.append(arm)
        self.counts.append(count)

    def add_line(self, line: int, counts: Iterable[int]) -> None:
        """Add a line's branches, from a producer that has no names for them."""
        for index, count in enumerate(counts):
            self.add(line, b"0", b"%d" % index, count)

    def absorb(self, other: Self) -> None:
        """Add another run's counts. A site may then recur, until the branches are `settled`."""
        if (self.lines, self.blocks, self.arms) == (other.lines, other.blocks, other.arms):
            self.counts = _sums(self.counts, other.counts)
        else:
            self.lines += other.lines
            self.blocks += other.blocks
            self.arms += other.arms
            self.counts += other.counts

    def settled(self) -> Self:
        """Return the branches with each site once, by line."""
        if self.lines == sorted(self.lines) and len(set(self.sites())) == len(self):
            return self
        totals: dict[BranchSite, int] = {}
        for site, count in zip(self.sites(), self.counts, strict=True):
            totals[site] = _sums([totals[site]], [count])[0] if site in totals else count
        return self._of(sorted(totals.items(), key=lambda row: row[0][0]))

    def where(self, keep: Callable[[BranchSite], bool]) -> Self:
        return self._of(
            [row for row in zip(self.sites(), self.counts, strict=True) if keep(row[0])]
        )

    @classmethod
    def _of(cls, rows: list[tuple[BranchSite, int]]) -> Self:
        if not rows:
            return cls()
        sites, counts = zip(*rows, strict=True)
        lines, blocks, arms = map(list, zip(*sites, strict=True))
        return cls(lines, blocks, arms, list(counts))


def _sums(ours: list[int], theirs: list[int]) -> list[int]:
    return [a if b < 0 else b if a < 0 else a + b for a, b in zip(ours, theirs, strict=True)]
