"""Tensor cores pass under their chip's name, and the name hides no fault."""

import numpy as np
import pytest
import torch
from gpu_arithmetic import tensor_core, tf32

import opvet

KINDS = {
    "a100": ["float16", "bfloat16", "tf32"],
    "h100": ["float16", "bfloat16", "tf32", "float8_e4m3fn", "float8_e5m2"],
    "b200": ["float16", "bfloat16", "tf32", "float8_e4m3fn", "float8_e5m2"],
}
FORMULAS = {
    "product": lambda a, b, c: (a.float()[:, None] @ b.float()[..., None])[:, 0, 0] + c,
    "sum": lambda a, b, c: (a.float() * b.float()).sum(-1) + c,
}


def passes(*arguments, **options):
    try:
        opvet.assert_matches(*arguments, **options)
    except AssertionError as error:
        if "nothing was judged" in str(error):
            raise
        return False
    return True


def widened(a, b):
    return a.float() @ b.float()


@pytest.mark.parametrize(("chip", "kind"), [(c, kind) for c in KINDS for kind in KINDS[c]])
def test_results_recorded_on_real_cards(public_data, chip, kind):
    recorded = np.load(public_data / "tensor-cores/recorded.npz")
    *inputs, d = (recorded[f"{chip}.{kind}.{part}"] for part in "abcd")
    a, b, c = map(torch.from_numpy, inputs)
    dtype = getattr(torch, kind, torch.float32)
    ways = [
        (formula, (a.to(dtype), b.to(dtype), c), torch.from_numpy(d))
        for formula in FORMULAS.values()
    ]
    ways.append((lambda a, b, c: np.einsum("ik,ik->i", a, b) + c, inputs, d))
    for reference, given, result in ways:
        assert passes(reference, given, result, arithmetic=[chip])
        assert not passes(reference, given, result * 1.01, arithmetic=[chip])
        assert not passes(reference, given, result * 0.99, arithmetic=[chip])
    if chip == "h100" and kind.startswith("float8"):
        assert not passes(*ways[0], arithmetic=["b200"])
        # This ties the model that the other tests use to the card.
        modelled = tensor_core(a.to(dtype)[:, None], b.to(dtype)[..., None], chip)
        assert np.array_equal(modelled.flatten(), d)


@pytest.mark.parametrize(
    ("chip", "dtype", "k"),
    [
        ("a100", torch.float16, 32768),
        ("h100", torch.bfloat16, 32768),
        ("b200", torch.float16, 8192),
        ("mi300", torch.float16, 4096),
    ],
)
def test_long_products_of_positive_terms_pass_and_a_lost_tile_fails(chip, dtype, k):
    torch.manual_seed(0)
    a, b = torch.rand(8, k).to(dtype), torch.rand(k, 8).to(dtype)
    whole, short = tensor_core(a, b, chip), tensor_core(a[:, :-32], b[:-32], chip)
    for reference, result in (("matmul", dtype), (widened, torch.float32)):
        # Otherwise one's own reference is held only to bfloat16's accuracy, in norm.
        options = {"arithmetic": [chip], "strict": dtype is torch.bfloat16}
        assert passes(reference, (a, b), whole.to(result), **options)
        assert not passes(reference, (a, b), short.to(result), **options)


@pytest.mark.parametrize("values", ["equal", "large first", "large last", "signed"])
def test_other_values_pass(values):
    torch.manual_seed(0)
    a, b = torch.rand(6, 4096).half(), torch.rand(4096, 6).half()
    if values == "equal":
        a, b = torch.full_like(a, 0.777), torch.full_like(b, 0.913)
    elif values == "signed":
        a = torch.randn_like(a)
    else:
        a[:, -(values == "large last")] = 30000
    assert passes(widened, (a, b), tensor_core(a, b, "a100"), arithmetic=["a100"])


def scaled(a, b):
    return (a.float() * 0.37) @ (b.float() * 1.9)


@pytest.mark.parametrize("draw", [torch.randn, torch.rand])
def test_the_short_float8_total_is_allowed_only_to_float8_on_an_h100(draw):
    torch.manual_seed(0)
    a, b = (draw(shape).to(torch.float8_e4m3fn) for shape in ((16, 512), (512, 16)))
    result = tensor_core(a, b, "h100") * (0.37 * 1.9)
    assert passes(scaled, (a, b), result, arithmetic=["h100"])
    assert not passes(scaled, (a, b), result * 1.01, arithmetic=["h100"])
    with pytest.raises(AssertionError, match=r'add arithmetic=\["h100"\]'):
        opvet.assert_matches(scaled, (a, b), result)
    # With one operand in a wider type, the same error is a fault.
    wide = b.float() * (1 + torch.rand(b.shape) * 2**-16)
    assert not passes(scaled, (a, wide), result, arithmetic=["h100"])


def test_float8_terms_with_a_heavy_tail():
    torch.manual_seed(0)
    a, b = (torch.randn(shape).mul(1.3).exp().clamp(max=200) for shape in ((8, 1536), (1536, 8)))
    a, b = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn)
    assert passes(widened, (a, b), tensor_core(a, b, "h100"), arithmetic=["h100"])


def test_a_quantiser_inside_a_deep_reference():
    def layers(x, w, product=widened):
        for _ in range(5):
            x = x + product(*(each.to(torch.float8_e4m3fn) for each in (x, w))) / 256
        return x

    torch.manual_seed(0)
    inputs = torch.rand(16, 256), torch.rand(256, 256)
    result = layers(*inputs, lambda a, b: tensor_core(a, b, "h100"))
    assert passes(layers, inputs, result, arithmetic=["h100"])
    assert not passes(layers, inputs, result * 1.03, arithmetic=["h100"])


def test_a_chip_does_not_imply_tf32():
    torch.manual_seed(0)
    a, b = torch.randn(8, 256), torch.randn(256, 8)
    result = tensor_core(tf32(a), tf32(b), "a100")
    with pytest.raises(AssertionError, match=r'add arithmetic=\["a100", "tf32"\]$'):
        opvet.assert_matches("matmul", (a, b), result, arithmetic=["a100"])
    assert passes("matmul", (a, b), result, arithmetic=["a100", "tf32"])
