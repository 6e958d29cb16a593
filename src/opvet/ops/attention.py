"""Attention and rotary embedding. Tensors have the axes batch, heads, positions and features."""

from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import BOOL, DType
from opvet.inputs.axes import Axis, Shape
from opvet.inputs.plans import LONG_COLUMNS, MANY, NON_FINITE_UPSTREAM, VAST, each, forward
from opvet.inputs.specs import CallSpec, CaseSet, Family, TensorSpec, ValuePlan, named
from opvet.ops.operator import operator
from opvet.oracle.composites import softmax
from opvet.oracle.conventions import from_the_saved_result, unspecified

_SCORES = [
    *each("normal", "tied", "small"),
    # Scores of hundreds overflow an exponential that is not shifted.
    ValuePlan("sweep, large, zeros, negative", "normal"),
    forward("nan", "normal"),
]


def _heads(mask: DType | str | None) -> Family:
    """The mask is absent, boolean, or "added" to the scores."""

    def spec(
        batch: int,
        heads: int,
        queries: int,
        keys: int,
        width: int,
        *,
        shared: int = 1,
        values: int | None = None,
        spans: str = "batch h q k",
        causal: bool = False,
        scale: float | None = None,
    ) -> CallSpec:
        q = named((batch, heads, queries, width), "batch h q d")
        q = replace(q, axes=(q.axes[0], Axis("h", shared), *q.axes[2:]))
        k = named((batch, heads // shared, keys, width), "batch h k d")
        v = named((*k.shape[:3], values), "batch h k e") if values else k
        if mask is None:
            return CallSpec((q, k, v), {"causal": causal, "scale": scale})
        full = zip((*q.shape[:3], keys), (*q.axes[:3], k.axes[2]), spans.split(), strict=True)
        shape, axes = zip(
            *((1, None) if name == "_" else (n, a) for n, a, name in full), strict=True
        )
        return CallSpec(
            (q, k, v, TensorSpec(shape, axes, dtype=BOOL if mask is BOOL else None)),
            {"scale": scale},
        )

    def seeing(seen: Any) -> CallSpec:
        q, k, v, usual = spec(1, 1, seen.shape[0], seen.shape[1], 4).tensors
        values = (seen if mask is BOOL else np.where(seen, 0, -np.inf))[None, None]
        tensors = (q, k, v, replace(usual, fixed=values, gradient=False))
        return CallSpec(tuple(replace(s, axes=(None,) * 4) for s in tensors), {"scale": None})

    def family(dtype: DType) -> CaseSet:
        if mask is None:
            lengths = [(5, 5), (3, 7), (7, 3), (1, 4), (67, 67)]
            masks = [spec(1, 1, *pair, 4, causal=True) for pair in lengths]
        else:
            spans = ("_ _ q k", "batch _ _ k", "batch _ q k", "_ h q k")
            masks = [spec(2, 2, 3, 11, 4, spans=each) for each in spans]
            # A running maximum is -inf until it meets a key, which may be many blocks in.
            late = np.arange(600) >= np.array([[0], [130], [599]])
            window = np.tri(9, dtype=bool) & ~np.tri(9, k=-3, dtype=bool)
            masks += [seeing(seen).using(ValuePlan("normal")) for seen in (late, window)]
        return CaseSet(
            plans=_SCORES,
            typical=[spec(1, 2, 5, 19, 8), spec(2, 2, 6, 11, 4, causal=True, scale=0.3)],
            edges=[
                *masks,
                *(spec(2, 4, 3, 11, 4, shared=shared) for shared in (2, 4)),
                spec(1, 2, 3, 11, 4, values=7),
                spec(1, 2, 3, 11, 4, scale=2.0),
                spec(1, 1, 1, 1, 1),
                spec(1, 1, 8, 3, 2).using(forward("nan", "normal")),
                spec(0, 2, 3, 4, 4),
                spec(1, 1, 1, 67, 5),
                spec(1, 1, 4, 16, 64),
            ],
            long=[
                spec(1, 1, 2, MANY, 2).using(LONG_COLUMNS),
                spec(1, 1, MANY, 2, 2, spans="_ _ _ k").using(LONG_COLUMNS),
            ],
            vast=[spec(1, 1, 1, VAST, 1).using(forward("normal"))],
        )

    return family


def _scores(q: Any, k: Any, scale: float | None) -> Any:
    products = q @ np.swapaxes(_for_each_head(k, q), -1, -2)
    return products * (1 / np.sqrt(np.longdouble(q.shape[-1])) if scale is None else scale)


def _for_each_head(x: Any, q: Any) -> Any:
    """Neighbouring heads of the queries share a head of the keys and values."""
    return x if x.shape[1] == q.shape[1] else np.repeat(x, q.shape[1] // x.shape[1], 1)


def _masked(scores: Any, seen: Any) -> Any:
    """A query that sees no key gives zeros, NaN or the mean value, according to the framework."""
    blind = ~np.any(seen, -1, keepdims=True)
    return np.where(seen | blind, unspecified(blind, scores), -np.inf)


def _attend(scores: Any, v: Any) -> Any:
    weights = softmax(scores)
    return from_the_saved_result(weights @ _for_each_head(v, scores), scores, weights)


@operator(_heads(None))
def attention(q: Any, k: Any, v: Any, *, causal: bool = False, scale: float | None = None) -> Any:
    """If `causal`, query i sees the keys up to i. The usual scale is 1 / sqrt(features)."""
    scores = _scores(q, k, scale)
    if causal:
        scores = _masked(scores, np.tri(*scores.shape[-2:], dtype=bool))
    return _attend(scores, v)


@operator(_heads(BOOL))
def masked_attention(q: Any, k: Any, v: Any, mask: Any, *, scale: float | None = None) -> Any:
    """A query sees the keys where the mask is true."""
    return _attend(_masked(_scores(q, k, scale), np.asarray(mask)), v)


@operator(_heads("added"))
def biased_attention(q: Any, k: Any, v: Any, bias: Any, *, scale: float | None = None) -> Any:
    """The bias is added to the scaled scores, so -inf masks a key."""
    hidden = np.asarray(np.isinf(bias) & (bias < 0))
    return _attend(_masked(_scores(q, k, scale) + np.where(hidden, 0, bias), ~hidden), v)


def rotations(dtype: DType) -> CaseSet:
    def spec(shape: Shape, interleaved: bool = False) -> CallSpec:
        x = named(shape, "batch h s _")
        x = replace(x, axes=(*x.axes[:3], Axis("pairs", 2)))
        table = named((shape[2], shape[3] // 2), "s pairs", low=-1, high=1, gradient=False)
        return CallSpec((x, table, table), {"interleaved": interleaved})

    shapes = [(1, 1, 1, 2), (2, 2, 2, 2), (3, 3, 3, 6), (1, 2, 3, 64), (0, 2, 3, 4)]
    return CaseSet(
        plans=[
            *each("normal", "varied, huge, small, offset", others="normal"),
            forward("spoiled", "nonzero"),
            NON_FINITE_UPSTREAM,
        ],
        typical=[spec((2, 3, 5, 38)), spec((2, 3, 4, 6), True)],
        edges=[spec(shape, interleaved) for shape in shapes for interleaved in (False, True)],
        long=[spec((1, 1, MANY, 4)).using(ValuePlan("normal"))],
        vast=[spec((1, 1, VAST, 2)).using(forward("normal"))],
    )


@operator(rotations)
def rotary_embedding(x: Any, cos: Any, sin: Any, *, interleaved: bool = False) -> Any:
    """Rotate pairs of features: neighbours if `interleaved`, or else one from each half.

    The tables have a row for each position and a column for each pair.
    """
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    rotated = a * cos - b * sin, a * sin + b * cos
    return np.stack(rotated, -1 if interleaved else -2).reshape(x.shape)
