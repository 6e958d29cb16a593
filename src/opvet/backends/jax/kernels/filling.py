import jax.numpy as jnp
from jax import Array, nn

full_like = jnp.full_like


def linspace(like: Array, start: float, stop: float, num: int) -> Array:
    return jnp.linspace(start, stop, num, dtype=like.dtype)


def one_hot(indices: Array, classes: int) -> Array:
    return nn.one_hot(indices, classes, dtype=jnp.float32)
