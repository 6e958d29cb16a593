from typing import Any

import numpy as np

from opvet.backends.onnx.graph import Operators, Value, op
from opvet.backends.onnx.translation import (
    attribute,
)


def _attend(q: Value, *others: Value, scale: float | None, causal: bool = False) -> Any:
    exact = attribute(q.shape[-1] ** -0.5 if scale is None else scale, q)
    given = None if scale is None else exact
    # From opset 25 the runtime has no kernel for it, and would run the function body.
    return Operators(opset=24).Attention(q, *others, scale=given, is_causal=causal)


attention = masked_attention = biased_attention = _attend


def rotary_embedding(x: Value, cos: Value, sin: Value, interleaved: bool) -> Any:
    positions = np.tile(np.arange(x.shape[2], dtype=np.int64), (x.shape[0], 1))
    return op.RotaryEmbedding(x, cos, sin, positions, interleaved=interleaved)
