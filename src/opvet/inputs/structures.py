"""Inputs whose values mean something together: segments, tables of positions, probabilities."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opvet.dtypes import Array
from opvet.inputs.axes import Axis, Shape

Extent = Axis | int
Rng = np.random.Generator

_TILES = (64, 32, 16, 8, 1)


def size_of(extent: Extent, sizes: Mapping[str, int]) -> int:
    return extent if isinstance(extent, int) else extent.size(sizes)


class Structure(ABC):
    """A rule that a tensor's values always keep to. Slicing would break it, so a problem that has
    one is shrunk by drawing it again."""

    @abstractmethod
    def impose(self, rows: Array, pattern: str, sizes: Mapping[str, int], rng: Rng) -> Array:
        """Turn a pattern's rows, which run along the last axis, into valid ones."""

    def needs(self, shape: Shape) -> tuple[Extent, int] | None:
        """An extent, and the least that it must be for a tensor of this shape."""
        return None


@dataclass(frozen=True)
class Positions(Structure):
    """Indices, such as labels, a page table or a permutation."""

    extent: Extent
    distinct: bool | Literal["rows"] = False

    def impose(self, rows: Array, pattern: str, sizes: Mapping[str, int], rng: Rng) -> Array:
        size = size_of(self.extent, sizes)
        if not self.distinct:
            return positions(pattern, rows.shape, size, rng)
        if self.distinct != "rows":
            return rng.permutation(size)[: rows.size].reshape(rows.shape)
        # Every token of a batch may go to the same few experts.
        among = rng.permutation(size)[: rows.shape[1] if pattern == "tied" else 64 + rows.shape[1]]
        return rng.permuted(np.tile(among, (len(rows), 1)), axis=1)[:, : rows.shape[1]]

    def needs(self, shape: Shape) -> tuple[Extent, int]:
        counted = shape[-1:] if self.distinct == "rows" else shape if self.distinct else ()
        return self.extent, math.prod(counted)


def positions(pattern: str, shape: Shape, size: int, rng: Rng, from_the_end: bool = False) -> Array:
    if pattern == "tied":
        # Many repeats of few positions, whose gradients must add up.
        return np.asarray(rng.integers(0, 1, shape, endpoint=True) * (size - 1))
    values = rng.integers(-size if from_the_end else 0, size - 1, shape, endpoint=True)
    values[:, -1] = size - 1
    return values


@dataclass(frozen=True)
class Segments(Structure):
    """The lengths of sequences. Each is at most `extent` in the style `lengths`. In the others
    they add up to it, and `offsets` and `ends` hold the running sums, with and without the 0."""

    style: Literal["offsets", "ends", "counts", "lengths"]
    extent: Extent
    base: int | None = None
    """Another input, whose sequences are each no longer than these."""
    same: bool = False
    """Whether they are just as long."""
    empties: bool = True

    def impose(self, rows: Array, pattern: str, sizes: Mapping[str, int], rng: Rng) -> Array:
        count, extent = rows.size - (self.style == "offsets"), size_of(self.extent, sizes)
        draw = _each_up_to if self.style == "lengths" else _adding_up_to
        empties = self.empties and pattern == "tied"
        return self.encode(draw(extent, count, pattern, empties, rng)).reshape(rows.shape)

    def needs(self, shape: Shape) -> tuple[Extent, int]:
        count = math.prod(shape) - (self.style == "offsets")
        return self.extent, 1 if self.style == "lengths" else count

    def encode(self, lengths: Array) -> Array:
        if self.style in ("counts", "lengths"):
            return lengths
        return np.cumsum(np.append(0, lengths))[self.style == "ends" :]

    def decode(self, values: Array) -> Array:
        if self.style in ("counts", "lengths"):
            return values.ravel()
        return np.diff(values.ravel(), prepend=0)[self.style == "offsets" :]

    def above(self, values: Array, base: Array, rng: Rng) -> Array:
        """Make each sequence at least as long as in `base`, which holds lengths."""
        own = self.decode(values)
        if self.same:
            lengths = base
        elif self.style == "lengths":
            lengths = np.maximum(own, base)
        else:
            # Queries may have no keys at all, where a pattern has left a sequence empty.
            least = base * (own > 0)
            lengths = least + rng.multinomial(own.sum() - least.sum(), own / own.sum())
        return self.encode(lengths).reshape(values.shape).astype(values.dtype)


