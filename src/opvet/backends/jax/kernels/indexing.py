import jax.numpy as jnp
from jax import Array

take = jnp.take
take_along_axis = jnp.take_along_axis


def _places(indices: Array, axis: int) -> tuple[Array, ...]:
    places = list(jnp.indices(indices.shape, sparse=True))
    places[axis] = indices
    return tuple(places)


def gather(x: Array, indices: Array, axis: int) -> Array:
    return x[_places(indices, axis)]


def scatter(x: Array, indices: Array, updates: Array, axis: int) -> Array:
    return x.at[_places(indices, axis)].set(updates)


def scatter_add(x: Array, indices: Array, updates: Array, axis: int) -> Array:
    return x.at[_places(indices, axis)].add(updates)
