"""A sound GPU kernel passes by default, or with what its failure names. A faulty one does not."""

import gpu_arithmetic as gpu
import numpy as np
import pytest
import torch
from torch.nn import functional

import opvet
from opvet.backends import chips
from opvet.dtypes import ALL_FLOAT8S


def verdict(operator, kernel, dtype="float32", **options):
    (result,) = opvet.check(operator, kernel, backend="torch", dtypes=dtype, **options).results
    return result


def test_the_usual_exponential_passes_by_default_and_a_worse_one_does_not():
    def swiglu(gate, up):
        return functional.silu(gate) * up

    def sigmoid(x, log2e=1.4426950408889634):
        return 1 / (1 + torch.exp2((x * -log2e).double()).float())

    forward = {"gradients": False}
    example = torch.randn(4, 16), torch.randn(4, 16)
    result = verdict(swiglu, lambda g, u: g * sigmoid(g) * u, example=example, **forward)
    assert result.status == "pass"
    assert result.details["evidence"]["arithmetic"] == []
    assert verdict("sigmoid", sigmoid, **forward).status == "pass"
    assert verdict("sigmoid", lambda x: sigmoid(x, 1.442696), **forward).status == "fail"
    rounded_twice = verdict("exp", lambda x: torch.exp2(x * np.log2(np.e)), "float64", **forward)
    assert rounded_twice.status == "fail"


def split(x, y):
    long = x.shape[-1] >= 1024 and min(x.ndim, y.ndim) > 1
    return gpu.split_k(x, y, 8) if long else (x.float() @ y.float()).to(x.dtype)


def by_tiles(points):
    def conv2d(x, weight, stride, padding, dilation, groups):
        if weight.shape[2:] != (3, 3) or {*stride, *dilation} != {1} or not x.numel():
            return functional.conv2d(x, weight, None, stride, padding, dilation, groups)
        pairs = zip(x.chunk(groups, 1), weight.chunk(groups), strict=True)
        return torch.cat([gpu.winograd(*pair, padding, points) for pair in pairs], 1)

    return conv2d


@pytest.mark.parametrize(
    ("operator", "kernel", "dtype", "name"),
    [
        ("matmul", lambda x, y: gpu.tf32(x) @ gpu.tf32(y), "float32", "tf32"),
        ("floor", lambda x: gpu.flushed(x).floor(), "float32", "flush-subnormals"),
        ("matmul", split, "float16", "half-partial-sums"),
        ("conv2d", by_tiles([0, 1, -1, 2, -2]), "float32", "winograd"),
    ],
)
def test_a_failure_names_the_declaration_that_passes_it(operator, kernel, dtype, name):
    options = {"gradients": name == "winograd"}
    failed = verdict(operator, kernel, dtype, **options)
    assert (failed.status, failed.details["explained_by"]) == ("fail", [name])
    assert f'add arithmetic=["{name}"]' in failed.message
    passed = verdict(operator, kernel, dtype, arithmetic=[name], **options)
    assert (passed.status, passed.details["evidence"]["arithmetic"]) == ("pass", [name])

    def scaled(*tensors, **attributes):
        return kernel(*tensors, **attributes) * 1.02

    faulty = verdict(operator, scaled, dtype, arithmetic=[name], **options)
    assert faulty.status == "fail"
    assert "explained_by" not in faulty.details


def test_a_fault_beside_tf32_gets_no_hint():
    def drops_its_tail(x, y):
        x = gpu.tf32(x)
        x[..., 32:] = 0
        return x @ gpu.tf32(y)

    result = verdict("matmul", drops_its_tail, gradients=False)
    assert result.status == "fail"
    assert "hint:" not in result.message


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("terms", [2, 40])
def test_short_runs_of_half_atomics(dtype, terms):
    def formula(x, index, updates):
        return x.float().scatter_add(0, index, updates.float()).to(x.dtype)

    torch.manual_seed(0)
    x, updates = torch.randn(1, 256).to(dtype), torch.randn(terms, 256).to(dtype)
    inputs = x, torch.zeros(updates.shape, dtype=torch.int64), updates
    result = gpu.atomic_scatter_add(x, 0, *inputs[1:])
    with pytest.raises(AssertionError, match="half-atomics"):
        opvet.assert_matches("scatter_add", inputs, result, attributes={"axis": 0})
    for reference, attributes in (("scatter_add", {"axis": 0}), (formula, {})):
        options = {"attributes": attributes, "arithmetic": ["half-atomics"]}
        opvet.assert_matches(reference, inputs, result, **options)
        with pytest.raises(AssertionError, match="value"):
            opvet.assert_matches(reference, inputs, result - updates[-1:], **options)


