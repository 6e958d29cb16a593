"""The operators of neural networks: other sound algorithms pass, and planted faults do not."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import opvet
from opvet.backends.torch.backend import BACKEND
from opvet.checking.cases.case import make_problem
from opvet.dtypes import FLOAT64
from opvet.ops import CATALOGUE

FAMILIES = (
    "activations attention composites convolutions indexing linear losses normalisation resampling"
)
LAYERS = [
    name
    for name, operator in CATALOGUE.items()
    if getattr(operator.reference, "func", operator.reference).__module__.split(".")[-1]
    in FAMILIES.split()
    and not operator.chance
]
# docs/defects.md has these.
DEFECTIVE = {"gelu", "hardswish", "attention", "batch_norm", "batch_norm_inference", "nll_loss"}
DEFECTIVE |= {"instance_norm"}


@pytest.mark.parametrize("name", LAYERS)
def test_every_case_is_valid_and_torch_agrees(check, name):
    result = check(name)
    assert result.details["evidence"]["left_out"] == []
    assert result.details["evidence"]["forward"]["judged"] > 900
    assert result.status == "pass" or name in DEFECTIVE, result.message


@pytest.mark.parametrize("name", LAYERS)
@np.errstate(invalid="ignore")
def test_reference_runs_on_plain_arrays(name):
    case_set = CATALOGUE[name].family(FLOAT64)
    for spec in case_set.typical:
        inputs = make_problem(spec, case_set.plans[0], FLOAT64, np.random.default_rng(0)).inputs
        got = CATALOGUE[name].reference(*inputs, **spec.attributes)
        want = BACKEND.table[name](*map(torch.from_numpy, inputs), **spec.attributes)
        np.testing.assert_allclose(np.asarray(got, float), want, atol=1e-12)


def softsign(x):
    return torch.where(x.isinf(), x.sign(), x / (1 + x.abs()))


def elu(x, alpha, fault=None):
    below = x.clamp(max=0)
    return torch.where(x > 0, x, alpha * (below.exp() - 1 if fault else below.expm1()))


def batch_norm(x, weight, bias, eps, fault=None):
    axes, channels = (0, *range(2, x.ndim)), (-1, *[1] * (x.ndim - 2))
    mean = x.mean(axes, keepdim=True)
    variance = (x - mean).square().mean(axes, keepdim=True)
    if fault == "raw moments":
        variance = x.square().mean(axes, keepdim=True) - mean.square()
    if fault == "constant statistics":
        variance = variance.detach()
    spread = variance.sqrt() + eps if fault == "eps outside" else (variance + eps).sqrt()
    return (x - mean) / spread * weight.reshape(channels) + bias.reshape(channels)


def group_norm(x, weight, bias, groups, eps, fault=None):
    if not fault:
        return functional.group_norm(x, groups, weight, bias, eps)
    dealt = torch.arange(x.shape[1]).reshape(-1, groups).T.flatten()
    out = functional.group_norm(x[:, dealt], groups, weight[dealt], bias[dealt], eps)
    return out[:, dealt.argsort()]


def cross_entropy(x, target, ignore_index, label_smoothing, reduction, fault=None):
    """As fused kernels do it: from the logsumexp, and 0 for a mean over nothing."""
    counted = target != (-100 if fault == "fixed ignore_index" else ignore_index)
    total = x.exp().sum(1).log() if fault == "no shift" else x.logsumexp(1)
    classes = target.clamp(0, x.shape[1] - 1)[:, None]
    losses = total - x.gather(1, classes)[:, 0]
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * (total - x.mean(1))
    losses = torch.where(counted, losses, 0)
    count = counted.numel() if fault == "counts ignored" else int(counted.sum())
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / max(count, 1)}[reduction]


def binary_cross_entropy_with_logits(x, target, reduction, fault=None):
    if fault:
        losses = -target * x.sigmoid().log() - (1 - target) * (-x).sigmoid().log()
    else:
        losses = -target * functional.logsigmoid(x) - (1 - target) * functional.logsigmoid(-x)
    return {"none": losses, "sum": losses.sum(), "mean": losses.mean()}[reduction]


def conv3d(x, weight, stride, padding, dilation, groups, fault=None):
    if fault:
        # Depthwise layers take a path of their own, which forgets the dilation of the depth.
        dilation = (1, *dilation[1:]) if groups == x.shape[1] else dilation
    return functional.conv3d(x, weight, None, stride, padding, dilation, groups)


def conv_transpose2d(x, weight, stride, padding, output_padding, dilation, groups, fault=None):
    run = partial(functional.conv_transpose2d, x, weight, None, stride, padding)
    if fault:
        rows, columns = output_padding
        return functional.pad(run(0, groups, dilation), (0, columns, 0, rows))
    return run(output_padding, groups, dilation)


def max_pool2d(x, window, stride, padding, dilation, ceil_mode, fault=None):
    out = functional.max_pool2d(x, window, stride, padding, dilation, ceil_mode)
    if fault and not ceil_mode:
        padded = functional.pad(x, [width for width in padding[::-1] for _ in range(2)])
        return functional.max_pool2d(padded, window, stride, 0, dilation)
    return out


def adaptive_max_pool2d(x, size, fault=None):
    if size != (1, 1):
        return functional.adaptive_max_pool2d(x, size)
    # amax shares a gradient between ties, where pooling gives it all to one.
    top = x.amax((2, 3), keepdim=True)
    return top.detach() + ((x - x.detach()) * (x == top)).sum((2, 3), True) if fault else top


def avg_pool2d(x, window, stride, padding, ceil_mode, count_padding, fault=None):
    whole = math.prod(window) if fault and count_padding else None
    return functional.avg_pool2d(x, window, stride, padding, ceil_mode, count_padding, whole)


def interpolate_bilinear(x, size, align_corners, fault=None):
    for axis, count in enumerate(size, 2):
        length, steps = x.shape[axis], torch.arange(count, dtype=x.dtype)
        source = steps * length / count if fault else (steps + 0.5) * length / count - 0.5
        source = steps * (length - 1) / max(count - 1, 1) if align_corners else source.clamp(min=0)
        left = source.long()
        right = (left + 1).clamp(max=length - 1)
        part = (source - left).reshape(-1, *[1] * (3 - axis))
        x = x.index_select(axis, left).lerp(x.index_select(axis, right), part)
    return x


def embedding(table, indices, padding_index, fault=None):
    return functional.embedding(indices, table, padding_index or None if fault else padding_index)


def scatter_add(x, indices, updates, axis, fault=None):
    if fault:
        return x + torch.zeros_like(x).scatter(axis, indices, updates)
    return x + torch.zeros_like(x).scatter_add(axis, indices, updates)


def einsum(x, y, equation, fault=None):
    if fault and "->" not in equation:
        # The free labels in their order of appearance, and not of the alphabet.
        equation += "->" + "".join(a for a in equation if a.isalpha() and equation.count(a) == 1)
    return torch.einsum(equation, x, y)


def masked_attention(q, k, v, mask, scale, fault=None):
    """Flash attention's running softmax, over blocks of keys."""
    shared = q.shape[1] // k.shape[1]
    if fault == "heads dealt in turn":
        k, v = k.repeat(1, shared, 1, 1), v.repeat(1, shared, 1, 1)
    else:
        k, v = k.repeat_interleave(shared, 1), v.repeat_interleave(shared, 1)
    scores = (q * (scale or q.shape[-1] ** -0.5) @ k.mT).masked_fill(~mask, -math.inf)
    top, total, out = torch.full_like(q[..., :1], -math.inf), 0, 0
    for block, values in zip(scores.split(512, -1), v.split(512, -2), strict=True):
        before, top = top, torch.maximum(top, block.detach().amax(-1, keepdim=True))
        shift = top if fault == "masked block" else top.masked_fill(top == -math.inf, 0)
        weights, fading = (block - shift).exp(), (before - shift).exp()
        total = total * fading + weights.sum(-1, keepdim=True)
        out = out * fading + weights @ values
    return out / total.clamp(min=1)


