"""Lookups, contractions and attention."""

from typing import Any

import jax.numpy as jnp
from jax import Array, nn

from opvet.backends.modes import NotRun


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


def einsum(x: Array, y: Array, equation: str) -> Array:
    return jnp.einsum(equation, x, y)


def _attend(q: Array, k: Array, v: Array, **options: Any) -> Array:
    if k.shape != v.shape:
        raise NotRun("JAX's attention needs values as wide as the keys")
    # JAX has the positions before the heads.
    q, k, v = (each.swapaxes(1, 2) for each in (q, k, v))
    out: Array = nn.dot_product_attention(q, k, v, **options)
    return out.swapaxes(1, 2)


def attention(q: Array, k: Array, v: Array, causal: bool, scale: float | None) -> Array:
    return _attend(q, k, v, is_causal=causal, scale=scale)


def masked_attention(q: Array, k: Array, v: Array, mask: Array, scale: float | None) -> Array:
    return _attend(q, k, v, mask=mask, scale=scale)


def biased_attention(q: Array, k: Array, v: Array, bias: Array, scale: float | None) -> Array:
    return _attend(q, k, v, bias=bias, scale=scale)
