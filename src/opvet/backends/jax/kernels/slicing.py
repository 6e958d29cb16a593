import itertools
from typing import Any

import jax.numpy as jnp
from jax import Array


def split(x: Array, sizes: Any, axis: int) -> Any:
    return jnp.split(x, list(itertools.accumulate(sizes[:-1])), axis)


def diag(x: Array, offset: int) -> Array:
    return jnp.diag(x, offset)


def fill_diagonal(x: Array, value: Any) -> Array:
    return jnp.fill_diagonal(x, value, inplace=False)
