"""Casts to the float8 types, in the catalogue and in a user's reference."""

import ml_dtypes
import numpy as np
import pytest
import torch

import opvet
from opvet.dtypes import FLOAT8S

E4M3 = torch.float8_e4m3fn


@pytest.mark.parametrize("dtype", FLOAT8S, ids=str)
def test_codes_and_rounding_agree_with_ml_dtypes(dtype):
    theirs = getattr(ml_dtypes, dtype.name)
    codes = np.arange(-128, 128).astype(np.int8)
    values = dtype.decode(codes)
    np.testing.assert_array_equal(values, codes.view(theirs).astype(np.float32))
    np.testing.assert_array_equal(dtype.decode(dtype.encode(values)), values)
    assert (dtype.encode(values) == codes)[~np.isnan(values)].all()
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore"):
        rounded = halves.astype(np.float32).astype(theirs).astype(np.float32)
    np.testing.assert_array_equal(dtype.decode(dtype.encode(dtype.round(halves))), rounded)


def casting(to_float8):
    def cast(x, dtype):
        return to_float8(x, dtype) if "float8" in str(dtype) else x.to(dtype)

    return cast


def saturating(x, dtype):
    return x.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype)


def test_overflow_may_saturate_or_not(check):
    assert check("cast", casting(saturating)).status == "pass"
    assert opvet.check("cast", dtypes=["float32"]).ok


@pytest.mark.parametrize(
    "faulty",
    [
        lambda x, dtype: x.bfloat16().to(dtype),
        lambda x, dtype: torch.where(x.abs() < 2**-6, x * 0, x).to(dtype),
        lambda x, dtype: torch.where(x.abs() > 6e4, x.sign(), x).to(dtype),
        lambda x, dtype: x.clamp(-240, 240).to(dtype),
    ],
    ids=["rounds twice", "flushes", "wraps", "has another format's range"],
)
def test_a_faulty_conversion_fails(check, faulty):
    result = check("cast", casting(faulty))
    assert result.status == "fail"
    assert "dtype=float8" in result.message


def test_a_refused_float8_type_is_left_out(check):
    def refuse(x, dtype):
        raise NotImplementedError(dtype)

    result = check("cast", casting(refuse))
    assert result.status == "pass"
    assert "left out: casts to float8_e4m3fn" in result.message


def quantise(x):
    scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
    return (x / scale).clamp(-448, 448).to(E4M3), scale


def passes(reference, kernel, *example):
    (result,) = opvet.check(reference, kernel, example=example, dtypes=["float32"]).results
    assert result.status in ("pass", "fail"), result.message
    return result.status == "pass"


def test_a_reference_may_quantise():
    def by_reciprocal(x):
        scale = quantise(x)[1]
        return (x * (1 / scale)).clamp(-448, 448).to(E4M3), scale

    def truncating(x):
        scale = quantise(x)[1]
        bits = (x / scale).view(torch.int32) & ~0xFFFFF
        return bits.view(torch.float32).to(E4M3), scale

    assert passes(quantise, by_reciprocal, torch.ones(4, 32))
    assert not passes(quantise, truncating, torch.ones(4, 32))


def test_a_kernel_may_not_skip_the_rounding():
    def coarse(x):
        return x.to(E4M3).float() * 2

    assert passes(coarse, coarse, torch.ones(4, 32))
    assert not passes(coarse, lambda x: x * 2, torch.ones(4, 32))


def test_an_input_may_be_float8():
    def restore(codes, scale):
        return codes.float() * scale

    example = torch.ones(4, 32).to(E4M3), torch.ones(4, 1)
    assert passes(restore, restore, *example)
    assert not passes(restore, lambda codes, scale: codes.float().abs() * scale, *example)


def test_a_kernel_of_float8_inputs_alone_has_one_cell():
    def product(a, b):
        return (a.float() * b.float()).sum(-1).bfloat16()

    example = tuple(torch.randn(4, 16).to(torch.float8_e4m3fn) for _ in range(2))
    (result,) = opvet.check(product, product, example=example).results
    assert result.status == "pass"
