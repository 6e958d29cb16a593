"""Lookups, contractions and attention in Paddle."""

from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional

from opvet.backends import modes


def embedding(table: Tensor, indices: Tensor, padding_index: int | None) -> Tensor:
    if padding_index is not None:
        raise modes.NotRun("Paddle's padding index is documented to give zeros, and not its row")
    return functional.embedding(indices, table)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return paddle.take_along_axis(x, indices, axis, broadcast=False)


def scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return paddle.put_along_axis(x, indices, updates, axis, broadcast=False)


def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return paddle.put_along_axis(x, indices, updates, axis, "add", broadcast=False)


def einsum(x: Tensor, y: Tensor, equation: str) -> Any:
    return paddle.einsum(equation, x, y)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(x, weight.T, bias)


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
