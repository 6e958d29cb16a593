from typing import Any

from paddle import Tensor
from paddle.nn import functional


def _attend(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    # Paddle puts positions before heads.
    order = [0, 2, 1, 3]
    q, k, v = (each.transpose(order) for each in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, **options).transpose(order)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> Tensor:
    return _attend(q, k, v, is_causal=causal, scale=scale)


def masked_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    return _attend(q, k, v, attn_mask=mask, scale=scale)


biased_attention = masked_attention
