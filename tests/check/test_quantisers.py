"""Low-precision types, bit casts, and codes and scales that are judged by what they decode to."""

import ml_dtypes
import numpy as np
import pytest
import torch

import opvet
from opvet import Domain
from opvet.dtypes import as_dtype

BLOCKS = Domain(max_size={0: 8, 1: 128}, multiple_of=32, contiguous=True, nonempty=True)
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
MIDPOINTS = (E2M1[1:] + E2M1[:-1]) / 2


def randn(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "name", ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e8m0fnu", "int4", "uint4"]
)
def test_every_code_means_what_ml_dtypes_says(name):
    dtype, theirs = as_dtype(name), getattr(ml_dtypes, name)
    bits = (ml_dtypes.finfo if dtype.inexact else ml_dtypes.iinfo)(theirs).bits
    codes = np.arange(2**bits, dtype=np.uint8)
    values = dtype.decode(codes)
    np.testing.assert_array_equal(values, codes.view(theirs).astype(np.float32))
    np.testing.assert_array_equal(dtype.encode(values).view(np.uint8), codes)
    between = np.linspace(0.3, 6, 229) if dtype.inexact else np.arange(-20, 20)
    np.testing.assert_array_equal(dtype.round(between), between.astype(theirs).astype(np.float32))


def exponents(x, less):
    tops = x.float().unflatten(-1, (-1, 32)).abs().amax(-1)
    return (((tops.view(torch.int32) >> 23) & 255) - less).clamp(1, 254)


def scaled(x, biased):
    return x.float() / torch.exp2(biased - 127.0).repeat_interleave(32, -1)


def e8m0(biased):
    return biased.to(torch.uint8).view(torch.float8_e8m0fnu)


def mxfp8(x, most=448, less=8, for_zeros=None):
    biased = exponents(x, less)
    codes = scaled(x, biased).clamp(-most, most).to(torch.float8_e4m3fn)
    if for_zeros:
        biased = torch.where((x.unflatten(-1, (-1, 32)) == 0).all(-1), for_zeros, biased)
    return codes, e8m0(biased)


def float4_bytes(values, ties_up=False, top=7, swapped=False):
    codes = torch.bucketize(values.abs(), MIDPOINTS, right=ties_up).clamp(max=top)
    codes = (codes + 8 * (values < 0)).to(torch.uint8)
    low, high = codes[..., 0::2], codes[..., 1::2]
    return low << 4 | high if swapped else high << 4 | low


def mxfp4(x, **options):
    biased = exponents(x, 2)
    return float4_bytes(scaled(x, biased), **options), biased.to(torch.uint8)


def nvfp4(x, **options):
    tops = x.float().unflatten(-1, (-1, 16)).abs().amax(-1)
    scales = (tops / 6).clamp(2**-6, 448).to(torch.float8_e4m3fn)
    codes = float4_bytes(x.float() / scales.float().repeat_interleave(16, -1), **options)
    return codes.view(torch.float4_e2m1fn_x2), scales


def test_mxfp8_blocks_of_zeros_may_have_any_scale_but_nan(check):
    options = {"example": randn(4, 64), "domain": BLOCKS}
    result = check(mxfp8, lambda x: mxfp8(x, for_zeros=127), **options)
    assert result.status == "pass", result.message
    assert "judged by what they decode to" in result.message
    assert "got nan, want 0" in check(mxfp8, lambda x: mxfp8(x, for_zeros=255), **options).message
    assert "decoded blocks" in check(mxfp8, lambda x: mxfp8(x, most=416), **options).message
    assert check(mxfp8, lambda x: mxfp8(x, less=7), **options).status == "fail"


@pytest.mark.parametrize(
    ("reference", "name", "dtype"), [(mxfp4, "mxfp4", "float32"), (nvfp4, None, "bfloat16")]
)
def test_float4_ties_go_either_way_but_no_code_may_be_lost(check, reference, name, dtype):
    options = {"example": randn(4, 64), "domain": BLOCKS, "judge_by": name, "dtype": dtype}
    result = check(reference, lambda x: reference(x, ties_up=True), **options)
    assert result.status == "pass", result.message
    assert check(reference, lambda x: reference(x, top=6), **options).status == "fail"
    assert check(reference, lambda x: reference(x, swapped=True), **options).status == "fail"


