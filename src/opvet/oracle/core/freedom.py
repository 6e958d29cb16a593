"""Steps of a reference that have more than one right answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opvet.dtypes import Array

POSITIONS = "positions"
"""The kind of a sort or a top-k, whose equal values may come in any order."""


@dataclass
class FreeStep:
    """A sort or a factorisation, as one run made it.

    Its results' elements have serial numbers, which follow them through moves and casts. So the
    checker can tell where in a kernel's results to look for them.
    """

    kind: str
    """POSITIONS, or the name of a factorisation."""
    operand: Array
    """For eigh and Cholesky, the whole Hermitian matrix that the step took it for."""
    results: Sequence[Array]
    axis: int = -1
    ordered: bool = True
    start: int = 1

    @property
    def stop(self) -> int:
        return self.start + sum(each.size for each in self.results)

    def serials(self) -> list[Array]:
        ends = np.cumsum([each.size for each in self.results])
        parts = np.split(np.arange(self.start, self.stop), ends[:-1])
        return [part.reshape(each.shape) for part, each in zip(parts, self.results, strict=True)]

    def locate(self, origins: Array) -> tuple[int, Array] | None:
        """Which of its results these serial numbers all belong to, and their flat places there."""
        start = self.start
        for number, each in enumerate(self.results):
            if origins.size and start <= origins.min() and origins.max() < start + each.size:
                return number, origins - start
            start += each.size
        return None


def adjoint(matrices: Array) -> Array:
    return np.conj(np.swapaxes(matrices, -1, -2))


def hermitian(matrices: Array, upper: bool = False) -> Array:
    """The matrices that one triangle of each stands for."""
    below = np.tril(adjoint(matrices) if upper else matrices, -1)
    diagonal = np.where(np.eye(matrices.shape[-1], dtype=bool), matrices.real, 0)
    return np.asarray(below + adjoint(below) + diagonal)
