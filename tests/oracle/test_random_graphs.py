"""A random formula passes however it is evaluated, and fails when it is slightly wrong."""

import random

import pytest
import torch
import torch.nn.functional as F

import opvet

ROWS, WIDTH = 12, 24


def reversed_product(x, w):
    return x.flip(-1) @ w.flip(0)


def blocked_product(x, w):
    parts = zip(x.float().split(5, -1), w.float().split(5), strict=True)
    return sum(a @ b for a, b in parts).to(x.dtype)


def online_softmax(x, _):
    weights = torch.exp2((x - x.detach().amax(-1, True)).float() * 1.4426950408889634)
    return (weights / weights.sum(-1, True)).to(x.dtype)


def two_pass_norm(x, _):
    centred = x - x.mean(-1, True)
    return (centred * (centred.float().square().mean(-1, True) + 1e-5).rsqrt()).to(x.dtype)


def scan_as_product(x, _):
    return x @ torch.ones(WIDTH, WIDTH, dtype=x.dtype).triu()


def fft_smoothing(x, _):
    taps = torch.tensor([0.5, 0.25, 0.25])
    return torch.fft.irfft(torch.fft.rfft(x.float()) * torch.fft.rfft(taps, WIDTH)).to(x.dtype)


def merged_logarithms(x, y):
    top = torch.maximum(x, y).detach()
    return top + ((x - top).exp() + (y - top).exp()).log()


# The first of each is the reference's. All are the same function of two earlier values.
STEPS = [
    [lambda x, y: x + y, lambda x, y: y + x],
    [lambda x, y: x * y.tanh(), lambda x, y: (2 * (2 * y.float()).sigmoid() - 1).to(x.dtype) * x],
    [lambda x, y: (x + y) * 0.7, lambda x, y: x * 0.7 + y * 0.7],
    [lambda x, y: F.silu(x) * y, lambda x, y: x * y * x.sigmoid()],
    [lambda x, y: F.gelu(x), lambda x, y: x * 0.5 * (1 + (x * 0.5**0.5).erf())],
    [lambda x, y: x.relu() - y, lambda x, y: torch.where(x > 0, x - y, -y)],
    [lambda x, y: torch.maximum(x, y + 0.1), lambda x, y: -torch.minimum(-x, -0.1 - y)],
    [lambda x, y: x / (1 + y * y), lambda x, y: x * (1 + y.square()).reciprocal()],
    [lambda x, y: x.softmax(-1), online_softmax],
    [lambda x, y: F.layer_norm(x, [WIDTH]), two_pass_norm],
    [lambda x, y: x.cumsum(-1), scan_as_product],
    [lambda x, y: 0.5 * x + 0.25 * (x.roll(1, -1) + x.roll(2, -1)), fft_smoothing],
    [torch.logaddexp, merged_logarithms],
]
PRODUCTS = [torch.matmul, reversed_product, blocked_product]


def graph(seed, way):
    """A formula of the seed's own. `way` picks among the forms of each step."""
    shape = random.Random(seed)

    def formula(x, y, w):
        shape.seed(seed)
        forms, values = random.Random(way), [y, x]
        for _ in range(shape.randint(2, 14)):
            product = shape.random() < 0.3
            step, other = PRODUCTS if product else shape.choice(STEPS), shape.choice(values)
            form = forms.choice(step) if way else step[0]
            values.append(form(values[-1], w if product else other))
        return values[-1] @ w + values[-1] * y.sigmoid()

    return formula


def evaluate(formula, inputs, upstream, inside):
    leaves = [x.clone().requires_grad_() for x in inputs]
    result = formula(*(x.to(inside) for x in leaves)).to(upstream.dtype)
    return result.detach(), torch.autograd.grad(result, leaves, upstream)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("seed", range(12))
def test_any_order_and_type_passes_and_a_wrong_scale_fails(seed, dtype):
    draw = torch.randn(3 * ROWS + WIDTH, WIDTH, generator=torch.manual_seed(seed))
    x, y, upstream, w = draw.split([ROWS, ROWS, ROWS, WIDTH])
    inputs, upstream = [each.to(dtype) for each in (x, y, w / WIDTH**0.5)], upstream.to(dtype)

    def judge(result, gradients):
        opvet.assert_matches(graph(seed, 0), inputs, result, upstream=upstream, gradients=gradients)

    for way, inside in [(0, dtype), (1, dtype), (2, dtype), (3, torch.float32), (0, torch.float64)]:
        result, gradients = evaluate(graph(seed, way), inputs, upstream, inside)
        judge(result, gradients)
    factor = 1.001 if dtype is torch.float32 else 1.25
    with pytest.raises(AssertionError, match=r"^value"):
        judge(result * factor, gradients)
    with pytest.raises(AssertionError, match=r"^backward-value"):
        judge(result, [each * factor for each in gradients])
