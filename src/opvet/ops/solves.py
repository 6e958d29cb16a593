"""Linear systems, inverses and determinants.

Every matrix is well conditioned, since a bound grows with the condition number.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opvet.dtypes import Array
from opvet.inputs.axes import Shape
from opvet.inputs.plans import each
from opvet.inputs.specs import CallSpec, Family, TensorSpec, in_every_dtype, named
from opvet.inputs.structures import Rng, Structure
from opvet.ops.operator import INEXACT, operator
from opvet.oracle.conventions import unspecified

_PLANS = [*each("normal", "tied"), *each("normal", others="varied, huge, small, sparse")]
_LARGE = 67
"""Past 64, where LAPACK begins to work in blocks."""


@dataclass(frozen=True)
class Matrices(Structure):
    """Each row of values becomes a square matrix of some kind."""

    make: Callable[[Array, str], Array]

    def impose(self, rows: Array, pattern: str, sizes: Mapping[str, int], rng: Rng) -> Array:
        n = math.isqrt(rows.shape[1])
        return self.make(rows.reshape(-1, n, n), pattern).reshape(rows.shape)


def _dominated(matrices: Array, pattern: str) -> Array:
    """A diagonal of either sign that outweighs both triangles."""
    n = matrices.shape[-1]
    outweighing = np.where(matrices.real < 0, -1, 1) + matrices / 8
    return np.where(np.eye(n, dtype=bool), outweighing, matrices / (4 * math.sqrt(n)))


def _general(matrices: Array, pattern: str) -> Array:
    n = matrices.shape[-1]
    if pattern == "tied":
        # With zeros all along the diagonal, nothing works without pivoting.
        shifted = np.roll(_dominated(matrices, pattern), 1, -1)
        return shifted * (1 - np.eye(n)) if n > 1 else shifted
    left, _, right = np.linalg.svd(matrices)
    return np.asarray(left * np.geomspace(1.75, 0.625, n) @ right)


def _lower_factor(matrices: Array, pattern: str) -> Array:
    out = np.tril(_dominated(matrices, pattern))
    return np.where(np.eye(out.shape[-1], dtype=bool), np.abs(out), out)


def _upper_factor(matrices: Array, pattern: str) -> Array:
    return np.matrix_transpose(_lower_factor(matrices, pattern))


def _square(batch: Shape, n: int, make: Callable[[Array, str], Array]) -> TensorSpec:
    names = " ".join([*"ab"[: len(batch)], "n", "n"])
    return named((*batch, n, n), names, along=(-2, -1), structure=Matrices(make))


def _system(
    batch: Shape, n: int, columns: int, make: Callable[[Array, str], Array], **attributes: bool
) -> CallSpec:
    sides = named((*batch, n, columns), " ".join([*"ab"[: len(batch)], "n", "k"]), along=(-2,))
    return CallSpec((_square(batch, n, make), sides), attributes)


def _alone(batch: Shape, n: int) -> CallSpec:
    return CallSpec((_square(batch, n, _general),))


_SQUARES: Family = in_every_dtype(
    _PLANS,
    _alone((67,), 6),
    # Small sizes often have closed formulas.
    *(_alone(batch, n) for batch, n in (((), 1), ((2, 3), 2), ((5,), 3), ((0,), 3))),
    long=_alone((), _LARGE),
)


@operator(_SQUARES, INEXACT)
def inv(a: Any) -> Any:
    return np.linalg.inv(a)


@operator(_SQUARES, INEXACT)
def det(a: Any) -> Any:
    return np.linalg.det(a)


@operator(_SQUARES, INEXACT)
def slogdet(a: Any) -> Any:
    """The determinant's sign, and the logarithm of its size."""
    return tuple(np.linalg.slogdet(a))


@operator(
    in_every_dtype(
        _PLANS,
        _system((3,), 9, 5, _general),
        _system((), 1, 3, _general),
        _system((2, 3), 3, 3, _general),
        _system((0,), 3, 2, _general),
        long=_system((), _LARGE, 1, _general),
    ),
    INEXACT,
)
def solve(a: Any, b: Any) -> Any:
    return np.linalg.solve(a, b)


@operator(
    in_every_dtype(
        _PLANS,
        _system((3,), 9, 5, _dominated, upper=True, unit_diagonal=False),
        _system((2, 3), 3, 3, _dominated, upper=False, unit_diagonal=True),
        _system((), 4, 1, _dominated, upper=True, unit_diagonal=True),
        long=_system((), _LARGE, 2, _dominated, upper=False, unit_diagonal=False),
    ),
    INEXACT,
)
def solve_triangular(a: Any, b: Any, *, upper: bool, unit_diagonal: bool = False) -> Any:
    """The other triangle is not read, and with `unit_diagonal` nor is the diagonal."""
    a = np.triu(a) if upper else np.tril(a)
    diagonal = np.eye(a.shape[-1], dtype=bool)
    return np.linalg.solve(np.where(diagonal, 1, a) if unit_diagonal else a, b)


@operator(
    in_every_dtype(
        _PLANS,
        _system((3,), 9, 5, _lower_factor, upper=False),
        _system((2, 3), 3, 3, _upper_factor, upper=True),
        long=_system((), _LARGE, 1, _upper_factor, upper=True),
    ),
    INEXACT,
)
def cholesky_solve(factor: Any, b: Any, *, upper: bool = False) -> Any:
    """Solve with the matrix whose Cholesky factor is given."""
    lower = np.conj(np.matrix_transpose(factor)) if upper else factor
    # Frameworks differ on whether the zeros of the other triangle get a gradient.
    lower = np.tril(unspecified(~np.tri(lower.shape[-1], dtype=bool), lower))
    return np.linalg.solve(np.conj(np.matrix_transpose(lower)), np.linalg.solve(lower, b))
