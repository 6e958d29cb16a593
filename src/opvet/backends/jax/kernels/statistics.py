"""Reductions, scans, searching and sorting. JAX gives some positions as int32, even with x64."""

import jax.numpy as jnp
from jax import Array, lax

min, prod, std, nansum, vector_norm = jnp.min, jnp.prod, jnp.std, jnp.nansum, jnp.linalg.vector_norm
all, any, count_nonzero = jnp.all, jnp.any, jnp.count_nonzero
diff = jnp.diff
argmax, argmin, where, nonzero, sort = jnp.argmax, jnp.argmin, jnp.where, jnp.nonzero, jnp.sort


def cumprod(x: Array, axis: int) -> Array:
    # JAX documents that a narrow integer type is kept unless another is given.
    return jnp.cumprod(x, axis, {"i": int, "u": jnp.uint}.get(x.dtype.kind))


def cummax(x: Array, axis: int) -> Array:
    return lax.cummax(x, axis % x.ndim)


def cummin(x: Array, axis: int) -> Array:
    return lax.cummin(x, axis % x.ndim)


def logcumsumexp(x: Array, axis: int) -> Array:
    return lax.cumlogsumexp(x, axis % x.ndim)


def searchsorted(x1: Array, x2: Array, side: str) -> Array:
    return jnp.searchsorted(x1, x2, side).astype(int)


def argsort(x: Array, axis: int, descending: bool) -> Array:
    return jnp.argsort(x, axis, descending=descending).astype(int)


def topk(x: Array, k: int, axis: int) -> tuple[Array, Array]:
    values, positions = lax.top_k(x, k, axis=axis)
    return values, positions.astype(int)
