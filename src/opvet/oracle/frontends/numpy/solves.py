"""Rules for np.linalg's solutions, inverses and determinants."""

from typing import Any, NamedTuple

import numpy as np

from opvet.oracle.frontends.numpy.shapes import implements
from opvet.oracle.frontends.numpy.traced import Traced, balls_of
from opvet.oracle.rules import solves


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    if np.ndim(b) == 1:
        return _solve(a, b[:, None])[..., 0]
    return Traced(solves.solve(*balls_of(a, b)))


@implements(np.linalg.inv)
def _inv(a: Traced) -> Traced:
    return Traced(solves.inverse(a.ball))


@implements(np.linalg.det)
def _det(a: Traced) -> Any:
    sign, logarithm = map(Traced, solves.log_determinant(a.ball))
    return sign * np.exp(logarithm)


@implements(np.linalg.slogdet)
def _slogdet(a: Traced) -> SlogdetResult:
    sign, logarithm = map(Traced, solves.log_determinant(a.ball))
    if not a.ball.complex:
        return SlogdetResult(sign, logarithm)
    return SlogdetResult(sign * np.exp(1j * logarithm.imag), logarithm.real)
