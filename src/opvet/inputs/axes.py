"""The size of an axis in terms of named dimensions, which several axes may share."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

Shape = tuple[int, ...]

_NAME = r"[^\W\d]\w*"
_AXIS = re.compile(rf"(?:([1-9]\d*)\*)?({_NAME})(?:\*({_NAME}))?([+-]\d+)?(\|1)?")


@dataclass(frozen=True)
class Axis:
    """Its size is factor * name * times + offset."""

    name: str
    factor: int = 1
    times: str | None = None
    offset: int = 0
    broadcasts: bool = False
    """Whether it may also have the size 1."""

    @staticmethod
    def parse(word: str) -> "Axis | int | None":
        """Read "n", "2*n", "h*g", "b+1", "b|1" or a fixed size. None for anything else."""
        if word.isascii() and word.isdigit():
            return int(word)
        if not (found := _AXIS.fullmatch(word)):
            return None
        return Axis(found[2], int(found[1] or 1), found[3], int(found[4] or 0), bool(found[5]))

    def __str__(self) -> str:
        product = "*".join([*[str(self.factor)] * (self.factor > 1), *self.names])
        return product + f"{self.offset:+}" * bool(self.offset) + "|1" * self.broadcasts

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.times) if self.times else (self.name,)

    @property
    def is_multiple(self) -> bool:
        """Whether it is just so many copies of one dimension."""
        return not (self.times or self.offset)

    def unit(self, sizes: Mapping[str, int]) -> int:
        """How much it grows with each step of `name`."""
        return self.factor * (sizes[self.times] if self.times else 1)

    def size(self, sizes: Mapping[str, int]) -> int:
        return max(sizes[self.name] * self.unit(sizes) + self.offset, 0)

    def solve(self, size: int, sizes: Mapping[str, int]) -> int:
        """The least value of `name` at which it has this size or more."""
        return -(-(size - self.offset) // max(self.unit(sizes), 1))
