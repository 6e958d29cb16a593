"""Factorisations, by their residuals, their orthogonality and their form, as LAPACK's tests go.

Where a reference returns only some of the factors, the kernel's are given its signs instead, and
the error models judge them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opvet.checking.compare.assessment import Assessment
from opvet.checking.compare.criteria.trial import Trial
from opvet.checking.compare.findings import Finding, Kind, percent
from opvet.dtypes import Array
from opvet.oracle.core.freedom import POSITIONS, FreeStep, adjoint
from opvet.oracle.core.properties import TF32
from opvet.oracle.sampled import Part

_SAME_VECTOR = 0.99
"""Vectors that overlap less belong to a repeated value, and so have no gradient to compare."""


class Flaw(NamedTuple):
    """How far each matrix is from one property, relative to its size."""

    text: str
    sizes: Array


def _norms(matrices: Array) -> Array:
    return np.asarray(np.linalg.norm(matrices, axis=(-2, -1)))


def _residual(text: str, product: Array, matrices: Array, size: Array | None = None) -> Flaw:
    size = _norms(matrices if size is None else size)
    return Flaw(f"{text} is not the matrix", _norms(product - matrices) / np.maximum(size, 1))


def _orthonormal(name: str, columns: Array) -> Flaw:
    errors = np.linalg.norm(adjoint(columns) @ columns - np.eye(columns.shape[-1]), axis=-1)
    return Flaw(f"{name} are not orthonormal", errors.max(-1, initial=0))


def _upper(text: str, matrices: Array) -> Flaw:
    return Flaw(text, _norms(np.tril(matrices, -1)) / np.maximum(_norms(matrices), 1))


def _ascending(text: str, values: Array) -> Flaw:
    return Flaw(text, (-np.diff(values.real)).max(-1, initial=0))


def _qr(a: Array, q: Array, r: Array) -> Iterator[Flaw]:
    yield _residual("Q R", q @ r, a)
    yield _orthonormal("the columns of Q", q)
    yield _upper("R is not upper triangular", r)


def _svd(a: Array, u: Array, s: Array, vh: Array) -> Iterator[Flaw]:
    k = s.shape[-1]
    yield _residual("U S Vh", u[..., :k] * s[..., None, :] @ vh[..., :k, :], a)
    yield _orthonormal("the columns of U", u)
    yield _orthonormal("the rows of Vh", adjoint(vh))
    falling = np.concatenate([s, np.zeros_like(s[..., :1])], -1)
    yield _ascending("the singular values do not fall toward zero", -falling)


def _eigh(a: Array, w: Array, v: Array) -> Iterator[Flaw]:
    yield _residual("V diag(w) Vh", v * w[..., None, :] @ adjoint(v), a)
    yield _orthonormal("the eigenvectors", v)
    yield _ascending("the eigenvalues do not ascend", w)


def _cholesky(a: Array, lower: Array) -> Iterator[Flaw]:
    yield _residual("L Lh", lower @ adjoint(lower), a)
    yield _upper("the factor is not triangular", adjoint(lower))
    diagonal = np.diagonal(lower, 0, -2, -1)
    yield Flaw("the diagonal is not positive", np.abs(diagonal - np.abs(diagonal)).max(-1))


def _lu(a: Array, p: Array, lower: Array, upper: Array) -> Iterator[Flaw]:
    yield Flaw("P is no permutation", _orthonormal("", p).sizes + _norms(p * (p - 1)))
    yield _residual("P L U", p @ lower @ upper, a, np.abs(lower) @ np.abs(upper))
    yield _upper("U is not upper triangular", upper)
    yield Flaw("L is not unit lower triangular", _norms(np.triu(lower) - np.eye(*lower.shape[-2:])))
    # A complex pivot may be chosen by the sum of its parts' sizes.
    most = 2**0.5 if a.dtype.kind == "c" else 1
    yield Flaw("a pivot is not its column's largest", np.abs(lower).max((-2, -1)) / most - 1)


def _unpacked(packed: Array, pivots: Array) -> list[Array]:
    """From LAPACK's form, which lists the swaps of rows, counted from 1."""
    (m, n), k = packed.shape[-2:], pivots.shape[-1]
    permutations = np.tile(np.eye(m), (*packed.shape[:-2], 1, 1))
    for index in np.ndindex(pivots.shape):
        swap, matrix = [index[-1], pivots[index].real - 1], permutations[index[:-1]]
        if 0 <= swap[1] < m:
            matrix[:, np.array(swap, int)] = matrix[:, np.array(swap[::-1], int)]
        else:
            matrix[...] = np.nan
    return [permutations, np.tril(packed[..., :k], -1) + np.eye(m, k), np.triu(packed[..., :k, :n])]


