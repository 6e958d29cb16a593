"""conv2d on a real layer at its true size, judged on a sample of the elements.

Each excerpt is the whole answer to a smaller convolution, so the ordinary reference serves.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opvet.checking.cases.case import UPSTREAM, Abridged, Case, Excerpt, Problem, Role
from opvet.checking.context import CellContext
from opvet.convolution import Convolution
from opvet.dtypes import Array, DType
from opvet.inputs.specs import CallSpec, TensorSpec
from opvet.oracle.sampled import Part

# A prime number of random values, repeated, lines up with no stride and is quick to make.
_POOL = 1_000_003
_BUDGET = 1_000_000
"""The elements that the oracle may unfold for one excerpt."""
_MOST_GROUPS = 16


def objection(layer: Convolution) -> str | None:
    if layer.transposed or len(layer.size) != 2:
        return f"conv2d does not cover {'transposed' if layer.transposed else '3-D'} layers"
    return None if layer.fits else "the filter is larger than the padded input"


def real_layer(context: CellContext, seed: int) -> Iterator[Case]:
    target, layer = context.target, context.target.layer
    assert layer
    drawn = _DrawnLayer(layer, context.dtype, seed)
    excerpts = [each for group in drawn.groups for each in drawn.result_excerpts(group)]
    note = f"judged {drawn.judged:,} of {math.prod(layer.output_shape):,} results"
    upstream = drawn.upstream if target.checks_gradients else None
    if target.checks_gradients:
        excerpts += map(drawn.gradient_excerpt, drawn.groups)
    problem = drawn.problem(drawn.x, drawn.weight, upstream, groups=layer.groups)
    for layout in ["contiguous", "channels-last"][: 1 if target.options.domain.contiguous else 2]:
        layouts = dict.fromkeys((0, 1, UPSTREAM), layout)
        abridged = Abridged(layout, excerpts[0].problem, [layer.output_shape], excerpts, note)
        yield Case(problem, layouts, measured=True, abridged=abridged)


class _DrawnLayer:
    """A layer's values, and the images and groups that are judged."""

    def __init__(self, layer: Convolution, dtype: DType, seed: int) -> None:
        self._layer, self._dtype, self._rng = layer, dtype, np.random.default_rng(seed)
        self.x, self.weight = self._random(layer.input_shape), self._random(layer.weight_shape)
        self._width, self._count = layer.weight_shape[1], layer.out_channels // layer.groups
        self._unfolded = math.prod(layer.output_size) * math.prod(layer.kernel)
        self._images = images = self._some(layer.batch, self._unfolded * layer.in_channels)
        # With zeros for the other images, the weight's gradient depends on the sampled ones alone.
        self.upstream = np.zeros(layer.output_shape, dtype.holder)
        self.upstream[images] = self._random((len(images), *layer.output_shape[1:]))
        group_cost = max(self._unfolded * self._width * len(images), _BUDGET // _MOST_GROUPS)
        self.groups = self._some(layer.groups, group_cost)
        height, width = layer.output_size
        cost = len(images) * max(self._unfolded * self._width, height * width * self._count)
        self._rows = min(max(_BUDGET // (cost // height), 1), height)
        planes = len(images) * len(self.groups) * self._count
        self.judged = planes * min(2 * self._rows, height) * width

    def _random(self, shape: tuple[int, ...]) -> Array:
        pool = self._rng.standard_normal(min(_POOL, math.prod(shape)))
        return np.resize(self._dtype.round(pool), shape)

    def _some(self, total: int, cost: int) -> list[int]:
        """As many positions as the budget allows, always with the ends, where blocks are cut."""
        others = self._rng.permutation(range(1, total - 1))[: max(_BUDGET // cost - 2, 1)]
        return sorted({0, total - 1, *others.tolist()})

    def problem(self, x: Array, weight: Array, upstream: Array | None, **changes: Any) -> Problem:
        attributes = {
            name: getattr(self._layer, name) for name in ("stride", "padding", "dilation")
        }
        spec = CallSpec(
            tuple(TensorSpec(v.shape, (None,) * 4) for v in (x, weight)), attributes | changes
        )
        pattern = None if upstream is None else "given"
        # An odd seed puts NaN around the tensors.
        return Problem(spec, [x, weight], [self._dtype] * 2, pattern, 1, Role.ORDINARY, [upstream])

    def result_excerpts(self, group: int) -> Iterator[Excerpt]:
        """Every filter of the group, on all rows or on a band at the top and one at the bottom."""
        layer, images, rows = self._layer, self._images, self._rows
        filters = slice(group * self._count, (group + 1) * self._count)
        x = self.x[images, group * self._width : (group + 1) * self._width]
        x = np.pad(x, [(0, 0), (0, 0), *((pad, pad) for pad in layer.padding)])
        step = layer.stride[0]
        span = (rows - 1) * step + layer.dilation[0] * (layer.kernel[0] - 1) + 1
        for first in {0, layer.output_size[0] - rows}:
            band = x[:, :, first * step : first * step + span]
            yield Excerpt(
                f"in images {_listed(images)}, from filter {filters.start} and row {first}",
                self.problem(band, self.weight[filters], None, padding=(0, 0)),
                {Part(False, 0): [images, np.s_[:, filters, first : first + rows]]},
            )

    def gradient_excerpt(self, group: int) -> Excerpt:
        images = self._images
        filters = list(range(group * self._count, (group + 1) * self._count))
        offsets = self._some(self._width, self._unfolded * len(images))
        channels = [group * self._width + offset for offset in offsets]
        x, weight = self.x[images][:, channels], self.weight[filters][:, offsets]
        return Excerpt(
            f"in images {_listed(images)}, channels {_listed(channels)}",
            self.problem(x, weight, self.upstream[images][:, filters]),
            {
                Part(True, 0): [images, np.s_[:, channels]],
                Part(True, 1): [filters, np.s_[:, offsets]],
            },
        )


def _listed(positions: Sequence[int]) -> str:
    return str(list(positions)) if len(positions) <= 6 else f"{positions[0]} to {positions[-1]}"
