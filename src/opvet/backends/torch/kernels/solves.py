from typing import Any

import torch
from torch import Tensor, linalg

inv, det, slogdet, solve = linalg.inv, linalg.det, linalg.slogdet, linalg.solve


def solve_triangular(a: Tensor, b: Tensor, upper: bool, unit_diagonal: bool) -> Any:
    return linalg.solve_triangular(a, b, upper=upper, unitriangular=unit_diagonal)


def cholesky_solve(factor: Tensor, b: Tensor, upper: bool) -> Tensor:
    return torch.cholesky_solve(b, factor, upper)
