"""During a check, the cell's device is JAX's default one."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from opvet.backends.jax.devices import SETTINGS


def cast(x: Array, dtype: Any) -> Array:
    return x.astype(dtype)


def full(like: Array, shape: Any, fill_value: Any) -> Array:
    return jnp.full(shape, fill_value, like.dtype)


def zeros(like: Array, shape: Any) -> Array:
    return jnp.zeros(shape, like.dtype)


def arange(like: Array, start: float, stop: float, step: float) -> Array:
    return jnp.arange(start, stop, step, like.dtype)


def eye(like: Array, n_rows: int, n_cols: int) -> Array:
    return jnp.eye(n_rows, n_cols, dtype=like.dtype)


def _out(x: Array) -> Array:
    moved: Array = jax.device_put(x, jax.local_devices(backend="cpu")[0], may_alias=False)
    return moved


def _back(x: Array) -> Array:
    moved: Array = jax.device_put(x, SETTINGS.jax_default_device, may_alias=False)
    return moved


def to_device(x: Array, dtype: Any) -> Array:
    return _back(_out(x)).astype(dtype)


def to_host(x: Array, dtype: Any) -> Array:
    return _back(_out(x.astype(dtype)))
