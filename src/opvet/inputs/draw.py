"""What a pattern of values is given to draw with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opvet.dtypes import Array, DType


@dataclass
class Draw:
    """A request for `rows` rows of `n` values, for the input at `position`."""

    rng: np.random.Generator
    rows: int
    n: int
    dtype: DType
    position: int = 0
    mentioned: Sequence[float] = ()

    def normal(self) -> Array:
        return self.rng.standard_normal((self.rows, self.n))

    def uniform(self, low: float, high: float) -> Array:
        return self.rng.uniform(low, high, (self.rows, self.n))

    def whole(self, low: int, high: int) -> Array:
        return self.rng.integers(low, high, (self.rows, self.n), endpoint=True)

    def signed(self, sizes: Array) -> Array:
        return np.asarray(np.copysign(sizes, self.uniform(-1, 1)))

    def powers(self, low: float, high: float) -> Array:
        """Magnitudes spread evenly over exponents, given as parts of the type's range."""
        return np.asarray(np.exp2(self.uniform(low, high) * self.dtype.max_exponent))

    def crossed(self, table: Array) -> Array:
        """Cycle through a table so that two inputs meet in every pair of its values."""
        count = self.rows * self.n
        if count < len(table):
            return self.rng.choice(table, (self.rows, self.n))
        steps = np.arange(count)
        picks = (steps + self.position * (steps // len(table))) % len(table)
        return table[picks].reshape(self.rows, self.n)


Pattern = Callable[[Draw], Array]
