"""JAX's matrix products and convolution."""

import math
import string

import numpy as np

from opvet.oracle.conventions import absent
from opvet.oracle.core.ball import Ball
from opvet.oracle.frontends.jax.movement import padded, part
from opvet.oracle.frontends.jax.precision import as_factor
from opvet.oracle.frontends.jax.table import Step, rule
from opvet.oracle.frontends.numpy.traced import Traced
from opvet.oracle.rules.einsum import einsum
from opvet.oracle.rules.movement import move, reshape, transpose
from opvet.oracle.rules.sums import matmul
from opvet.oracle.windows import convolve


def _factors(step: Step, *operands: Ball) -> list[Ball]:
    return [as_factor(operand, step.results[0].dtype) for operand in operands]


@rule("dot_general")
def _dot_general(step: Step, x: Ball, y: Ball) -> Ball:
    summed, batched = step.params["dimension_numbers"]
    left, right = list(string.ascii_lowercase[: x.ndim]), list(string.ascii_uppercase[: y.ndim])
    for mine, theirs in (*zip(*summed, strict=True), *zip(*batched, strict=True)):
        right[theirs] = left[mine]
    free = [label for label in left + right if (left + right).count(label) == 1]
    result = [left[axis] for axis in batched[0]] + free
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(result)}", *_factors(step, x, y))


@rule("ragged_dot_general")
def _ragged_dot(step: Step, x: Ball, weights: Ball, sizes: Ball, *offset: Ball) -> Ball | None:
    """Each group of rows has a matrix of its own. Rows past the last group give zeros."""
    summed = step.params["ragged_dot_dimension_numbers"].dot_dimension_numbers[0]
    plain = (x.ndim, weights.ndim, *map(list, summed)) == (2, 3, [1], [1])
    if not plain or sizes.carried is not None or offset or step.params["group_offset"] is not None:
        return None
    (x, weights), ends = _factors(step, x, weights), np.cumsum(sizes.value).tolist()
    groups = [
        matmul(part(x, 0, start, end), move(lambda values, i=i: values[i], weights))
        for i, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
    ]
    rest = Ball(np.zeros(step.shape, x.value.dtype), x.arithmetic)
    return move(lambda *rows: np.concatenate(rows)[: x.shape[0]], *groups, rest)


@rule("conv_general_dilated")
def _convolution(step: Step, x: Ball, weight: Ball) -> Ball:
    params, (x, weight) = step.params, _factors(step, x, weight)
    if not math.prod(step.shape):
        return move(lambda first, second: np.append(first, second)[:0], x, weight)
    x_order, weight_order, result_order = params["dimension_numbers"]
    x, weight = transpose(x, x_order), transpose(weight, weight_order)
    if (batch_groups := params["batch_group_count"]) > 1:
        # Groups of the batch are to the filters what groups of the channels are.
        batch, channels, *size = x.shape
        x = reshape(x, [batch_groups, batch // batch_groups, channels, math.prod(size)])
        x = reshape(transpose(x, (1, 0, 2, 3)), [x.shape[1], batch_groups * channels, *size])
    pairs = zip(params["padding"], params["lhs_dilation"], strict=True)
    widths = [(0, 0, 0), (0, 0, 0), *((*ends, gap - 1) for ends, gap in pairs)]
    out = convolve(
        Traced(padded(x, Traced(x).lift(absent(Traced(x))), widths)),
        Traced(weight),
        params["window_strides"],
        [0] * (x.ndim - 2),
        params["rhs_dilation"],
        params["feature_group_count"] * batch_groups,
    )
    return transpose(out.ball, np.argsort(result_order).tolist())
