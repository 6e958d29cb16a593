"""Stable formulas, as people write them and autograd differentiates them, raise no alarm."""

import functools

import pytest
import torch
import torch.nn.functional as F

import opvet

SHORT = opvet.Domain(nonempty=True, max_size={"rows": 64, "n": 64})


def in_float32(formula):
    @functools.wraps(formula)
    def kernel(*tensors, **attributes):
        half = tensors[0].dtype.itemsize == 2
        wide = [t.float() if half and t.is_floating_point() else t for t in tensors]
        return formula(*wide, **attributes).to(tensors[0].dtype)

    return kernel


def below_maximum(x, axis):
    # The maximum is not detached, so the rounding of a whole row reaches its gradient.
    return x - x.amax(axis, keepdim=True) if x.numel() else x * 1


def softmax(x, axis=-1):
    weights = below_maximum(x, axis).exp()
    return weights / weights.sum(axis, keepdim=True)


def log_softmax(x, axis=-1):
    logits = below_maximum(x, axis)
    return logits - logits.exp().sum(axis, keepdim=True).log()


def logsumexp(x, axis=None, keepdims=False):
    axes = tuple(range(x.ndim)) if axis is None else axis
    if not (x.numel() and x.ndim):
        return torch.logsumexp(x, axes or 0, keepdims)
    top = x.amax(axes, keepdim=True).nan_to_num(0, 0, 0)
    out = (x - top).exp().sum(axes, keepdim=True).log() + top
    return out if keepdims else out.squeeze(axes)


def layer_norm(x, weight, bias, eps=1e-5):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True) + eps).sqrt() * weight + bias


def attention(q, k, v, causal=False, scale=None):
    k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q @ k.transpose(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        seen = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
        scores = scores.masked_fill(~seen, -torch.inf)
    return softmax(scores) @ v


@pytest.mark.parametrize("formula", [softmax, log_softmax, logsumexp, layer_norm, attention])
def test_textbook_formula_passes(formula):
    report = opvet.check(
        formula.__name__, in_float32(formula), backend="torch", dtypes="float32", seed=1
    )
    assert report.ok, report.failures[0].message


def test_a_wrong_gradient_at_the_maximum_is_still_caught():
    def leaks(x, axis=-1):
        top = x.amax(axis, keepdim=True) if x.numel() else x
        return torch.softmax(x, axis) + (top - top.detach()).nan_to_num() * 1e-3

    report = opvet.check("softmax", leaks, backend="torch", dtypes="float32")
    assert "backward-value" in report.failures[0].message


def kinds(reference, kernel, **options):
    report = opvet.check(reference, kernel, backend="torch", dtypes="float32", **options)
    (result,) = report.results
    assert result.status in ("pass", "fail"), result.message
    return {finding["kind"] for finding in result.details["findings"]}


def test_a_fused_loss_may_subtract_the_logsumexp():
    def reference(x, target):
        return F.cross_entropy(x, target, reduction="none")

    def fused(x, target, eps=0.0):
        total = x.logsumexp(-1)
        return total + eps * total.detach() - x.gather(-1, target[:, None])[:, 0]

    inputs = {"x": "rows n", "target": opvet.Input("rows", index="n")}
    assert not kinds(reference, fused, inputs=inputs, domain=SHORT)
    wrong = functools.partial(fused, eps=1e-5)
    assert "value" in kinds(reference, wrong, inputs=inputs, domain=SHORT)


def test_a_log_softmax_that_is_the_result_may_not():
    def unshifted(x):
        return x - x.logsumexp(-1, keepdim=True)

    options = {"inputs": {"x": "rows n"}, "domain": SHORT}
    assert "value" in kinds(lambda x: x.log_softmax(-1), unshifted, **options)


def test_a_kernel_may_select_where_the_reference_adds_a_mask():
    def hidden(x):
        return torch.arange(x.shape[-1]) % 2 == 1

    def selects(x):
        return x.masked_fill(hidden(x), -torch.inf).softmax(-1)

    def loses_nan(x):
        return selects(x.masked_fill(x.isnan(), 0))

    def reference(x):
        return (x + torch.where(hidden(x), -torch.inf, 0)).softmax(-1)

    options = {"inputs": {"x": "rows n"}, "domain": SHORT}
    assert not kinds(reference, selects, **options)
    assert "non-finite" in kinds(reference, loses_nan, **options)


def only_slope(x):
    """Zero, with a slope of one."""
    return (x - x.detach()).nan_to_num()


def test_huber_loss_may_split_its_error_in_two():
    def split(x, target, delta=1.0, leak=0.0):
        size = (x - target).abs()
        inner = size.clamp(max=delta)
        return 0.5 * inner * inner + delta * (size - inner) + leak * only_slope(size)

    def huber(x, target, delta=1.0, reduction="mean"):
        losses = split(x, target, delta)
        return losses if reduction == "none" else getattr(losses, reduction)()

    assert not kinds("huber_loss", huber)
    reference = functools.partial(F.huber_loss, reduction="none")
    options = {"inputs": {"x": "rows n", "target": "rows n"}, "domain": SHORT}
    assert not kinds(reference, lambda x, target: split(x, target), **options)
    assert "backward-value" in kinds(reference, lambda x, y: split(x, y, leak=2e-6), **options)


def test_leaky_relu_may_be_a_maximum():
    def leaks(x):
        return F.leaky_relu(x) + 1e-4 * only_slope(x)

    assert not kinds("leaky_relu", lambda x: torch.maximum(x, 0.01 * x))
    assert "backward-value" in kinds("leaky_relu", leaks)


def test_a_backward_pass_may_refuse_to_keep_its_graph():
    class Donating(torch.autograd.Function):
        """As torch.compile's gradients do, when they reuse the memory of saved tensors."""

        @staticmethod
        def forward(context, x):
            return -x

        @staticmethod
        def backward(context, upstream):
            if torch._C._autograd._get_current_graph_task_keep_graph():
                raise RuntimeError("donated buffers require retain_graph=False")
            return -upstream

    assert not kinds("negative", Donating.apply)
