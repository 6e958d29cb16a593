import jax.numpy as jnp
from jax import Array


def gather_nd(x: Array, indices: Array) -> Array:
    return x[jnp.unstack(indices, axis=-1)]


def index_put(x: Array, indices: Array, updates: Array, accumulate: bool) -> Array:
    places = x.at[jnp.unstack(indices, axis=-1)]
    return places.add(updates) if accumulate else places.set(updates)
