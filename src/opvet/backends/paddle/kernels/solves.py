from typing import Any

from paddle import Tensor, linalg

inv, det, solve = linalg.inv, linalg.det, linalg.solve


def slogdet(a: Tensor) -> Any:
    both = linalg.slogdet(a)
    return both[0], both[1].real() if a.is_complex() else both[1]


def solve_triangular(a: Tensor, b: Tensor, upper: bool, unit_diagonal: bool) -> Tensor:
    return linalg.triangular_solve(a, b, upper, unitriangular=unit_diagonal)


def cholesky_solve(factor: Tensor, b: Tensor, upper: bool) -> Tensor:
    return linalg.cholesky_solve(b, factor, upper)
