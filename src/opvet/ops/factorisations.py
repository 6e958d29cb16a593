"""Factorisations. Their factors are judged by residuals and orthogonality, so signs are free."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opvet.dtypes import Array, DType
from opvet.inputs.specs import CallSpec, CaseSet, Family, TensorSpec, ValuePlan
from opvet.ops.operator import INEXACT, operator
from opvet.oracle.core.freedom import adjoint, hermitian
from opvet.oracle.frontends.numpy.factorisations import factors_of

_FORWARD = ValuePlan("normal", upstream=None)
Spectrum = Callable[[int, DType], Array]


def _apart(k: int, _: DType) -> Array:
    """Well conditioned, with gaps that leave the gradients sharp."""
    return np.linspace(4, 1, k)


def _graded(power: float) -> Spectrum:
    """Gram-Schmidt loses its orthogonality here, and so does a method that forms the square."""
    return lambda k, dtype: np.geomspace(1, dtype.unit**power, k)


_DEGENERATE: list[Spectrum] = [
    lambda k, _: np.ones(k),
    lambda k, _: _apart(k, _) * 1e3,
    lambda k, _: _apart(k, _) * 1e-3,
    _graded(0.3),
    _graded(0.6),
]
_SINGULAR: list[Spectrum] = [lambda k, _: np.arange(k) < k / 2, lambda k, _: np.zeros(k)]


def _matrices(form: str) -> Family:
    """`form` is "any", "hermitian" or "positive" for positive definite."""

    def family(dtype: DType) -> CaseSet:
        def orthonormal(rng: np.random.Generator, *shape: int) -> Array:
            parts = rng.standard_normal((2, *shape))
            return np.asarray(
                np.linalg.qr(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).Q
            )

        def spec(*shape: int, spectrum: Spectrum = _apart) -> CallSpec:
            def make(sizes: Mapping[str, int], rng: np.random.Generator) -> Any:
                *batch, n = sizes.values()
                m = batch.pop() if form == "any" else n
                left, values = orthonormal(rng, *batch, m, min(m, n)), spectrum(min(m, n), dtype)
                if form == "any":
                    return [left * values @ adjoint(orthonormal(rng, *batch, n, min(m, n)))], {}
                signs = 1 if form == "positive" else (-1) ** np.arange(n)
                return [hermitian(left * (values * signs) @ adjoint(left))], {}

            free = shape if form == "any" else (*shape[:-2], shape[-1])
            sizes = {f"d{axis}": size for axis, size in enumerate(free)}
            made = CallSpec(
                (TensorSpec(shape, (None,) * len(shape)),), dimensions=sizes, maker=make
            )
            return made if spectrum is _apart else made.using(_FORWARD)

        hard = _DEGENERATE + _SINGULAR * (form != "positive")
        oblong = [(7, 3), (3, 7), (2, 37, 5), (5, 1), (1, 5)] * (form == "any")
        return CaseSet(
            # A complex vector has any phase, so a gradient through it is not defined.
            plans=[_FORWARD if dtype.kind == "c" else ValuePlan("normal")],
            typical=[spec(3, 7, 7)],
            edges=[
                *(spec(*shape) for shape in [(1, 1), (2, 2), (2, 3, 4, 4), (33, 33), *oblong]),
                *(spec(3, 7, 7, spectrum=spectrum) for spectrum in hard),
            ],
            long=[spec(133, 133).using(_FORWARD), spec(70, 3, 3)],
        )

    return family


@operator(_matrices("any"), INEXACT)
def qr(x: Any) -> Any:
    """Reduced."""
    return np.linalg.qr(x)


@operator(_matrices("any"), INEXACT)
def svd(x: Any) -> Any:
    """Reduced: U, the falling singular values, and the adjoint of V."""
    return np.linalg.svd(x, full_matrices=False)


@operator(_matrices("any"), INEXACT)
def lu(x: Any) -> Any:
    """P, L and U with x = P L U, by partial pivoting."""
    return factors_of("lu", x)


@operator(_matrices("hermitian"), INEXACT)
def eigh(x: Any) -> Any:
    """The ascending eigenvalues, and the eigenvectors as columns."""
    return np.linalg.eigh(x)


@operator(_matrices("positive"), INEXACT)
def cholesky(x: Any) -> Any:
    """The lower factor."""
    return np.linalg.cholesky(x)