def attention(q, k, v, causal, scale, fault=None):
    queries, keys = q.shape[2], k.shape[2]
    mask = torch.ones(queries, keys, dtype=torch.bool)
    diagonal = max(keys - queries, 0) if fault else 0
    return masked_attention(q, k, v, mask.tril(diagonal) if causal else mask, scale)


def rotary_embedding(x, cos, sin, interleaved, fault=None):
    pairs = x.shape[-1] // 2
    axis = -1 if interleaved and not fault else -2
    a, b = x.unflatten(-1, (pairs, 2) if axis == -1 else (2, pairs)).unbind(axis)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], axis).flatten(-2)


FAULTS = [
    (elu, "exp - 1", "value"),
    (batch_norm, "raw moments", "value"),
    (batch_norm, "eps outside", "value"),
    (batch_norm, "constant statistics", "backward-value"),
    (group_norm, "channels dealt in turn", "value"),
    (cross_entropy, "no shift", "spurious-non-finite"),
    (cross_entropy, "counts ignored", "value"),
    (cross_entropy, "fixed ignore_index", "value"),
    (binary_cross_entropy_with_logits, "through the sigmoid", "spurious-non-finite"),
    (conv3d, "depthwise dilation", "shape"),
    (conv_transpose2d, "output padding of zeros", "value"),
    (max_pool2d, "padding of zeros", "value"),
    (adaptive_max_pool2d, "every tie gets the gradient", "backward-ties"),
    (avg_pool2d, "counts beyond the padding", "value"),
    (interpolate_bilinear, "no half pixel", "value"),
    (embedding, "a padding index of 0 is none", "backward-value"),
    (scatter_add, "repeats overwrite", "value"),
    (einsum, "implicit order", "shape"),
    (masked_attention, "masked block", "spurious-non-finite"),
    (masked_attention, "heads dealt in turn", "value"),
    (attention, "causal from the last key", "value"),
    (rotary_embedding, "always halves", "value"),
]


