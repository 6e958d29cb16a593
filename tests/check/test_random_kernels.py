"""References that draw random numbers, and kernels that round stochastically."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import opvet
from opvet import Domain

SMALL = Domain(max_size={0: 64, 1: 64}, contiguous=True)


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def by_bits(x, most=65536, shape=None):
    noise = torch.randint(0, most, shape or x.shape, dtype=torch.int32)
    return ((x.view(torch.int32) + noise) & -65536).view(torch.float32).bfloat16()


def by_distance(x, chance=None, steps=1):
    toward_zero = (x.view(torch.int32) & -65536).view(torch.float32)
    away = (toward_zero.view(torch.int32) + 65536 * steps).view(torch.float32)
    chance = chance or (x - toward_zero) / (away - toward_zero)
    return torch.where(torch.rand(x.shape) < chance, away, toward_zero).bfloat16()


ROUNDING = {"example": randn(8, 32), "domain": Domain(max_size=64, finite=True, contiguous=True)}


@pytest.mark.parametrize("reference", [by_bits, lambda x: x.bfloat16()], ids=["random", "nearest"])
def test_stochastic_rounding_goes_by_its_neighbours_and_its_mean(check, reference):
    options = dict(ROUNDING, gradients=False)
    result = check(reference, by_distance, **options)
    assert result.status == "pass", result.message
    for kernel in (
        lambda x: by_bits(x, most=49152),
        lambda x: by_distance(x, chance=0.5),
        lambda x: by_distance(x, steps=2),
        lambda x: by_bits(x, most=1),
    ):
        assert check(reference, kernel, **options).status == "fail"


def test_a_random_reference_demands_a_random_kernel(check):
    result = check(by_bits, lambda x: x.bfloat16(), **ROUNDING, gradients=False)
    assert "randomness: the result is the same in every call" in result.message
    nearest = dict(ROUNDING, gradients=False, strict=True)
    assert check(lambda x: x.bfloat16(), by_bits, **nearest).status == "fail"


def dropout_add(x, residual):
    return functional.dropout(x, 0.3) + residual


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(context, x, residual, p, scale, fault):
        shape = x.shape[-1:] if fault == "rows" else x.shape
        context.keep, context.scale, context.fault = torch.rand(shape) >= p, scale, fault
        return (x.float() * context.keep * scale + residual).to(x.dtype)

    @staticmethod
    def backward(context, upstream):
        keep = torch.rand(upstream.shape) >= 0.3 if context.fault == "redraws" else context.keep
        return upstream * keep * context.scale, upstream, None, None, None


def fused(p=0.3, scale=1 / 0.7, fault=None):
    return lambda x, residual: Fused.apply(x, residual, p, scale, fault)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_fused_dropout_passes_and_says_how(check, dtype):
    example = randn(16, 32), randn(16, 32).flip(0)
    result = check(dropout_add, fused(), example=example, domain=SMALL, dtype=dtype)
    assert result.status == "pass", result.message
    assert "judged by its distribution, with 1e-09 chance of a false alarm" in result.message
    assert result.details["resolution"]["gradient of x"] < (1e-4 if dtype == "float32" else 0.2)


@pytest.mark.parametrize(
    ("kernel", "text"),
    [
        (fused(p=0.33), "randomness: the m"),
        (fused(scale=1.001 / 0.7), "that the reference never drew"),
        (fused(fault="rows"), "the correlation between the elements"),
        (fused(fault="redraws"), "backward-randomness: the agreement of the gradient of x"),
    ],
)
def test_faults_of_dropout_are_named(check, kernel, text):
    example = randn(64, 64), randn(64, 64).flip(0)
    assert text in check(dropout_add, kernel, example=example, domain=SMALL).message


@pytest.mark.parametrize(
    ("reference", "value", "text"),
    [
        (functional.dropout, torch.inf, "that is not finite"),
        # Rounding moves a few of its values far, which must not excuse these.
        (functional.gumbel_softmax, torch.nan, "that is not finite"),
        (functional.gumbel_softmax, 50.0, "the furthest element"),
    ],
)
def test_one_wild_value_fails_among_many(check, reference, value, text):
    def kernel(x):
        result = reference(x).contiguous()
        if x.shape == (200, 40):
            result[100, 1] = value
        return result

    result = check(lambda x: reference(x), kernel, example=randn(200, 40), gradients=False)
    assert text in result.message


def sample(logits):
    values, positions = logits.float().topk(4)
    return positions.gather(-1, torch.multinomial(values.softmax(-1), 1))


def by_gumbel(temperature=1, k=4):
    def kernel(logits):
        values, positions = logits.flip(-1).topk(min(k, logits.shape[-1]))
        values = (values - values[..., :1]) / temperature
        chosen = (values - torch.empty(values.shape).exponential_().log()).argmax(-1, keepdim=True)
        return logits.shape[-1] - 1 - positions.gather(-1, chosen)

    return kernel


def test_sampling_goes_by_its_distribution(check):
    options = {
        "example": randn(256, 16) * 2,
        "domain": Domain(max_size={0: 256, 1: 64}, min_size=4),
    }
    result = check(sample, by_gumbel(), **options)
    assert result.status == "pass", result.message
    assert "randomness" in check(sample, by_gumbel(temperature=1.3), **options).message
    assert "randomness" in check(sample, by_gumbel(k=5), **options).message


def test_a_generator_that_cannot_be_seeded_still_gives_a_distribution(check):
    def noisy(sigma):
        rng = np.random.default_rng(0)
        return lambda x: (x + sigma * rng.standard_normal(x.shape)).astype(x.dtype)

    options = {"example": randn(16, 32).numpy(), "backend": "numpy", "domain": SMALL}
    result = check(noisy(1), lambda x: (x + np.random.randn(*x.shape)).astype(x.dtype), **options)
    assert result.status == "pass", result.message
    assert "the variance of the result" in check(noisy(1), noisy(1.2), **options).message


def test_one_result_of_a_random_reference_cannot_be_judged():
    x, state = randn(4, 8), torch.get_rng_state()
    with pytest.raises(opvet.UsageError, match="the reference is random"):
        opvet.assert_matches(functional.dropout, x, x * 2)
    assert torch.equal(state, torch.get_rng_state())
