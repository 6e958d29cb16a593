from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array

qr = jnp.linalg.qr
lu = jax.scipy.linalg.lu
eigh = jnp.linalg.eigh
cholesky = jnp.linalg.cholesky


def svd(x: Array) -> Any:
    return jnp.linalg.svd(x, full_matrices=False)
