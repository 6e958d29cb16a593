"""Stable formulas, as people write them and autograd differentiates them, raise no alarm."""

import functools

import pytest
import torch

import opvet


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
