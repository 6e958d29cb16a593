"""Lookups, contractions and attention in PyTorch."""

import torch
from torch import Tensor
from torch.nn import functional


def embedding(table: Tensor, indices: Tensor, padding_index: int | None) -> Tensor:
    return functional.embedding(indices, table, padding_index)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return torch.gather(x, axis, indices)


def scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return torch.scatter(x, axis, indices, updates)


def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, axis: int) -> Tensor:
    return torch.scatter_add(x, axis, indices, updates)


def einsum(x: Tensor, y: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, x, y)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.linear(x, weight, bias)


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None) -> Tensor:
    return functional.scaled_dot_product_attention(
        q, k, v, is_causal=causal, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
    )


def masked_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    return functional.scaled_dot_product_attention(
        q, k, v, mask, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
    )


def biased_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, scale: float | None) -> Tensor:
    return functional.scaled_dot_product_attention(
        q, k, v, bias, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
    )


def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    cos, sin = cos.expand(x.shape[0], -1, -1), sin.expand(x.shape[0], -1, -1)
    return torch.onnx.ops.rotary_embedding(x, cos, sin, interleaved=interleaved)
