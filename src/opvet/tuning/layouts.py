"""The layouts that go into a key, which MIOpen works out from strides and not from names."""

import math
from functools import cache
from itertools import islice, pairwise

from opvet.tuning.problem import CHANNELS_FIRST, Problem, Tensors


class _Tensor:
    def __init__(self, shape: tuple[int, ...], layout: str) -> None:
        self.lengths = dict(zip(CHANNELS_FIRST[len(shape) - 2][0], shape, strict=True))
        self.strides = {
            axis: math.prod(self.lengths[inner] for inner in layout[place + 1 :])
            for place, axis in enumerate(layout)
        }

    def own_layout(self) -> str:
        return "".join(sorted(self.lengths, key=lambda a: (-self.strides[a], -self.lengths[a])))

    def can_be(self, layout: str, strict: bool) -> bool:
        if len(layout) != len(self.lengths):
            return False
        strides = [self.strides[axis] for axis in layout if strict or self.lengths[axis] > 1]
        return all(outer >= inner for outer, inner in pairwise(strides))


def settle(problem: Problem, lenient: bool) -> Tensors:
    """Give all three tensors one layout if their strides allow it, or else each its own.

    Axes of length 1 make this differ from the declared layouts. Later releases are `lenient`:
    they keep a layout that all three share, know NDHWC, and try again without those axes.
    """
    layer = problem.layer
    if problem.settled or problem.layouts == CHANNELS_FIRST[len(layer.size)]:
        return problem.layouts
    shapes = layer.input_shape, layer.weight_shape, (*layer.output_shape[:2], *problem.output)
    long_axes = [length > 1 for shape in shapes for length in shape]
    return _settle(tuple(long_axes), problem.layouts, lenient)


@cache
def _settle(long_axes: tuple[bool, ...], declared: Tensors, lenient: bool) -> Tensors:
    """The order of the strides depends only on which axes of the three tensors exceed 1."""
    lengths = (1 + long for long in long_axes)
    tensors = [_Tensor(tuple(islice(lengths, len(layout))), layout) for layout in declared]
    x, weight, y = (tensor.own_layout() for tensor in tensors)
    known = ["NCHW", "NHWC", "CHWN", "NCDHW", *["NDHWC"] * lenient]
    if not (lenient and x == weight == y and x in known):
        for strict in (True, False) if lenient else (True,):
            for layout in known:
                if all(tensor.can_be(layout, strict) for tensor in tensors):
                    return layout, layout, layout
    return x, weight, y
