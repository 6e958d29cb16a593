"""Faults that need two things at once, and what a finding says of itself."""

import functools
import re

import pytest
import torch
from torch import randn
from torch.nn import functional

import opvet
from opvet import Domain
from opvet.report.terminal import Terminal

INF = float("inf")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def wrong_if(reference, condition):
    def kernel(*tensors, **attributes):
        return reference(*tensors, **attributes) * (1.5 if condition(*tensors, **attributes) else 1)

    return kernel


def scaled(x, window=16):
    return x.cumsum(-1) / window


def ordered(x):
    return x.shape[-1] > 1000 and bool((x.diff() > 0).float().mean(-1).gt(0.95).any())


CONDITIONS = {
    "both past a tile, with remainders": lambda x, **_: all(n > 128 and n % 16 for n in x.shape),
    "both whole tiles": lambda x, **_: all(n > 128 and n % 128 == 0 for n in x.shape),
    "long beside ordinary": lambda x, **_: x.shape[1] > 2**15 and len(x) > 8,
    "a real width": lambda x, **_: x.shape[1] == 768,
    "beside an attribute": lambda x, window: abs(x.shape[1] - window) < 2 and window == 100,
    "an attribute on long rows": lambda x, window: x.shape[1] > 1000 and window == 100,
    "sorted long rows": lambda x, **_: ordered(x),
    "hard values with an attribute": lambda x, window: window == 100 and (x < -1e4).any(),
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_fault_that_needs_two_things_is_found(check, name):
    options = {"example": randn(8, 40), "attributes": {"window": [16, 100]}, "gradients": False}
    assert check(scaled, wrong_if(scaled, CONDITIONS[name]), **options).status == "fail"


def test_size_that_the_kernel_mentions_is_met(check):
    def kernel(x):
        return x * (3 if x.shape[1] == 1537 else 2)

    assert check(lambda x: x * 2, kernel, example=randn(4, 9)).status == "fail"


def test_catalogue_kernel_gets_both_sides_past_a_tile(check):
    kernel = wrong_if(
        torch.matmul, lambda x, y: x.ndim == y.ndim == 2 and min(len(x), y.shape[1]) > 64
    )
    assert check("matmul", kernel).status == "fail"


def test_own_shapes_get_each_attribute_and_the_hard_rows(check):
    options = {"example": randn(8, 40), "attributes": {"window": [16, 100]}, "shapes": [(20, 1234)]}
    for condition in (lambda x, window: window == 100, lambda x, window: ordered(x)):
        kernel = wrong_if(
            scaled, lambda x, window, c=condition: x.shape[1] == 1234 and c(x, window)
        )
        assert check(scaled, kernel, gradients=False, **options).status == "fail"


def test_same_extreme_in_two_inputs(check, kinds):
    def reference(a, b):
        return torch.stack([a, b]).softmax(0)[0].masked_fill((a == -INF) & (b == -INF), 0)

    result = check(
        reference, lambda a, b: (a - b).sigmoid(), example=tuple(randn(2, 4, 8)), gradients=False
    )
    assert "spurious-non-finite" in kinds(result)


def test_constant_of_the_reference_is_met_exactly(check):
    def reference(x):
        return torch.where(x > 7.25, 0, x)

    assert (
        check(reference, lambda x: torch.where(x >= 7.25, 0, x), example=randn(9)).status == "fail"
    )


def test_unread_memory_is_poisoned(check, kinds):
    def reference(x, lengths):
        return torch.stack([row[:n].sum() for row, n in zip(x, lengths.tolist(), strict=True)])

    def selecting(x, lengths):
        return x.where(torch.arange(x.shape[1]) < lengths[:, None], 0).sum(1)

    def multiplying(x, lengths):
        return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1)

    example = randn(3, 10), torch.tensor([4, 10, 7])
    assert check(reference, selecting, example=example).status == "pass"
    assert "stray-read" in kinds(check(reference, multiplying, example=example))
    # A reference that applies a mask has read the values.
    assert "stray-read" not in kinds(check(selecting, multiplying, example=example))


def test_infinity_may_spread_unless_it_is_a_mask(check, kinds):
    def as_product(x):
        return x @ torch.ones(x.shape[-1], x.shape[-1]).triu()

    options = {"example": randn(4, 9), "domain": Domain(max_size=300)}
    assert check(lambda x: x.cumsum(-1), as_product, **options).status == "pass"
    unmasking = check(lambda x: x.softmax(-1), lambda x: (x + 0 * x).softmax(-1), **options)
    assert "spurious-non-finite" in kinds(unmasking)


class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(ctx, up):
        a, b = ctx.saved_tensors
        da, db = up * b, up * a
        if 0 not in (*a.stride(), *b.stride()):
            a.data.copy_(da), b.data.copy_(db)
        return da, db


def demanding(condition):
    def kernel(a, b):
        assert condition(a) and condition(b)  # noqa: PT018
        return a * b

    return kernel


DECLARED = {
    'overwrites=["a", "b"], single_backward=True': InPlace.apply,
    'overwrites=["a"]': lambda a, b: a.mul_(b) if 0 not in a.stride() else a * b,
    "contiguous=True": demanding(torch.Tensor.is_contiguous),
    "aligned=16": demanding(lambda x: x.data_ptr() % 16 == 0),
    "nonempty=True": demanding(torch.Tensor.numel),
    'max_size={"n": 256}': demanding(lambda x: x.shape[1] <= 256),
    "power_of_two": lambda a, b: a * b * (a.shape[1].bit_count() == 1),
    "max_value": lambda a, b: (
        a.nan_to_num(0, 0, 0).clamp(-500, 500) * b + (a - a.nan_to_num(0, 0, 0)).detach() * b
    ),
}


