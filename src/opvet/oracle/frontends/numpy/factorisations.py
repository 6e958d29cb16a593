"""NumPy's factorisations."""

from typing import Any

import numpy as np

from opvet.oracle.frontends.numpy.traced import FUNCTIONS, Traced
from opvet.oracle.rules.factorisations import factorise


def factors_of(kind: str, x: Traced, **options: bool) -> tuple[Any, ...]:
    return tuple(map(Traced, factorise(kind, x.ball, **options)))


def _qr(x: Traced, mode: str = "reduced") -> Any:
    factors = factors_of("qr", x, full=mode == "complete")
    return factors[1] if mode == "r" else factors


def _svd(x: Traced, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    factors = factors_of("svd", x, full=full_matrices and compute_uv)
    return factors if compute_uv else factors[1]


def _eigh(x: Traced, UPLO: str = "L") -> Any:
    return factors_of("eigh", x, upper=UPLO.upper() == "U")


def _cholesky(x: Traced, *, upper: bool = False) -> Any:
    (lower,) = factors_of("cholesky", x, upper=upper)
    return np.conj(lower.mT) if upper else lower


FUNCTIONS.update(
    {
        np.linalg.qr: _qr,
        np.linalg.svd: _svd,
        np.linalg.svdvals: lambda x: _svd(x, compute_uv=False),
        np.linalg.eigh: _eigh,
        np.linalg.eigvalsh: lambda x, UPLO="L": _eigh(x, UPLO)[0],
        np.linalg.cholesky: _cholesky,
    }
)