def _each_up_to(most: int, count: int, pattern: str, empties: bool, rng: Rng) -> Array:
    lengths = rng.integers(1, most, count, endpoint=True)
    tile = next(tile for tile in (*_TILES[:-1], 4, 2, 1) if tile < most or tile == 1)
    if pattern in ("negative", "landmarks", "varied"):
        # On the edge of a tile, and for some patterns just beside it.
        beside = rng.integers(-1, 1, count, endpoint=True) * (pattern == "varied")
        lengths = np.clip(-(-lengths // tile) * tile + beside, 1, most)
    special = [0, 1, most] if empties else [most, 1] if count > 2 else [most] * (count - 1)
    lengths[rng.permutation(count)[: len(special)]] = special[:count]
    return lengths


def _adding_up_to(total: int, count: int, pattern: str, empties: bool, rng: Rng) -> Array:
    if empties and count > 1:
        some = _adding_up_to(total, (count + 1) // 2, "normal", False, rng)
        return rng.permutation(np.append(some, np.zeros(count // 2, int)))
    if pattern == "varied":
        # One prompt among single tokens, as when prefill and decoding share a batch.
        return rng.permutation(np.append(np.ones(count - 1, int), total - count + 1))
    tiles = _TILES if pattern in ("negative", "landmarks") else (1,)
    tile = next(tile for tile in tiles if (total - 1) // tile >= count - 1)
    cuts = (rng.permutation((total - 1) // tile)[: count - 1] + 1) * tile
    return np.diff(np.sort(cuts), prepend=0, append=total)


@dataclass(frozen=True)
class Rows(Structure):
    kind: str

    @np.errstate(all="ignore")
    def impose(self, rows: Array, pattern: str, sizes: Mapping[str, int], rng: Rng) -> Array:
        return np.asarray(ROWS[self.kind](rows))


def _log_probabilities(rows: Array) -> Array:
    shifted = rows - rows.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def _unit(rows: Array) -> Array:
    rows = np.where(rows.any(1, keepdims=True), rows, 1)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


ROWS: dict[str, Callable[[Array], Array]] = {
    "probabilities": lambda rows: np.exp(_log_probabilities(rows)),
    "log-probabilities": _log_probabilities,
    "unit": _unit,
    "ascending": np.sort,
    "descending": lambda rows: np.sort(rows)[:, ::-1],
    "halves": lambda rows: np.tile(rows[:, : (rows.shape[1] + 1) // 2], 2)[:, : rows.shape[1]],
    "pairs": lambda rows: rows[:, ::2].repeat(2, 1)[:, : rows.shape[1]],
}
"""Each makes rows of its kind. `halves` and `pairs` repeat their values, as RoPE's tables do."""


@dataclass(frozen=True)
class Choices(Structure):
    """A few values and no others, such as the 0 and -inf of an additive mask."""

    values: Sequence[float]

    def impose(self, rows: Array, pattern: str, sizes: Mapping[str, int], rng: Rng) -> Array:
        if pattern not in ("negative", "varied", "ascending", "descending"):
            return np.asarray(rng.choice(self.values, rows.shape))
        # Runs, as padding makes them: whole tiles then hold one value.
        runs = np.arange(rows.shape[1]) >= rng.integers(rows.shape[1], size=(len(rows), 1))
        first, last = rng.permutation(np.resize(self.values, max(len(self.values), 2)))[:2]
        return np.asarray(np.where(runs, last, first))
