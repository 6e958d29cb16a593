import jax.numpy as jnp
from jax import Array

matmul = jnp.matmul


def einsum(x: Array, y: Array, equation: str) -> Array:
    return jnp.einsum(equation, x, y)