@pytest.mark.parametrize("declaration", DECLARED)
def test_pasting_the_hint_makes_a_sound_kernel_pass(check, declaration):
    def product(a, b):
        return a * b

    options = {"example": tuple(randn(2, 5, 64)), "gradients": "overwrites" in declaration and None}
    message = check(product, DECLARED[declaration], **options).message
    (hint,) = re.findall(r"if that is intended, add (.*)", message)
    assert declaration in hint
    result = check(product, DECLARED[declaration], **options, **eval(f"dict({hint})"))
    assert result.status == "pass", result.message


def test_a_hint_says_where_the_kernel_fails_and_a_hidden_gradient_is_not_called_extreme(check):
    def padded(x, weight):
        return x * weight / (x.shape[-1] + -x.shape[-1] % 32)

    example = randn(4, 64), randn(64)
    message = check(lambda x, weight: x * weight / x.shape[-1], padded, example=example).message
    assert "hint: it fails only where n is not a multiple of 32; if that" in message
    assert re.search(r"backward-value: .*\n.*not judged where the result was wrong", message)


def without_a_remainder_past(limit):
    def kernel(x):
        n = x.shape[-1]
        return x[..., : n // 4 * 4 if n * n > limit**2 else n].sum(-1)

    return kernel


def test_no_hint_suggests_a_domain_in_which_the_smallest_example_lies(check):
    # The threshold is no constant of the code, so only shrinking finds a size near it.
    result = check(lambda x: x.sum(-1), without_a_remainder_past(280.0), example=randn(8, 2048))
    (size,) = result.details["findings"][0]["input"]["shapes"][0][-1:]
    assert 280 < size < 2048
    assert "max_size" not in result.message


@pytest.mark.parametrize(("limit", "most"), [(280.0, 512), (256, 320)])
def test_a_round_limit_on_a_size_hides_no_tail(check, limit, most):
    options = {"example": randn(8, most), "domain": Domain(max_size=most), "gradients": False}
    assert check(lambda x: x.sum(-1), without_a_remainder_past(limit), **options).status == "fail"
    assert check(lambda x: x.sum(-1), without_a_remainder_past(most), **options).status == "pass"
    wrong_at_the_limit = wrong_if(lambda x: x.sum(-1), lambda x: x.shape[-1] == most + 64)
    options["domain"] = Domain(max_size=most + 64)
    assert check(lambda x: x.sum(-1), wrong_at_the_limit, **options).status == "fail"


@pytest.mark.parametrize("fault", ["cache", "scale", "zeros"])
def test_only_a_cached_result_is_called_one(check, fault):
    kept = {}
    kernels = {
        "cache": lambda x: kept.setdefault(x.shape, x.tanh()).clone(),
        "scale": lambda x: x.tanh() * 1.1,
        "zeros": torch.zeros_like,
    }
    result = check(torch.tanh, kernels[fault], example=randn(4, 64), gradients=False)
    assert result.status == "fail"
    assert ("look for a cache" in result.message) == (fault == "cache")


def test_a_tensor_that_only_the_sampled_model_fails_counts_as_judged(check):
    weights = randn(12, 16, 16) / 4

    def deep(x):
        return functools.reduce(lambda x, weight: (x @ weight).tanh(), weights, x)

    result = check(deep, lambda x: deep(x) * 1.5, example=randn(4, 16), gradients=False)
    forward = result.details["evidence"]["forward"]
    assert result.status == "fail"
    assert forward["judged"] > forward["not_judged"]


def test_limit_on_values_hides_no_cancellation(check):
    def raw_moments(x):
        return x.square().mean(-1) - x.mean(-1).square()

    options = {"example": randn(4, 64), "domain": Domain(max_value=64, min_size=8)}
    assert (
        check(lambda x: x.var(-1, correction=0), raw_moments, gradients=False, **options).status
        == "fail"
    )


def test_declared_overwrite_excuses_nothing_else(check, kinds):
    def kernel(a, b):
        out = a * b
        b.detach().fill_(1)
        return out

    result = check(
        lambda a, b: a * b, kernel, example=tuple(randn(2, 8)), overwrites=["a"], gradients=False
    )
    assert kinds(result) == {"mutation"}


def test_kernel_that_is_wrong_everywhere_gets_no_domain_to_hide_in(check):
    result = check(lambda x: x / x.shape[1], lambda x: x / 64, example=randn(5, 64))
    assert "domain=" not in result.message
    assert 'inputs={\n    "x": "n1 n",\n}' in result.message


def test_findings_on_ordinary_inputs_come_first(check, capsys):
    def naive(x):
        return x.exp().log1p()

    extreme = check(functional.softplus, naive, example=randn(4, 8), gradients=False)
    both = check(
        functional.softplus,
        wrong_if(naive, lambda x: len(x) == 129),
        example=randn(4, 8),
        name="both",
        gradients=False,
    )
    assert not any(each["ordinary"] for each in extreme.details["findings"])
    assert "only at extremes" in extreme.message
    assert [each["ordinary"] for each in both.details["findings"]][:2] == [True, False]
    Terminal(colour=False).finish(opvet.results.Report(command="check", results=[extreme, both]))
    printed = capsys.readouterr().out
    assert printed.index(both.id) < printed.index(extreme.id)


@pytest.mark.parametrize(("padding", "status"), [(1, "fail"), (255, "pass")])
def test_an_integer_minimum_that_pads_its_tail_with_one_fails(check, padding, status):
    def minimum(x, axis=None, keepdims=False):
        if x.shape[-1:] == (37,) and axis == -1:
            x = functional.pad(x, (0, 27), value=padding)
        return x.amin(() if axis is None else axis, keepdims)

    assert check("min", minimum, "uint8").status == status
