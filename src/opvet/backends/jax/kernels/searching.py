"""JAX gives some positions as int32, even with x64."""

import jax.numpy as jnp
from jax import Array, lax

argmax, argmin, where, nonzero, sort = jnp.argmax, jnp.argmin, jnp.where, jnp.nonzero, jnp.sort


def searchsorted(x1: Array, x2: Array, side: str) -> Array:
    return jnp.searchsorted(x1, x2, side).astype(int)


def argsort(x: Array, axis: int, descending: bool) -> Array:
    return jnp.argsort(x, axis, descending=descending).astype(int)


def topk(x: Array, k: int, axis: int) -> tuple[Array, Array]:
    values, positions = lax.top_k(x, k, axis=axis)
    return values, positions.astype(int)
