from typing import Any

from jax import Array, nn

from opvet.backends.modes import NotRun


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
