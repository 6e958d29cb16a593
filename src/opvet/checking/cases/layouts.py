"""Where a tensor's elements lie in memory, with junk all around them."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from opvet.checking.cases.boxes import blocks, view
from opvet.dtypes import Array, DType
from opvet.inputs.axes import Shape

PLAIN = "contiguous"
OFFSET = "offset"
EXPANDED = "expanded"
REVERSED = "reversed"
STRIDED = ("transposed", "channels-last", "stepped", "padded rows")

Layout = str | Shape
"""One of the names above, or the strides themselves."""

# Elements after the data: more than a vector store overruns by.
_GUARD = 64
_ENCODED_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Placement:
    strides: Shape
    offset: int
    size: int
    """Of the whole buffer. Like the others, it counts elements."""

    def window(self, buffer: Array, shape: Shape) -> Array:
        steps = [stride * buffer.itemsize for stride in self.strides]
        return np.ndarray(shape, buffer.dtype, buffer, self.offset * buffer.itemsize, steps)

    def fill(self, values: Array, dtype: DType, junk: float) -> Array:
        """Give the encoded buffer that holds the values."""
        filling = dtype.encode(np.array([junk]).astype(dtype.holder))
        buffer = np.full(self.size, filling[0], filling.dtype)
        window = self.window(buffer, values.shape)
        for box in blocks(values.shape, _ENCODED_AT_ONCE):
            view(window, box)[...] = dtype.encode(np.asarray(view(values, box), dtype.holder))
        return buffer


def place(values: Array, layout: Layout, alignment: int | None = None) -> Placement:
    """With an `alignment`, offsets and padding are so many elements, and so keep to it."""
    if not isinstance(layout, str):
        last = sum((size - 1) * step for size, step in zip(values.shape, layout, strict=True))
        return Placement(layout, 0, max(last + 1, 0) + _GUARD)
    if layout != EXPANDED:
        return _place(values.shape, layout, alignment)
    dense = _place(values.shape, PLAIN)
    repeats = [
        (values == values.take([0], axis)).all() for axis in range(values.ndim) if values.size
    ]
    strides = tuple(0 if same else s for s, same in zip(dense.strides, repeats, strict=False))
    return Placement(strides or dense.strides, 0, dense.size)


@functools.lru_cache(maxsize=4096)
def _place(shape: Shape, layout: str, alignment: int | None = None) -> Placement:
    layout = "stepped" if alignment and layout == REVERSED else layout
    rank = len(shape)
    if layout not in (PLAIN, OFFSET, REVERSED) and sum(size > 1 for size in shape) < 2:
        # With one axis to speak of, only a step or an offset makes a difference.
        layout = "stepped" if math.prod(shape) > 1 else OFFSET
    order = list(range(rank))
    if layout == "channels-last" and rank > 2:
        order.append(order.pop(1))
    elif layout in ("transposed", "channels-last"):
        order[-2:] = order[-1], order[-2]
        order = order[::-1] if min(shape[-2:]) == 1 else order
    strides, extent = [0] * rank, 2 if layout == "stepped" else 1
    padding = (alignment or 3) if layout == "padded rows" else 0
    for axis in reversed(order):
        strides[axis] = extent
        extent *= max(shape[axis], 1) + (padding if axis == rank - 1 else 0)
    # An odd offset also breaks the alignment that vector loads may assume.
    offset = (alignment or 5) if layout == OFFSET else 0
    if layout == REVERSED:
        strides, offset = [-stride for stride in strides], extent - 1
        return Placement(tuple(strides), offset, 2 * extent + _GUARD)
    return Placement(tuple(strides), offset, offset + extent + _GUARD)
