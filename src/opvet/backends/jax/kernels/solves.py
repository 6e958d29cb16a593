from jax import Array, lax, scipy
from jax.numpy import linalg

inv, det, slogdet, solve = linalg.inv, linalg.det, linalg.slogdet, linalg.solve


def solve_triangular(a: Array, b: Array, upper: bool, unit_diagonal: bool) -> Array:
    options = {"left_side": True, "lower": not upper, "unit_diagonal": unit_diagonal}
    return lax.linalg.triangular_solve(a, b, **options)


def cholesky_solve(factor: Array, b: Array, upper: bool) -> Array:
    return scipy.linalg.cho_solve((factor, not upper), b)
