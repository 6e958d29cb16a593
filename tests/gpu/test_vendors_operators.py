"""A reference may call operators that the CPU lacks. Each is compared with its public twin."""

import pytest
import torch
from torch.nn import functional

import opvet

aten = torch.ops.aten
NORM = None, None, True, 0.1, 1e-5
IMAGE, FILTERS = (2, 3, 6, 7), (3, 3, 3, 3)


def lstm(x, h, c, wx, wh):
    return aten._thnn_fused_lstm_cell(x @ wx.T, h @ wh.T, c)[0]


def gru(x, h, wx, wh, bx, bh):
    return aten._thnn_fused_gru_cell(x @ wx.T, h @ wh.T, h, bx, bh)[0]


PAIRS = {
    "miopen_batch_norm": (
        lambda x, w, b: aten.miopen_batch_norm.default(x, w, b, *NORM)[0],
        lambda x, w, b: functional.batch_norm(x, None, None, w, b, True),
        [IMAGE, (3,), (3,)],
    ),
    "cudnn_batch_norm": (
        lambda x, w, b: torch.cudnn_batch_norm(x, w, b, *NORM)[0],
        lambda x, w, b: functional.batch_norm(x, None, None, w, b, True),
        [IMAGE, (3,), (3,)],
    ),
    "cudnn_convolution": (
        lambda x, w: torch.cudnn_convolution(x, w, [0, 1], [2, 1], [1, 2], 1, False, False, True),
        lambda x, w: functional.conv2d(x, w, None, (2, 1), (0, 1), (1, 2)),
        [IMAGE, FILTERS],
    ),
    "miopen_convolution_transpose": (
        lambda x, w, b: aten.miopen_convolution_transpose(
            x, w, b, [0, 1], [1, 0], [2, 1], [1, 2], 1, False, False
        ),
        lambda x, w, b: functional.conv_transpose2d(x, w, b, (2, 1), (0, 1), (1, 0), 1, (1, 2)),
        [IMAGE, FILTERS, (3,)],
    ),
    "cudnn_grid_sampler": (
        torch.cudnn_grid_sampler,
        lambda x, grid: torch.grid_sampler_2d(x, grid, 0, 0, True),
        [IMAGE, (2, 4, 4, 2)],
    ),
    "lstm_cell": (
        lstm,
        lambda x, h, c, wx, wh: torch.lstm_cell(x, (h, c), wx, wh)[0],
        [(4, 3), (4, 5), (4, 5), (20, 3), (20, 5)],
    ),
    "gru_cell": (gru, torch.gru_cell, [(4, 3), (4, 5), (15, 3), (15, 5), (15,), (15,)]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_result_and_gradients(name):
    reference, twin, shapes = PAIRS[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    upstream = torch.randn_like(result := twin(*inputs))
    backward = {"upstream": upstream, "gradients": torch.autograd.grad(result, inputs, upstream)}
    opvet.assert_matches(reference, inputs, result, **backward)
    with pytest.raises(AssertionError, match="value"):
        opvet.assert_matches(reference, inputs, result * 1.001)


@pytest.mark.parametrize("scales", [((), ()), ((16, 1), (1, 32)), ((16, 2), (2, 1))])
def test_scaled_mm(scales):
    def reference(a, b, left, right):
        return torch._scaled_mm(a, b, left, right, out_dtype=torch.float32)

    torch.manual_seed(0)
    a, b = (torch.randn(shape).to(torch.float8_e4m3fn) for shape in ((16, 256), (256, 32)))
    left, right = (torch.rand(shape) + 0.5 for shape in scales)
    if scales[0] == (16, 2):
        halves = zip(a.float().chunk(2, 1), b.float().chunk(2), left.T, right, strict=True)
        result = sum(x @ y * row[:, None] * column for x, y, row, column in halves)
    else:
        result = a.float() @ b.float() * left * right
    opvet.assert_matches(reference, (a, b, left, right), result)
    with pytest.raises(AssertionError, match="value"):
        opvet.assert_matches(reference, (a, b, left, right), result * 1.001)