_DEFINITIONS: dict[str, tuple[Callable[..., Iterator[Flaw]], Sequence[float]]] = {
    "qr": (_qr, (0, 1)),
    "svd": (_svd, (0, 1, 0)),
    "eigh": (_eigh, (1, 0)),
    "cholesky": (_cholesky, (0.5,)),
    "lu": (_lu, (0, 0, 1)),
}
"""With the power of the matrix's scale that each factor has."""
_VECTORS = {"qr": (0, 1), "svd": (0, 2), "eigh": (1, None), "eig": (1, None)}
"""Which factor's columns may have any sign, and which factor's rows then change with them."""


@np.errstate(all="ignore")
def judge(trial: Trial) -> None:
    for number, step in enumerate(trial.expected.forward_run.forward.free_steps):
        if step.kind != POSITIONS and (factors := _Factors(trial, step, number)).places:
            factors.judge()


class _Factors:
    """One factorisation's factors, put together again from the kernel's results."""

    def __init__(self, trial: Trial, step: FreeStep, number: int) -> None:
        self._trial, self._step, self._number = trial, step, number
        run, kind = trial.expected.forward_run, np.result_type(*step.results, float)
        self._got = [np.zeros(each.shape, kind) for each in step.results]
        self._returned = [np.zeros(each.shape, bool) for each in step.results]
        self.places: dict[int, tuple[int, Array, bool]] = {}
        """By result: its factor, its elements' places there, and whether they are conjugated."""
        for position, origins in run.origins.items():
            if found := step.locate(origins):
                (factor, slots), part = found, Part(False, position)
                want = run.tensors[part]
                conjugated = bool((want.imag * step.results[factor].flat[slots].imag).sum() < 0)
                self.places[position] = factor, slots, conjugated
                got = trial.got[part]
                self._got[factor].flat[slots] = got.conj() if conjugated else got
                self._returned[factor].flat[slots] = True

    def judge(self) -> None:
        trial, kind = self._trial, self._step.kind
        whole = all(each.size and each.all() for each in self._returned)
        if whole and kind != "eig":
            self._by_definition()
        if kind in _VECTORS:
            self._align()
        elif kind.endswith("lu") and whole:
            pivots = int(kind != "lu")
            if not np.array_equal(self._got[pivots], self._step.results[pivots]):
                trial.leave_out_gradients()
        elif trial.expected.rules.from_catalogue:
            self._take_the_symmetric_part()

    @cached_property
    def _limit(self) -> float:
        """Several times what LAPACK needs, as Jacobi's method needs more. The errors of equal
        elements add up as their number does."""
        trial, rules = self._trial, self._trial.expected.rules
        limit = (64 + 4 * max(self._step.operand.shape[-2:])) * rules.arithmetic(False).working.unit
        held = max(trial.dtypes[Part(False, i)].unit for i in self.places if self._is_real(i))
        return float(limit + 8 * max(held, 2.0**-10 * (TF32 in rules.properties)))

    def _is_real(self, position: int) -> bool:
        return self._trial.dtypes[Part(False, position)].inexact

    def _by_definition(self) -> None:
        trial, step = self._trial, self._step
        factors = _unpacked(*self._got) if step.kind == "packed lu" else self._got
        flaws_of, powers = _DEFINITIONS[step.kind.removeprefix("packed ")]
        batch, arithmetic = step.operand.shape[:-2], trial.expected.rules.arithmetic(False)
        # The largest element becomes 1, so that no norm overflows.
        top = np.abs(step.operand).max((-2, -1))
        scale = np.where(top > 0, top, 1)

        def scaled(values: Array, power: float) -> Array:
            return np.asarray(
                values / scale.reshape(batch + (1,) * (values.ndim - len(batch))) ** power
            )

        matrices = scaled(step.operand, 1)
        doubt = _norms(scaled(trial.operand_error(self._number), 1))
        limits = self._limit + 8 * doubt / np.maximum(_norms(matrices), 1)
        limits = (
            limits
            + 4 * max(arithmetic.tiny, arithmetic.stored.smallest) / scale * matrices.shape[-1]
        )
        known = np.isfinite(top) & (limits < 1) & (top < arithmetic.stored.largest / 1024)
        resolution = float(np.median(limits)) if known.any() else None
        for position in self.places:
            count = int(known.mean() * trial.got[Part(False, position)].size)
            trial.settled[Part(False, position)] = Assessment([], count, resolution)
        for text, sizes in flaws_of(matrices, *map(scaled, factors, powers)):
            ratios = np.where(known, np.nan_to_num(sizes / limits, nan=np.inf), 0)
            if ratios.max() > 1:
                at = np.unravel_index(np.argmax(ratios), ratios.shape)
                self._fail(text, list(map(int, at)), float(sizes[at]), float(limits[at]))
                return

    def _fail(self, text: str, at: list[int], size: float, limit: float) -> None:
        where, position = f" in matrix {at}" * bool(at), min(self.places)
        if np.isfinite(size):
            summary = f"{text}{where}: off by {percent(size)}; rounding explains {percent(limit)}"
            finding = Finding(Kind.VALUE, False, summary, "", position)
            finding.clarity = min(int(size / limit), finding.clarity)
            finding.size = {"error": min(size, 1), "excess": min(size, 1) / limit}
        else:
            finding = Finding(
                Kind.SPURIOUS, False, f"the factors are not finite{where}", "", position
            )
        self._trial.settled[Part(False, position)] = Assessment([finding])

    def _align(self) -> None:
        trial, step, (columns, rows) = self._trial, self._step, _VECTORS[self._step.kind]
        factors, want = list(self._got), step.results
        sources = [np.arange(each.size).reshape(each.shape) for each in factors]
        if step.kind == "eig" and self._returned[0].all():
            order = _matching(factors[0], want[0])
            orders = [order, order[..., None, :]]
            sources = [np.take_along_axis(*pair, -1) for pair in zip(sources, orders, strict=False)]
            factors = [each.flat[source] for each, source in zip(factors, sources, strict=True)]
        signs = [np.ones(each.shape) for each in factors]
        if len(factors) > columns:
            overlap = self._overlaps(factors, columns, rows)
            turn = np.where(np.abs(overlap) > 0, np.sign(overlap), 1)
            if factors[columns].size:
                signs[columns] = signs[columns] * turn[..., None, : factors[columns].shape[-1]]
            if rows is not None and factors[rows].size:
                signs[rows] = signs[rows] * turn[..., : factors[rows].shape[-2], None].conj()
            count = min(step.operand.shape[-2:])
            settled = any(Part(False, i) in trial.settled for i in self.places)
            if settled and not (np.abs(overlap[..., :count]) > _SAME_VECTOR).all():
                return trial.leave_out_gradients()
        if step.kind == "eigh" and trial.expected.rules.from_catalogue:
            self._take_the_symmetric_part()
        moved = any((np.diff(each.ravel()) != 1).any() for each in sources)
        if moved or any((each != 1).any() for each in signs):
            trial.rearrange({i: self._change(i, sources, signs) for i in self.places})
            if any(each.imag.any() for each in signs):
                # A gradient that depends on a complex vector's phase is not defined.
                trial.leave_out_gradients()
        return None

    def _overlaps(self, factors: Sequence[Array], columns: int, rows: int | None) -> Array:
        """Of each of the kernel's vectors with the reference's, from whichever side it returns."""
        want, size = self._step.results, max(self._step.operand.shape[-2:])
        if self._returned[columns].any() or rows is None:
            overlap = (factors[columns].conj() * want[columns]).sum(-2)
        else:
            overlap = (factors[rows] * want[rows].conj()).sum(-1)
        return np.pad(overlap, [(0, 0)] * (overlap.ndim - 1) + [(0, size - overlap.shape[-1])])

    def _change(
        self, position: int, sources: Sequence[Array], signs: Sequence[Array]
    ) -> Callable[[Array], Array]:
        factor, slots, conjugated = self.places[position]

        def change(values: Array) -> Array:
            whole = np.zeros(sources[factor].size, values.dtype)
            whole[slots] = values
            turn = signs[factor].flat[slots].conj() if conjugated else signs[factor].flat[slots]
            turn = turn if values.dtype.kind == "c" else turn.real
            return np.asarray(whole[sources[factor].flat[slots]] * turn, values.dtype)

        return change

    def _take_the_symmetric_part(self) -> None:
        """A kernel that reads one triangle may put all of the gradient there."""
        if (gradient := self._trial.got.get(Part(True, 0))) is not None:
            self._trial.got[Part(True, 0)] = (gradient + adjoint(gradient)) / 2


def _matching(got: Array, want: Array) -> Array:
    """For each of the reference's eigenvalues, which of the kernel's stands for it."""
    from scipy.optimize import linear_sum_assignment

    order = np.empty(want.shape, int)
    for index in np.ndindex(want.shape[:-1]):
        distances = np.abs(want[index][:, None] - got[index])
        order[index] = linear_sum_assignment(np.nan_to_num(distances, nan=1e300, posinf=1e300))[1]
    return order