def test_half_atomics_that_stall_still_fail():
    x, updates = torch.zeros(1, 4).bfloat16(), torch.ones(300, 4).bfloat16()
    inputs = x, torch.zeros(updates.shape, dtype=torch.int64), updates
    result = gpu.atomic_scatter_add(x, 0, *inputs[1:])
    with pytest.raises(AssertionError, match="got 256, want 300"):
        opvet.assert_matches(
            "scatter_add", inputs, result, attributes={"axis": 0}, arithmetic=["half-atomics"]
        )


@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
def test_split_k_against_ones_own_reference(draw):
    torch.manual_seed(0)
    a, b = draw(16, 2048).half(), draw(2048, 16).half()
    options = {"arithmetic": ["half-partial-sums"]}
    opvet.assert_matches(torch.mm, (a, b), gpu.split_k(a, b, 16), **options)
    with pytest.raises(AssertionError, match="value"):
        opvet.assert_matches(torch.mm, (a, b), gpu.split_k(a[:, 16:], b[16:], 16), **options)


def test_attention_may_take_its_mean_gradient_from_the_rounded_result():
    torch.manual_seed(0)
    q, k, v, upstream = (torch.randn(400, 2, 2, 37).bfloat16().float() for _ in range(4))
    weights = torch.softmax(q @ k.mT / 37**0.5, -1)
    result = (weights @ v).bfloat16()
    mean = (upstream * result).sum(-1, keepdim=True)
    gradient = weights * (upstream @ v.mT - mean) @ k / 37**0.5

    def judge(gradient):
        inputs, gradients = [x.bfloat16() for x in (q, k, v)], [gradient.bfloat16(), None, None]
        backward = {"upstream": upstream.bfloat16(), "gradients": gradients}
        opvet.assert_matches("attention", inputs, result, **backward)

    judge(gradient)
    with pytest.raises(AssertionError, match="backward-value"):
        judge(gradient * 1.03)


@pytest.mark.parametrize(
    ("card", "chip"),
    [
        ("NVIDIA A100-SXM4-80GB", ["a100"]),
        ("NVIDIA H100 80GB HBM3", ["h100"]),
        ("NVIDIA GH200 480GB", ["h100"]),
        ("NVIDIA B200", ["b200"]),
        ("AMD Instinct MI300X", ["mi300"]),
        ("AMD Radeon Graphics (gfx942)", ["mi300"]),
        ("NVIDIA RTX A1000 (sm_86)", []),
        ("Tesla T4 (sm_75)", []),
    ],
)
def test_chips_by_their_cards_names(card, chip):
    assert chips.chip_named(card) == chip


@pytest.mark.parametrize("dtype", ALL_FLOAT8S, ids=str)
def test_float8_codes_agree_with_pytorch(dtype):
    theirs, codes = getattr(torch, dtype.name), torch.arange(-128, 128, dtype=torch.int8)
    values = codes.view(theirs).float().numpy()
    np.testing.assert_array_equal(dtype.decode(codes.numpy()), values)
    np.testing.assert_array_equal(dtype.decode(dtype.encode(values)), values)
    between = (torch.randn(4000) * torch.exp2(torch.randint(-20, 6, (4000,)))).clamp(-200, 200)
    rounded = dtype.round(between.double().numpy())
    np.testing.assert_array_equal(dtype.encode(rounded), between.to(theirs).view(torch.int8))


def test_the_wrong_bias_for_an_fnuz_type_fails():
    def quantise(x):
        return x.clamp(-200, 200).to(torch.float8_e4m3fnuz)

    def as_ocp(x):
        return x.clamp(-200, 200).to(torch.float8_e4m3fn).view(torch.float8_e4m3fnuz)

    example = (torch.randn(4, 8),)
    assert verdict(quantise, quantise, example=example).status == "pass"
    assert verdict(quantise, as_ocp, example=example).status == "fail"
