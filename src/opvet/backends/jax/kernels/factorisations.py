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
    return jax.vmap(lu)(x) if x.ndim > 2 else jax.scipy.linalg.lu(x)
