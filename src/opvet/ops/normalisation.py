"""Scaling by a statistic: of each row, or of an image whose second axis holds the channels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opvet.dtypes import DType
from opvet.inputs.axes import Axis, Shape
from opvet.inputs.plans import EVEN, LONG, LONG_COLUMNS, MANY, MIXED, VAST, for_rows, forward
from opvet.inputs.specs import CallSpec, CaseSet, TensorSpec, ValuePlan, aligned
from opvet.ops.activations import per_channel
from opvet.ops.operator import operator
from opvet.ops.reductions import logit_rows
from opvet.oracle.composites import log_softmax, softmax

_SHAPES: list[Shape] = [(5,), (3, 1), (3, 2), (0, 5), (1, 7), (2, 3, 4), (2, 1, 3, 8), (5, 64)]


def _weighted_rows(parameters: int, usual: float) -> Callable[[DType], CaseSet]:
    def spec(shape: Shape, eps: float = usual) -> CallSpec:
        return aligned(shape, *[shape[-1:]] * parameters, eps=eps)

    def family(dtype: DType) -> CaseSet:
        return CaseSet(
            plans=[
                *for_rows(others="normal"),
                ValuePlan("normal", "tied"),
                forward("normal", "spoiled"),
            ],
            typical=[spec((25, 37)), spec((6, 4, 19))],
            edges=[
                *map(spec, [*_SHAPES, (2, 256), (70, 3), (2, 129)]),
                spec((3, 6)),
                spec((3, 6), 0.5),
                spec((3, 6), 1e-3).using(ValuePlan("small", "normal")),
                spec((3, 6), 1e-9).using(ValuePlan("small", "normal")),
            ],
            long=[
                spec((4, LONG)).using(ValuePlan(MIXED, "positive", "positive")),
                spec((MANY, 3)).using(LONG_COLUMNS),
            ],
            vast=[
                spec((1, EVEN)).using(ValuePlan("spiked", "positive", "positive")),
                spec((1, VAST)).using(forward("spiked", "normal")),
                spec((VAST, 2)).using(ValuePlan("varied", "normal")),
            ],
        )

    return family


operator(logit_rows)(softmax)
operator(logit_rows)(log_softmax)


@operator(_weighted_rows(1, usual=1e-6))
def rms_norm(x: Any, weight: Any, *, eps: float = 1e-6) -> Any:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * weight


@operator(_weighted_rows(2, usual=1e-5))
def layer_norm(x: Any, weight: Any, bias: Any, *, eps: float = 1e-5) -> Any:
    return rms_norm(x - np.mean(x, -1, keepdims=True), weight, eps=eps) + bias


_IMAGES: list[Shape] = [(1, 4, 2), (4, 4, 4), (2, 4, 3, 1), (2, 2, 2, 3, 2), (2, 18, 3), (1, 2, 64)]
_SMALL = ValuePlan("small", "normal")
# No weight is infinite: kernels fold it into a scale and a shift, which then make NaN.
_PLANS = [*for_rows(others="normal"), ValuePlan("normal", "tied"), forward("normal", "nan")]


def _spec(shape: Shape, pooled: Sequence[int], eps: float = 1e-5, **attributes: Any) -> CallSpec:
    """An image whose statistics are taken over the `pooled` axes, a weight and a bias."""
    x = aligned(shape, along=tuple(pooled)).tensors[0]
    channel = Axis("channels", attributes.get("groups", 1))
    x = replace(x, axes=(x.axes[0], channel, *x.axes[2:]))
    parameter = TensorSpec(shape[1:2], (channel,))
    return CallSpec((x, parameter, parameter), {**attributes, "eps": eps})


def _case_set(spec: Any, *edges: CallSpec) -> CaseSet:
    return CaseSet(
        plans=_PLANS,
        typical=[spec((2, 12, 3, 7)), spec((3, 4, 19))],
        edges=[
            *map(spec, _IMAGES),
            *edges,
            spec((2, 2, 5), eps=0.5),
            spec((2, 2, 5), eps=1e-3).using(_SMALL),
            spec((2, 2, 5), eps=1e-9).using(_SMALL),
        ],
        long=[
            spec((1, 2, LONG)).using(ValuePlan("positive, spiked", "positive", "positive")),
            spec((MANY, 2, 2)).using(LONG_COLUMNS),
        ],
        vast=[spec((1, 2, VAST // 2)).using(forward("spiked", "normal"))],
    )


def _across_the_batch(shape: Shape, eps: float = 1e-5) -> CallSpec:
    return _spec(shape, [0, *range(2, len(shape))], eps)


def batches(dtype: DType) -> CaseSet:
    shapes = [(5, 3), (2, 1), (70, 17), (3, 2, 1, 1)]
    return _case_set(_across_the_batch, *map(_across_the_batch, shapes))


def batches_with_statistics(dtype: DType) -> CaseSet:
    def spec(shape: Shape, eps: float = 1e-5) -> CallSpec:
        x, weight, bias = _spec(shape, range(2, len(shape))).tensors
        mean = replace(weight, gradient=False)
        return CallSpec((x, mean, replace(mean, low=0), weight, bias), {"eps": eps})

    still = spec((2, 3, 5), 1e-3).using(ValuePlan("normal", "small"))
    # Only a small weight brings these back into the range of float16.
    far = spec((2, 3, 5)).using(forward("huge", "small"))
    return _case_set(spec, *map(spec, [(5, 3), (1, 1), (0, 3, 2), (70, 17)]), still, far)


def instances(dtype: DType) -> CaseSet:
    def spec(shape: Shape, eps: float = 1e-5) -> CallSpec:
        return _spec(shape, range(2, len(shape)), eps)

    case_set = _case_set(spec)
    first, last = case_set.typical
    # Kernels reshape the batch into one image, which copies any but a lone image's layout away.
    return replace(case_set, typical=[first, spec((1, 4, 3, 5)), last])


def groups_of_channels(dtype: DType) -> CaseSet:
    def spec(shape: Shape, groups: int = 2, eps: float = 1e-5) -> CallSpec:
        return _spec(shape, range(1, len(shape)), eps, groups=groups)

    # Each image is a row of values, so it takes many to meet every pattern.
    rows = spec((10, 6, 2, 5))
    divisions = [spec((2, 6, 3, 2), groups) for groups in (1, 3, 6)]
    case_set = _case_set(spec, *divisions, spec((3, 6)), spec((0, 4, 3)), spec((2, 64, 2), 32))
    return replace(case_set, typical=[rows, *case_set.typical[1:]])


def _standardised(x: Any, axes: tuple[int, ...], eps: float) -> Any:
    deviations = x - np.mean(x, axes, keepdims=True)
    return deviations / np.sqrt(np.mean(deviations * deviations, axes, keepdims=True) + eps)


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    return x * per_channel(weight, x) + per_channel(bias, x)


@operator(batches)
def batch_norm(x: Any, weight: Any, bias: Any, *, eps: float = 1e-5) -> Any:
    """As in training: by the statistics of the batch itself."""
    return _affine(_standardised(x, (0, *range(2, x.ndim)), eps), weight, bias)


@operator(batches_with_statistics)
def batch_norm_inference(
    x: Any, mean: Any, variance: Any, weight: Any, bias: Any, *, eps: float = 1e-5
) -> Any:
    return _affine(
        (x - per_channel(mean, x)) / per_channel(np.sqrt(variance + eps), x), weight, bias
    )


@operator(instances)
def instance_norm(x: Any, weight: Any, bias: Any, *, eps: float = 1e-5) -> Any:
    return _affine(_standardised(x, tuple(range(2, x.ndim)), eps), weight, bias)


@operator(groups_of_channels)
def group_norm(x: Any, weight: Any, bias: Any, *, groups: int, eps: float = 1e-5) -> Any:
    grouped = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    return _affine(_standardised(grouped, (2,), eps).reshape(x.shape), weight, bias)
