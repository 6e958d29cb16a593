from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array

qr = jnp.linalg.qr
eigh = jnp.linalg.eigh
cholesky = jnp.linalg.cholesky


def svd(x: Array) -> Any:
    return jnp.linalg.svd(x, full_matrices=False)


def lu(x: Array) -> Any:
    if x.ndim > 2:
        return jax.vmap(lu)(x)
    # As in SciPy, the permutation of a complex matrix is real.
    permutation, lower, upper = jax.scipy.linalg.lu(x)
    return permutation.astype(x.dtype), lower, upper
