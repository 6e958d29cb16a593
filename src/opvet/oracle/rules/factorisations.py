"""Factorisations, by LAPACK.

No rule bounds their errors element by element. A stable algorithm gives the exact factors of a
nearby matrix, so the radius here is a multiple of how far a few nearby matrices move them.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from opvet.dtypes import Array
from opvet.oracle.core.ball import SWEEP, Ball, Vjp, inexact, radius_or_zero, widen
from opvet.oracle.core.freedom import FreeStep, adjoint, hermitian

_NEARBY, _MARGIN = 3, 8
Factors = Sequence[Array]


def _over_upper(x: Array, upper: Array) -> Array:
    """x times the inverse of the adjoint, with NaN where that is singular."""
    singular = (np.diagonal(upper, 0, -2, -1) == 0).any(-1)[..., None, None]
    solved = np.linalg.solve(np.where(singular, np.eye(upper.shape[-1]), upper), adjoint(x))
    return np.where(singular, np.nan, adjoint(solved))


def _over_gaps(x: Array, values: Array) -> Array:
    gaps = values[..., None, :] - values[..., :, None]
    return np.asarray(x / np.where(np.eye(values.shape[-1]), np.inf, gaps))


def _diagonal(values: Array) -> Array:
    return np.asarray(values[..., None] * np.eye(values.shape[-1]))


def _qr_gradient(factors: Factors, upstream: Factors) -> Array:
    (q, r), (dq, dr), k = factors, upstream, factors[0].shape[-1]
    dq = dq + q @ r[..., k:] @ adjoint(dr[..., k:])
    middle = hermitian(r[..., :k] @ adjoint(dr[..., :k]) - adjoint(dq) @ q)
    return np.concatenate([_over_upper(dq + q @ middle, r[..., :k]), q @ dr[..., k:]], -1)


def _svd_gradient(factors: Factors, upstream: Factors) -> Array:
    (u, s, vh), (du, ds, dvh) = factors, upstream
    left, right = adjoint(u) @ du, vh @ adjoint(dvh)
    rows, columns = s[..., :, None], s[..., None, :]
    middle = _over_gaps((left - adjoint(left)) * columns + rows * (right - adjoint(right)), s * s)
    outside = (du - u @ left) / columns @ vh + u @ ((dvh - adjoint(right) @ vh) / rows)
    return np.asarray(u @ (middle + _diagonal(ds)) @ vh + outside)


def _eigh_gradient(factors: Factors, upstream: Factors) -> Array:
    (w, v), (dw, dv) = factors, upstream
    whole = v @ (_diagonal(dw) + _over_gaps(adjoint(v) @ dv, w)) @ adjoint(v)
    return np.asarray((whole + adjoint(whole)) / 2)


def _cholesky_gradient(factors: Factors, upstream: Factors) -> Array:
    middle = hermitian(adjoint(factors[0]) @ upstream[0]) / 2
    return _over_upper(adjoint(_over_upper(middle, adjoint(factors[0]))), adjoint(factors[0]))


def _lu_gradient(factors: Factors, upstream: Factors) -> Array:
    (p, lower, upper), (_, dl, du) = factors, upstream
    middle = np.tril(adjoint(lower) @ dl, -1) + np.triu(du @ adjoint(upper))
    return np.asarray(p @ np.linalg.solve(adjoint(lower), _over_upper(middle, upper)))


def _lu(x: Array) -> Factors:
    import scipy.linalg

    return [np.asarray(each, x.dtype) for each in scipy.linalg.lu(x)]


def _cholesky(x: Array) -> Factors:
    return [np.linalg.cholesky(x)]


_GRADIENTS = {
    "qr": _qr_gradient,
    "svd": _svd_gradient,
    "eigh": _eigh_gradient,
    "cholesky": _cholesky_gradient,
    "lu": _lu_gradient,
}


def factorise(kind: str, x: Ball, *, full: bool = False, upper: bool = False) -> list[Ball]:
    """`full` asks for square Q, U and V. `upper` says which triangle of x to read."""
    routines: dict[str, Callable[[Array], Factors]] = {
        "qr": functools.partial(np.linalg.qr, mode="complete" if full else "reduced"),
        "svd": functools.partial(np.linalg.svd, full_matrices=full),
        "eigh": np.linalg.eigh,
        "cholesky": _cholesky,
        "lu": _lu,
    }
    return _Factorisation(kind, routines[kind], inexact(x), upper).balls(full)


class _Factorisation:
    def __init__(
        self, kind: str, routine: Callable[[Array], Factors], x: Ball, upper: bool
    ) -> None:
        self._kind, self._routine, self._x = kind, routine, x
        whole = functools.partial(hermitian, upper=upper)
        self._read: Callable[[Array], Array] = whole if kind in ("eigh", "cholesky") else np.asarray
        self._matrices = self._read(x.value.astype(complex if x.complex else float))
        if not np.isfinite(self._matrices).all():
            raise np.linalg.LinAlgError("the matrix is not finite")
        self._factors = list(routine(self._matrices))
        self._unit = x.arithmetic.coarseness * (2 + max(x.shape[-2:]) ** 0.5)

    def balls(self, full: bool) -> list[Ball]:
        x, traits = self._x, SWEEP.get().traits
        traits.sums = True
        origins = traits.free(FreeStep(self._kind, self._matrices, self._factors))
        square = x.shape[-1] == x.shape[-2]
        known = not x.complex and (square or not (full or self._kind == "lu"))
        balls = []
        for number, value in enumerate(self._factors):
            radius = self._radius(value, [each[number] for each in self._nearby])
            ball = Ball(widen(value, x.arithmetic), x.arithmetic, radius)
            ball.origins = origins[number]
            is_permutation = self._kind == "lu" and not number
            balls.append(ball if is_permutation else ball.depends((x, self._vjp(number, known))))
        return balls

    @functools.cached_property
    def _nearby(self) -> list[Factors]:
        matrices, rng = self._matrices, np.random.default_rng(0)
        size = np.abs(matrices).max((-2, -1), keepdims=True, initial=0) * self._unit
        size = size + radius_or_zero(self._x.carried, self._x)
        changes = (self._read(rng.uniform(-1, 1, matrices.shape) * size) for _ in range(_NEARBY))
        try:
            return [self._with_our_signs(self._routine(matrices + each)) for each in changes]
        except (np.linalg.LinAlgError, ValueError):
            return [[each * np.nan for each in self._factors]]

    def _with_our_signs(self, factors: Factors) -> Factors:
        if self._kind not in ("svd", "eigh"):
            return factors
        factors, number = list(factors), int(self._kind == "eigh")
        overlap = (factors[number].conj() * self._factors[number]).sum(-2, keepdims=True)
        signs = np.where(overlap == 0, 1, np.sign(overlap))
        factors[number] = factors[number] * signs
        if self._kind == "svd":
            count = factors[1].shape[-1]
            factors[2][..., :count, :] *= adjoint(signs)[..., :count, :]
        return factors

    def _radius(self, value: Array, nearby: Sequence[Array]) -> Array:
        """One radius for each matrix, since errors of a factorisation spread over all of it."""
        axes = tuple(range(self._x.ndim - 2, value.ndim))
        moved = np.max([np.abs(each - value) for each in nearby], 0) + np.abs(value) * self._unit
        radius = _MARGIN * moved.max(axes, keepdims=True, initial=0)
        return np.where(np.isfinite(radius), radius, np.inf)

    def _vjp(self, number: int, known: bool) -> Vjp:
        def vjp(gradient: Ball, _: Ball) -> Ball:
            if not known:
                return Ball(np.zeros_like(self._x.value), gradient.arithmetic, np.asarray(np.inf))

            def at(factors: Factors, error: Array | float = 0) -> Array:
                upstream = [np.zeros_like(each) for each in factors]
                upstream[number] = np.asarray(gradient.value + error, float)
                return _GRADIENTS[self._kind](factors, upstream)

            rng, doubt = np.random.default_rng(0), radius_or_zero(gradient.carried, gradient)
            nearby = [at(each, rng.uniform(-1, 1, doubt.shape) * doubt) for each in self._nearby]
            value, arithmetic = at(self._factors), gradient.arithmetic
            return Ball(widen(value, arithmetic), arithmetic, self._radius(value, nearby))

        return vjp
