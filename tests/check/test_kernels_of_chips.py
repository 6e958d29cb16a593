"""Transforms, solves, optimisers, slices and the like: sound kernels pass, and faults do not."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from opvet.backends.torch.backend import BACKEND
from opvet.checking.cases.case import make_problem
from opvet.dtypes import DTYPES
from opvet.ops import CATALOGUE
from opvet.oracle import as_outputs

FAMILIES = "coordinates filling fourier images optimisers slicing solves variants"
NAMES = [
    name
    for name, operator in CATALOGUE.items()
    if getattr(operator.reference, "__module__", "").split(".")[-1] in FAMILIES.split()
    and name in BACKEND.table
]


def dtype_of(name):
    kinds = CATALOGUE[name].kinds
    return "float32" if "f" in kinds else "complex64" if "c" in kinds else "int64"


@pytest.mark.parametrize("name", NAMES)
def test_torch_passes_and_a_small_error_would_show(check, name):
    result = check(name, dtype=dtype_of(name))
    assert result.status == "pass", result.message
    assert all("as PyTorch" in reason for reason in result.details["evidence"]["left_out"])
    # The mean of normal values is far smaller than its terms.
    limit = 1e-3 if name == "mean_all" else 1e-4
    assert max(result.details.get("resolution", {}).values(), default=0) < limit
    assert not CATALOGUE[name].differentiable or result.details["evidence"]["backward"]["judged"]


@pytest.mark.parametrize("name", NAMES)
def test_reference_runs_on_plain_arrays(name):
    dtype = DTYPES[dtype_of(name)]
    case_set = CATALOGUE[name].family(dtype)
    spec = case_set.typical[0]
    inputs = make_problem(spec, case_set.plans[0], dtype, np.random.default_rng(0)).inputs
    got = CATALOGUE[name].reference(*inputs, **spec.attributes)
    want = BACKEND.table[name](*map(torch.tensor, inputs), **spec.attributes)
    for mine, theirs in zip(as_outputs(got), as_outputs(want), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)


def rfft(x, n, axis, norm, fault=None):
    """As a matrix product, which is how chips without an FFT do it."""
    x = x.movedim(axis, -1)
    n = n or x.shape[-1]
    if n > 1024:
        return torch.fft.rfft(x, n, norm=norm).movedim(-1, axis)
    x = x[..., -n:] if fault == "keeps the end" else x[..., :n]
    turns = torch.outer(torch.arange(x.shape[-1]), torch.arange(n // 2 + 1))
    angles = (turns if fault == "angles in float32" else turns.double()) * (2 * math.pi / n)
    out = torch.complex(x @ angles.cos().to(x.dtype), x @ -angles.sin().to(x.dtype))
    halved = n // 2 + 1 if fault == "scales by the result's length" else n
    return out.movedim(-1, axis) / {"backward": 1, "ortho": halved**0.5, "forward": halved}[norm]


def solve(a, b, fault=None):
    if fault == "no pivoting":
        rows = torch.cat([a, b], -1)
        for k in range(a.shape[-1]):
            pivot = rows[..., k : k + 1, :] / rows[..., k : k + 1, k : k + 1]
            rows = rows - (rows[..., k : k + 1] - torch.eye(a.shape[-1])[:, k : k + 1]) * pivot
        return rows[..., a.shape[-1] :]
    q, r = torch.linalg.qr(a.half().float() if fault else a)
    return torch.linalg.solve_triangular(r, q.mT @ b, upper=True)


def solve_triangular(a, b, upper, unit_diagonal, fault=None):
    kept = a.triu(int(unit_diagonal)) if upper else a.tril(-unit_diagonal)
    return (a if fault else kept + unit_diagonal * torch.eye(a.shape[-1])).inverse() @ b


def det(a, fault=None):
    factors, pivots = torch.linalg.lu_factor(a)
    swaps = (pivots - 1 != torch.arange(a.shape[-1])).sum(-1)
    return factors.diagonal(0, -2, -1).prod(-1) * (1 if fault else 1 - 2 * (swaps % 2))


def adamw(param, grad, mean, square, lr, beta1, beta2, eps, step, weight_decay, fault=None):
    """With the corrections folded into the learning rate, as TensorFlow and Paddle have it."""
    if fault == "decay in the gradient":
        grad, weight_decay = grad + weight_decay * param, 0
    mean = beta1 * mean + (1 - beta1) * grad
    square = beta2 * square + (1 - beta2) * grad * grad
    root = math.sqrt(1 - beta2 ** (step + (fault == "counts from 0")))
    eps = eps if fault == "eps before the correction" else eps * root
    update = lr * root / (1 - beta1**step) * mean / (square.sqrt() + eps)
    return param - lr * weight_decay * param - update, mean, square


def unscale(*grads, scale, fault=None):
    seen = torch.cat([grad[:4096] if fault == "one block" else grad for grad in grads])
    finite = (seen.sum() if fault == "by the sum" else seen).isfinite().all()
    return ~finite, *(grad / scale for grad in grads)


def grid_sample(x, grid, mode, padding_mode, align_corners, fault=None):
    if fault == "no gradient for the rows":
        grid = torch.stack([grid[..., 0], grid[..., 1].detach()], -1)
    padding_mode = (
        "border" if fault == "no reflection" and padding_mode != "zeros" else padding_mode
    )
    out = functional.grid_sample(x.double(), grid.double(), mode, padding_mode, align_corners)
    return out.to(x.dtype)


def strided_slice(x, axes, starts, stops, steps, fault=None):
    for axis, *limits in zip(axes, starts, stops, steps, strict=True):
        start, stop, step = slice(*limits).indices(x.shape[axis])
        count = (stop - start) // step if fault else len(range(start, stop, step))
        x = x.index_select(axis, start + step * torch.arange(max(count, 0)))
    return x


def index_put(x, indices, updates, accumulate, fault=None):
    places = indices.unbind(-1)
    return (
        x.index_put(places, x[places] * accumulate + updates)
        if fault
        else torch.index_put(x, places, updates, accumulate)
    )


def fill(x, fill_value, fault=None):
    return x * 0 + fill_value if fault else x.new_full(x.shape, fill_value)


def reduce_max(x, axis, keepdims, fault=None):
    """Every tied element gets the whole gradient."""
    top = (x.clamp(min=0) if fault else x).detach().amax(() if axis is None else axis, True)
    chosen = torch.where((x == top) & x.isfinite(), x - x.detach(), 0)
    out = top + chosen.sum(axis, keepdim=True)
    return out if keepdims else out.squeeze() if axis is None else out.squeeze(axis)


FAULTS = [
    (rfft, "angles in float32", "value"),
    (rfft, "keeps the end", "value"),
    (rfft, "scales by the result's length", "value"),
    (solve, "no pivoting", "spurious-non-finite"),
    (solve, "a matrix in float16", "value"),
    (solve_triangular, "reads the other triangle", "value"),
    (det, "forgets the swaps", "value"),
    (adamw, "decay in the gradient", "value"),
    (adamw, "counts from 0", "value"),
    (adamw, "eps before the correction", "value"),
    (unscale, "one block", "value"),
    (unscale, "by the sum", "value"),
    (grid_sample, "no reflection", "value"),
    (grid_sample, "no gradient for the rows", "backward-value"),
    (strided_slice, "rounds its length down", "shape"),
    (index_put, "repeats overwrite", "value"),
    (fill, "multiplies by zero", "spurious-non-finite"),
    (reduce_max, "starts from zero", "value"),
]


@pytest.mark.parametrize("kernel", dict.fromkeys(kernel for kernel, *_ in FAULTS))
def test_another_sound_algorithm_passes(check, kernel):
    result = check(kernel.__name__, kernel)
    assert result.status == "pass", result.message


@pytest.mark.parametrize(("kernel", "fault", "kind"), FAULTS)
def test_planted_fault_is_found(check, kinds, kernel, fault, kind):
    assert kind in kinds(check(kernel.__name__, partial(kernel, fault=fault)))


@pytest.mark.parametrize("name", ["rfft", "inv", "slogdet", "adam", "grid_sample"])
def test_an_error_of_one_in_ten_thousand_is_found(check, kinds, name):
    def kernel(*tensors, **attributes):
        return [each * 1.0001 for each in as_outputs(BACKEND.table[name](*tensors, **attributes))]

    assert "value" in kinds(check(name, kernel))


@pytest.mark.parametrize(
    ("reference", "kernel", "fault"),
    [
        (
            lambda x: np.fft.irfft2(np.fft.rfft2(x) ** 2, s=x.shape),
            lambda x: torch.fft.irfft2(torch.fft.rfft2(x) ** 2, x.shape),
            lambda x: torch.fft.irfft2(torch.fft.rfft2(x).abs() ** 2, x.shape),
        ),
        (
            lambda x: np.linalg.solve(x.T @ x + 9 * np.eye(x.shape[1]), x[0]),
            lambda x: (x.T @ x + 9 * torch.eye(x.shape[1])).inverse() @ x[0],
            lambda x: (x.T @ x + 9.01 * torch.eye(x.shape[1])).inverse() @ x[0],
        ),
    ],
    ids=["fft", "linalg"],
)
def test_a_users_reference_may_call_them(check, reference, kernel, fault):
    shapes = {"inputs": {"x": "6 5"}}
    assert check(reference, kernel, **shapes).status == "pass"
    assert check(reference, fault, **shapes).status == "fail"
