"""Reading the bits of one type as another's."""

import numpy as np

from opvet.dtypes import Array, DType
from opvet.oracle.core.ball import SWEEP, Ball, radius_or_zero, some, widen


def bit_cast(x: Ball, source: DType, target: DType) -> Ball:
    """Exact where the value's bits are certain. As in NumPy, the last axis takes up a change in
    the elements' size."""
    SWEEP.get().traits.jumps = True
    radius = radius_or_zero(x.carried, x)
    if source.inexact:
        # No standard fixes the bits of a NaN.
        low, high = source.round(x.value - radius), source.round(x.value + radius)
        doubt = (low != high) | ~np.isfinite(radius)
    else:
        doubt = radius != 0
    raw = np.ascontiguousarray(source.encode(source.round(x.value)))
    value = target.decode(raw.view(f"i{target.itemsize}" if target.packed else target.holder))
    value = value.astype(target.holder).reshape(value.shape if x.ndim else ())
    by_byte: Array = np.repeat(doubt.reshape(-1), source.itemsize)
    doubt = by_byte.reshape(*value.shape, target.itemsize).any(-1)
    value = widen(value, x.arithmetic) if target.inexact else value
    out = Ball(value, x.arithmetic, np.where(doubt, np.inf, 0) if some(doubt) else None)
    out.declared = target
    return out