def test_a_format_that_the_results_do_not_have_is_refused(check):
    with pytest.raises(opvet.UsageError, match="returns no nvfp4 blocks"):
        check(mxfp8, mxfp8, example=randn(4, 64), domain=BLOCKS, judge_by="nvfp4")
    with pytest.raises(opvet.UsageError, match='did you mean "mxfp4"'):
        check(mxfp8, mxfp8, example=randn(4, 64), judge_by="mxfp_4")


def test_codes_and_scales_serve_as_inputs(check):
    def dequantise(codes, scales, low_first=True):
        codes = codes.view(torch.uint8).long()
        halves = [codes & 15, codes >> 4]
        codes = torch.stack(halves if low_first else halves[::-1], -1).flatten(-2)
        return torch.cat([E2M1, -E2M1])[codes] * scales.float().repeat_interleave(32, -1)

    codes, scales = mxfp4(randn(4, 64))
    example = codes.view(torch.float4_e2m1fn_x2), e8m0(scales)
    result = check(dequantise, dequantise, example=example, domain=Domain(max_size={"*": 64}))
    assert result.status == "pass", result.message
    assert check(dequantise, lambda *x: dequantise(*x, False), example=example).status == "fail"


def test_cases_lie_beside_the_thresholds(check):
    def per_row(x, threshold=0.5):
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-9) / 127
        steps = x / scale
        rounded = (
            steps.round() if threshold is None else (steps.abs() + threshold).floor() * x.sign()
        )
        return rounded.to(torch.int8), scale

    options = {
        "example": randn(4, 16),
        "domain": Domain(max_size=17, finite=True),
        "gradients": False,
    }
    assert check(lambda x: per_row(x, None), per_row, **options).status == "pass"
    assert (
        check(lambda x: per_row(x, None), lambda x: per_row(x, 0.4999), **options).status == "fail"
    )


def test_a_codebooks_top_code_is_owed_to_the_largest_element(check):
    book = torch.linspace(-1, 1, 16) ** 3

    def quantise(x, reciprocal=False):
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12)
        y, code = x * (1 / scale) if reciprocal else x / scale, torch.zeros(x.shape, dtype=int)
        for step in (8, 4, 2, 1):
            code = code + torch.where(y >= book[code + step], step, 0)
        return code.to(torch.uint8)

    options = {"example": randn(4, 32), "domain": Domain(max_size=64, finite=True, nonempty=True)}
    assert check(quantise, lambda x: quantise(x, True), **options).status == "pass"
    assert (
        "got 14, want 15" in check(quantise, lambda x: quantise(x).clamp(max=14), **options).message
    )


def test_numpy_references_cast_bits_and_round_to_four(check):
    def reference(x, shift=23):
        exponent = (np.abs(x).max(-1).view(np.int32) >> shift).astype(np.uint8)
        small = np.clip(x, -6, 6)
        integers = np.rint(small).astype(np.int8).astype(ml_dtypes.int4)
        return (
            exponent.view(ml_dtypes.float8_e8m0fnu),
            small.astype(ml_dtypes.float4_e2m1fn),
            integers,
        )

    options = {"example": randn(4, 32).numpy(), "backend": "numpy", "domain": Domain(max_size=64)}
    result = check(reference, reference, **options)
    assert result.status == "pass", result.message
    assert "result 0" in check(reference, lambda x: reference(x, 22), **options).message
    assert (
        "decoded blocks"
        in check(
            reference,
            lambda x: (reference(x)[0], reference(x * 1.05)[1], reference(x)[2]),
            **options,
        ).message
    )


def deep(x, weight):
    for _ in range(6):
        x = (x @ weight).tanh()
    return x


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("last", "spoil"),
    [
        (lambda y: y.argmax(-1), lambda positions: positions ^ (torch.arange(64) > 40)),
        (lambda y: y > 0, lambda mask: mask | (torch.arange(32) == 3)),
        (lambda y: y.to(torch.float8_e4m3fn), lambda y: (y.float() * 1.1).to(y.dtype)),
    ],
    ids=["positions", "mask", "float8"],
)
def test_codes_at_the_end_of_a_deep_reference_are_exact(last, spoil, dtype):
    def reference(x, weight):
        return last(deep(x, weight))

    inputs = randn(64, 32).to(dtype), randn(32, 32).T.to(dtype) / 5
    opvet.assert_matches(reference, inputs, reference(*inputs))
    with pytest.raises(AssertionError, match="elements of the result wrong"):
        opvet.assert_matches(reference, inputs, spoil(reference(*inputs)))