@pytest.mark.parametrize("kernel", [softsign, *dict.fromkeys(kernel for kernel, *_ in FAULTS)])
def test_another_sound_algorithm_passes(check, kernel):
    result = check(kernel.__name__, kernel)
    assert result.status == "pass", result.message
    assert result.details["evidence"]["backward"]["judged"] > 1000


@pytest.mark.parametrize(("kernel", "fault", "kind"), FAULTS)
def test_planted_fault_is_found(check, kinds, kernel, fault, kind):
    assert kind in kinds(check(kernel.__name__, partial(kernel, fault=fault)))


def test_kernel_may_leave_out_the_attributes_that_have_defaults(check):
    result = check("max_pool2d", lambda x, window, stride: functional.max_pool2d(x, window, stride))
    assert result.status == "pass", result.message


@pytest.mark.parametrize("groups", [1, 2])
def test_a_transposed_convolution_with_a_window_far_larger_than_its_input(groups):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((3, 4, 2, 3), (4, 2, 13, 12))]
    attributes = {"stride": (3, 2), "padding": (4, 0), "output_padding": (1, 0)}
    attributes |= {"dilation": (2, 1), "groups": groups}
    result = conv_transpose2d(*inputs, **attributes)
    upstream = torch.randn_like(result)
    options = {"attributes": attributes, "upstream": upstream}
    options["gradients"] = torch.autograd.grad(result, inputs, upstream)
    opvet.assert_matches("conv_transpose2d", inputs, result, **options)
    with pytest.raises(AssertionError, match="wrong"):
        opvet.assert_matches("conv_transpose2d", inputs, result * 1.0001, **options)
