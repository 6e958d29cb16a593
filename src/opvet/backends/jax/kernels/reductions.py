import jax.numpy as jnp
from jax import Array, lax, nn

sum, mean, max, var = jnp.sum, jnp.mean, jnp.max, jnp.var
logsumexp = nn.logsumexp
min, prod, std, nansum, vector_norm = jnp.min, jnp.prod, jnp.std, jnp.nansum, jnp.linalg.vector_norm
all, any, count_nonzero = jnp.all, jnp.any, jnp.count_nonzero
diff = jnp.diff


def cumsum(x: Array, axis: int) -> Array:
    # jnp.cumsum is documented to keep a narrow integer type. This is the Array API's.
    return jnp.cumulative_sum(jnp.atleast_1d(x), axis=axis)


def cumprod(x: Array, axis: int) -> Array:
    # JAX documents that a narrow integer type is kept unless another is given.
    return jnp.cumprod(x, axis, {"i": int, "u": jnp.uint}.get(x.dtype.kind))


def cummax(x: Array, axis: int) -> Array:
    return lax.cummax(x, axis % x.ndim)


def cummin(x: Array, axis: int) -> Array:
    return lax.cummin(x, axis % x.ndim)


def logcumsumexp(x: Array, axis: int) -> Array:
    return lax.cumlogsumexp(x, axis % x.ndim)
