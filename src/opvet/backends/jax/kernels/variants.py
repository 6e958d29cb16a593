import jax.numpy as jnp
from jax import Array

isclose = jnp.isclose


def trace(x: Array, offset: int) -> Array:
    return jnp.trace(x, offset, -2, -1)


def pow_scalar(x: Array, exponent: float) -> Array:
    return x**exponent
