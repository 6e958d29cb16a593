import jax.numpy as jnp
from jax import Array, lax

matmul, bmm, cross = jnp.matmul, lax.batch_matmul, jnp.cross


def einsum(x: Array, y: Array, equation: str) -> Array:
    return jnp.einsum(equation, x, y)
