"""Arithmetic, reductions and the commonest activations."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax, nn

add, subtract, multiply, divide, pow = jnp.add, jnp.subtract, jnp.multiply, jnp.divide, jnp.pow
maximum, floor_divide, remainder = jnp.maximum, jnp.floor_divide, jnp.remainder
exp, log1p, expm1, tanh, abs = jnp.exp, jnp.log1p, jnp.expm1, jnp.tanh, jnp.abs
sigmoid, softplus, relu, silu = nn.sigmoid, nn.softplus, nn.relu, nn.silu
sum, mean, max, var = jnp.sum, jnp.mean, jnp.max, jnp.var
logsumexp, softmax, log_softmax = nn.logsumexp, nn.softmax, nn.log_softmax
matmul, take, reshape = jnp.matmul, jnp.take, jnp.reshape


def gelu(x: Array) -> Array:
    return nn.gelu(x, approximate=False)


def cumsum(x: Array, axis: int) -> Array:
    # jnp.cumsum is documented to keep a narrow integer type. This is the Array API's.
    return jnp.cumulative_sum(jnp.atleast_1d(x), axis=axis)


def flatten(x: Array, start_axis: int, stop_axis: int) -> Array:
    x = jnp.atleast_1d(x)
    return lax.collapse(x, start_axis % x.ndim, stop_axis % x.ndim + 1)


def pad(x: Array, pad_width: Any, mode: str, constant_values: float) -> Array:
    options = {"constant_values": constant_values} if mode == "constant" else {}
    return jnp.pad(x, pad_width, mode, **options)


def cast(x: Array, dtype: Any) -> Array:
    return x.astype(dtype)