def test_ties_that_no_noise_breaks_stay_open_after_further_steps():
    def reference(x, weight):
        return deep(x, weight).relu().topk(24).indices * 2

    x, weight = randn(8, 32), randn(32, 32).T / 5
    other = 31 - deep(x, weight).relu().flip(-1).sort(descending=True, stable=True).indices
    opvet.assert_matches(reference, (x, weight), other[:, :24] * 2)


def asymmetric(w, clamp=True, rounder=torch.round, early=False):
    """Four-bit codes with a zero point for each group of 32."""
    groups = w.float().unflatten(-1, (-1, 32))
    low, high = groups.amin(-1, True).clamp(max=0), groups.amax(-1, True).clamp(min=0)
    scale = ((high - low) / 15).clamp(min=1e-6)
    zero = (-low / scale).round().clamp(0, 15)
    codes = rounder(groups / scale + zero) if early else rounder(groups / scale) + zero
    return (codes.clamp(0, 15) if clamp else codes).flatten(-2).to(torch.uint8)


def by_or(codes):
    words = codes[..., ::8].int()
    for place in range(1, 8):
        words |= codes[..., place::8].int() << 4 * place
    return words


def by_sum(codes):
    return (codes.unflatten(-1, (-1, 8)).int() << torch.arange(0, 32, 4)).sum(-1).int()


@pytest.mark.parametrize(
    "pack",
    [lambda codes: codes, by_or, by_sum, lambda codes: codes[..., ::2] + codes[..., 1::2] * 16],
    ids=["plain", "or", "sum", "product"],
)
def test_codes_with_a_zero_point_are_exact_and_keep_to_their_clamp(check, pack):
    def status(**changes):
        def kernel(w):
            return pack(asymmetric(w, **changes))

        return check(lambda w: pack(asymmetric(w)), kernel, example=randn(8, 64), domain=BLOCKS)

    assert status(early=True).status == "pass"
    assert status(rounder=lambda x: (x - 0.05).round()).status == "fail"
    # Only two ties together, at the ends of a group, make a 16.
    assert status(clamp=False).status == "fail"


def test_a_zero_point_loses_no_code_at_the_end_of_a_deep_reference():
    def reference(x, weight, **changes):
        return asymmetric(deep(x, weight), **changes)

    inputs = randn(64, 32), randn(32, 32).T / 5
    opvet.assert_matches(reference, inputs, reference(*inputs, early=True))
    with pytest.raises(AssertionError, match="elements of the result wrong"):
        opvet.assert_matches(reference, inputs, reference(*inputs, rounder=torch.floor))


@pytest.mark.parametrize(
    ("last", "dtype"),
    [
        (lambda y: by_or(asymmetric(y)), torch.bfloat16),
        (lambda y: (y > 0).sum(-1), torch.bfloat16),
        (lambda y: (y * 2**20).int(), torch.float32),
    ],
    ids=["packed", "counts", "fixed-point"],
)
@pytest.mark.parametrize("layers", [4, 6], ids=["wide-radius", "no-radius"])
def test_an_integer_that_rounding_moves_may_not_be_just_anything(last, dtype, layers):
    def reference(x, weight, inside=dtype):
        x, weight = x.to(inside), weight.to(inside)
        for _ in range(layers):
            x = (x @ weight).tanh()
        return last(x.to(dtype))

    inputs = randn(64, 32).to(dtype), randn(32, 32).T.to(dtype) / 5
    opvet.assert_matches(reference, inputs, result := reference(*inputs, torch.float64))
    result[-8:] = 0
    with pytest.raises(AssertionError, match="elements of the result wrong"):
        opvet.assert_matches(reference, inputs, result)


def test_a_position_among_many_near_ties_may_be_any_of_them():
    def reference(x, weight):
        return (deep(x, weight) * 40).tanh().argmax(-1) * 3

    x, weight = randn(512, 32).bfloat16(), randn(32, 32).T.bfloat16() / 5
    last = 31 - (deep(x, weight) * 40).tanh().flip(-1).argmax(-1)
    opvet.assert_matches(reference, (x, weight), last * 3)


def test_a_zero_point_may_be_added_before_rounding():
    def reference(x):
        return (np.round(x * 30) + 128).clip(0, 255).astype(np.uint8)

    x = randn(400, 1000).numpy()
    early = np.round(x * 30 + 128).clip(0, 255).astype(np.uint8)
    assert (early != reference(x)).any()
    opvet.assert_matches(reference, (x,), early)
    with pytest.raises(AssertionError, match="wrong"):
        opvet.assert_matches(reference, (x,), reference(x - 0.001))
