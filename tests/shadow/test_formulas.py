"""Each formula and rule agrees with PyTorch's CPU kernel."""

import pytest
import torch
from torch.nn import functional as f

import opvet


def step(kind, **options):
    def run(x):
        optimizer = kind([parameter := x.detach().requires_grad_()], 0.1, **options)
        for _ in range(2):
            parameter.grad = x.detach().cos()
            optimizer.step()
        return x * 1

    return run


def weight(*shape):
    return torch.randn(shape).requires_grad_()


def scaled(x):
    parameters = [x.detach().clone().requires_grad_() for _ in range(2)]
    scaler, optimizer = torch.amp.GradScaler("cpu"), torch.optim.SGD(parameters, fused=True)
    scaler.scale(parameters[0].sin().sum() + parameters[1].cos().sum()).backward()
    parameters[1].grad[0, 0] = torch.inf
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    return x * 1


def into(x):
    rows, ends = x.detach()[0, 0], (torch.empty(0), torch.empty(7, dtype=torch.long))
    torch.mm(rows, rows.T, out=torch.full((7, 7), -torch.inf))
    torch.add(rows, 1, out=torch.empty(0, dtype=torch.float16))
    torch.max(rows, 1, out=ends)
    torch.arange(5, out=torch.empty(0))
    return x * 1


INDEX = torch.tensor([[0, 2, 2], [1, 0, 3]]).expand(2, 4, 2, 3)
CALLS = {
    "transposed": lambda x: f.conv_transpose2d(x, weight(4, 3, 3, 2), weight(6), 2, 1, 1, 2),
    "dilated": lambda x: f.conv2d(x, weight(6, 2, 2, 2), None, (3, 2), 1, 2, 2),
    "average": lambda x: f.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    "adaptive": lambda x: f.adaptive_avg_pool2d(x, (3, 4)),
    "nearest": lambda x: f.interpolate(x, scale_factor=2),
    "bilinear": lambda x: f.interpolate(x, (11, 5), mode="bilinear"),
    "corners": lambda x: f.interpolate(x[0], scale_factor=1.7, mode="linear", align_corners=True),
    "powers in two steps": lambda x: x.bfloat16().abs()[0, 0, :5].rsqrt() ** -2,
    "index_copy": lambda x: x.index_copy(1, torch.tensor([3, 0]), x[:, 1:3] * 2),
    "experts": lambda x: torch._grouped_mm(
        x.view(-1, 8), weight(3, 8, 4), torch.tensor([9, 9, 42], dtype=torch.int32)
    ),
    "grouped attention": lambda x: f.scaled_dot_product_attention(
        x, x[:, :2], x[:, 2:], torch.ones(7, 7).tril(-1).bool(), enable_gqa=True
    ),
    "moves": lambda x: f.pad(x.gather(3, INDEX).roll(1, 1).tril(), (1, -1), value=2.0).flip(0),
    "indexing": lambda x: x[:, INDEX[0, 0], 1:].repeat(2, 1, 1, 1, 1).select(1, 0),
    "sgd": step(torch.optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1, fused=True),
    "adam": step(torch.optim.Adam, amsgrad=True, maximize=True, weight_decay=0.1, fused=True),
    "gradient scaling": scaled,
    "out=": into,
    "adagrad": step(torch.optim.Adagrad, lr_decay=0.1, fused=True),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_call_is_judged_and_passes(name):
    torch.manual_seed(0)
    x = weight(2, 4, 7, 6)
    with opvet.shadow(every=1) as report:
        CALLS[name](x).square().sum().backward()
    assert [r.message for r in report.results if r.status != "pass" and "rand" not in r.id] == []
