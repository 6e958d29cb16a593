"""Helpers that several cases of this set share. Model-written, like the cases."""

import inspect

import torch
import torch.nn.functional as F

INF = float("inf")


def variants(kernel, trains=False):
    """Return (fixed, buggy) for kernel(bug, ...). They record gradients only if `trains`."""
    visible = inspect.Signature(list(inspect.signature(kernel).parameters.values())[1:])
    body = kernel if trains else torch.no_grad()(kernel)

    def fixed(*args, **keywords):
        return body(False, *args, **keywords)

    def buggy(*args, **keywords):
        return body(True, *args, **keywords)

    fixed.__signature__ = buggy.__signature__ = visible
    return fixed, buggy


def trainable(*shape, scale=1.0):
    return (scale * torch.randn(shape)).requires_grad_()


def ceil_div(a, b):
    return (a + b - 1) // b


def power_of_two(n):
    """The smallest power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()


def tiles(n, width=64):
    """Slices that cover range(n). They widen on long axes, so that there are at most 16."""
    width *= max(1, ceil_div(n, 16 * width))
    return [slice(start, min(start + width, n)) for start in range(0, n, width)]


def read_packed(t):
    """What a kernel that ignores the strides of t loads. Memory past its storage reads as 0."""
    left = t.untyped_storage().nbytes() // t.element_size() - t.storage_offset()
    count = max(0, min(left, t.numel()))
    return F.pad(t.as_strided((count,), (1,)), (0, t.numel() - count)).view(t.shape)


def product(a, b):
    """a @ b, accumulated in float32 over tiles of the inner axis."""
    if a.shape[1] != b.shape[0]:
        raise ValueError("the inner sizes differ")
    acc = torch.zeros(a.shape[0], b.shape[1], dtype=torch.float32)
    for part in tiles(a.shape[1]):
        acc += a[:, part].float() @ b[part].float()
    return acc


def attend(q, k, v, adjust=None):
    """Attention by online softmax: the float32 output and log-sum-exp.

    adjust(scores, part) edits one key tile's scores. A row that sees no key gives 0 and -inf.
    """
    peak = torch.full(q.shape[:-1], -INF, dtype=torch.float32)
    mass = torch.zeros_like(peak)
    acc = peak.new_zeros(*peak.shape, v.shape[-1])
    for part in tiles(k.shape[-2]):
        scores = q.float() @ k[..., part, :].float().mT * q.shape[-1] ** -0.5
        if adjust is not None:
            scores = adjust(scores, part)
        higher = torch.maximum(peak, scores.amax(-1))
        base = higher.masked_fill(higher == -INF, 0.0)
        carry, weights = (peak - base).exp(), (scores - base.unsqueeze(-1)).exp()
        mass = mass * carry + weights.sum(-1)
        acc = acc * carry.unsqueeze(-1) + weights @ v[..., part, :].float()
        peak = higher
    return acc / mass.masked_fill(mass == 0, 1.0).unsqueeze(-1), peak + mass.log()


def log_probabilities(z):
    """Log-softmax of the rows of z, from a running maximum and sum."""
    peak = z.new_full((*z.shape[:-1], 1), -INF)
    mass = torch.zeros_like(peak)
    for part in tiles(z.shape[-1], 1024):
        higher = torch.maximum(peak, z[..., part].amax(-1, keepdim=True))
        base = higher.masked_fill(higher == -INF, 0.0)
        mass = mass * (peak - base).exp() + (z[..., part] - base).exp().sum(-1, keepdim=True)
        peak = higher
    return z - peak - mass.log()


def standardise(z, eps):
    """Zero mean and unit variance for each row; a second centring removes the mean's rounding."""
    centred = z - z.mean(-1, keepdim=True)
    centred = centred - centred.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + eps)


def taps(offset, count, stride):
    """The positions that one window offset touches over `count` windows."""
    return slice(offset, offset + (count - 1) * stride + 1, stride)


def by_expert(ids):
    """Pairs of an expert and the flat (token, choice) slots routed to it."""
    experts, order = ids.flatten().sort(stable=True)
    used, counts = experts.unique_consecutive(return_counts=True)
    return zip(used.tolist(), order.split(counts.tolist()), strict=False)
