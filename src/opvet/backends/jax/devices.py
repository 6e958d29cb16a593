"""JAX's devices by name, and what their arithmetic does."""

import functools
from typing import Any

import jax
import numpy as np

from opvet.errors import UsageError

SETTINGS: Any = jax.config
"""JAX adds its options at run time, where a type checker cannot see them."""


@functools.cache
def find(name: str) -> Any:
    """Give the device for a name such as `cpu`, `cpu:1` or `cuda:0`."""
    platform, colon, index = name.partition(":")
    problem = f'jax cannot use the device "{name}"'
    if not platform or (colon and not index.isdecimal()):
        raise UsageError(problem, "name a platform and a number, as in cuda:0")
    try:
        present = jax.local_devices(backend=platform)
    except RuntimeError as error:
        raise UsageError(f"{problem}: {str(error).splitlines()[0]}") from error
    number = int(index or 0)
    if number >= len(present):
        hint = f"set JAX_NUM_CPU_DEVICES={number + 1}" if platform == "cpu" else None
        raise UsageError(f"{problem}: it has {', '.join(map(name_of, present))}", hint)
    return present[number]


@functools.cache
def name_of(device: Any) -> str:
    number = jax.local_devices(backend=device.platform).index(device)
    return f"{device.platform}:{number}".replace("cpu:0", "cpu")


@functools.cache
def flushes(device: Any) -> bool:
    """Whether a product that should be subnormal comes back as zero."""
    smallest_normal, half = jax.device_put([np.float32(2.0**-126), np.float32(0.5)], device)
    with jax.ensure_compile_time_eval():
        return not np.asarray(jax.lax.mul(smallest_normal, half))
