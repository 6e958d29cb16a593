from typing import Any

import jax.numpy as jnp
from jax import Array, lax

reshape = jnp.reshape
unstack, broadcast_to, broadcast_arrays = jnp.unstack, jnp.broadcast_to, jnp.broadcast_arrays
expand_dims, squeeze, flip, roll = jnp.expand_dims, jnp.squeeze, jnp.flip, jnp.roll
permute_dims, moveaxis, matrix_transpose = jnp.permute_dims, jnp.moveaxis, jnp.matrix_transpose
repeat, tril, triu = jnp.repeat, jnp.tril, jnp.triu
diagonal = jnp.linalg.diagonal


def flatten(x: Array, start_axis: int, stop_axis: int) -> Array:
    x = jnp.atleast_1d(x)
    return lax.collapse(x, start_axis % x.ndim, stop_axis % x.ndim + 1)


def pad(x: Array, pad_width: Any, mode: str, constant_values: float) -> Array:
    options = {"constant_values": constant_values} if mode == "constant" else {}
    return jnp.pad(x, pad_width, mode, **options)


def concat(*xs: Array, axis: int) -> Array:
    return jnp.concat(xs, axis=axis)


def stack(*xs: Array, axis: int) -> Array:
    return jnp.stack(xs, axis)


def tile(x: Array, repetitions: Any) -> Array:
    return jnp.tile(x, repetitions)
