"""Joining, splitting, repeating and rearranging."""

from typing import Any

import jax.numpy as jnp
from jax import Array

unstack, broadcast_to, broadcast_arrays = jnp.unstack, jnp.broadcast_to, jnp.broadcast_arrays
expand_dims, squeeze, flip, roll = jnp.expand_dims, jnp.squeeze, jnp.flip, jnp.roll
permute_dims, moveaxis, matrix_transpose = jnp.permute_dims, jnp.moveaxis, jnp.matrix_transpose
repeat, tril, triu, take_along_axis = jnp.repeat, jnp.tril, jnp.triu, jnp.take_along_axis
diagonal = jnp.linalg.diagonal


def concat(*xs: Array, axis: int) -> Array:
    return jnp.concat(xs, axis=axis)


def stack(*xs: Array, axis: int) -> Array:
    return jnp.stack(xs, axis)


def tile(x: Array, repetitions: Any) -> Array:
    return jnp.tile(x, repetitions)
