"""Deep references, other algorithms, and how sharp a pass says that it was."""

import importlib
import runpy
import sys
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opvet
from opvet import Domain, Input

HALF = torch.bfloat16
SMALL = Domain(finite=True, nonempty=True, max_size={0: 24, 1: 40})


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def weight(rows, columns):
    return torch.randn(rows, columns) / rows**0.5


def wide(function):
    return lambda *xs: function(*(x.float() for x in xs)).to(xs[0].dtype)


def attention(q, k, v):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def online_attention(q, k, v, held=torch.float32):
    top, total, out = torch.full((len(q), 1), -1e30), 0, 0
    for keys, values in zip(k.float().split(16), v.float().split(16), strict=True):
        scores = q.float() @ keys.T / q.shape[-1] ** 0.5
        before, top = top, torch.maximum(top, scores.detach().amax(-1, True))
        weights, fade = (scores - top).exp(), (before - top).exp()
        total = total * fade + weights.sum(-1, True)
        out = (out * fade + weights.to(q.dtype).float() @ values).to(held).float()
    return (out / total).to(q.dtype)


def layers(x, query, key, up, down, attend=attention):
    for _ in range(3):
        normed = F.layer_norm(x, x.shape[-1:])
        x = x + attend(normed @ query, normed @ key, normed)
        x = x + F.gelu(F.layer_norm(x, x.shape[-1:]) @ up) @ down
    return x


def layer_inputs(dtype=torch.float32):
    made = torch.randn(32, 48), weight(48, 48), weight(48, 48), weight(48, 96), weight(96, 48)
    return [each.to(dtype) for each in made]


def with_gradients(kernel, inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    result = kernel(*leaves)
    upstream = torch.randn(result.shape, generator=torch.manual_seed(1)).to(result.dtype)
    gradients = list(torch.autograd.grad(result, leaves, upstream))
    return result.detach(), {"upstream": upstream, "gradients": gradients}


def rejects(match, *arguments, **options):
    with pytest.raises(AssertionError, match=match):
        opvet.assert_matches(*arguments, **options)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (HALF, 0.05)], ids=str)
def test_deep_reference_passes_another_algorithm_and_sees_small_faults(dtype, error):
    inputs = layer_inputs(dtype)
    result, backward = with_gradients(lambda *xs: layers(*xs, attend=online_attention), inputs)
    opvet.assert_matches(layers, inputs, result, **backward)
    rejects("too large throughout", layers, inputs, result * (1 + error))
    rejects("^value", layers, inputs, torch.zeros_like(result))
    backward["gradients"][1] *= 1 - error
    rejects("^backward-value: the gradient of query", layers, inputs, result, **backward)


@pytest.mark.parametrize(
    "place", [np.s_[16:32, 32:48], np.s_[7], np.s_[:, 40], np.s_[9, 9]], ids=str
)
def test_one_wrong_tile_row_column_or_element_of_a_deep_result_shows(place):
    inputs = layer_inputs(HALF)
    result = layers(*inputs)
    result[place] += 1.5
    rejects("^value", layers, inputs, result)


@pytest.mark.parametrize(("dtype", "scale"), [(torch.float32, 1e-9), (HALF, 1e-4)], ids=str)
def test_small_rows_do_not_hide_behind_large_ones(dtype, scale):
    def chain(x, w):
        for _ in range(6):
            x = x @ w
        return x

    x, w = torch.randn(32, 32), weight(32, 32)
    x[:2] *= scale
    inputs = x.to(dtype), w.to(dtype)
    result = chain(*inputs)
    opvet.assert_matches(chain, inputs, result)
    result[:2] = 0
    rejects("^value", chain, inputs, result)


def test_half_accumulator_in_attention_fails():
    inputs = [torch.randn(n, 64).to(HALF) for n in (16, 4096, 4096)]
    for reference in (attention, wide(attention)):
        opvet.assert_matches(reference, inputs, online_attention(*inputs))
        rejects("^value", reference, inputs, online_attention(*inputs, held=HALF))


def test_catalogue_and_numpy_references_are_sampled_too():
    inputs = [torch.randn(1, 1, n, 64).to(HALF) for n in (32, 2048, 2048)]
    result = wide(attention)(*inputs)
    opvet.assert_matches("attention", inputs, result)
    rejects("^value", "attention", inputs, result * 1.03)

    def network(x, w):
        for _ in range(12):
            x = np.tanh(x @ w)
        return x

    x, w = torch.randn(16, 64).numpy(), 1.5 * weight(64, 64).numpy()
    opvet.assert_matches(network, (x, w), network(x, w))
    rejects("^value", network, (x, w), network(x, w) * np.float32(1.0002))


def test_units_that_flip_are_no_alarm_and_hide_no_wrong_scale():
    def network(x, a, b):
        return ((x @ a).relu() @ b).relu() @ a

    inputs = [each.to(HALF) for each in (torch.randn(64, 128), weight(128, 128), weight(128, 128))]
    for kernel in (network, wide(network)):
        result, backward = with_gradients(kernel, inputs)
        opvet.assert_matches(network, inputs, result, **backward)
    backward["gradients"][0] *= 1.06
    rejects("^backward-value", network, inputs, result, **backward)


def test_check_states_a_resolution_that_holds(check):
    options = {"example": layer_inputs(), "domain": SMALL}
    result = check(layers, lambda *xs: layers(*xs, attend=online_attention), **options)
    resolution = result.details["resolution"]
    assert result.status == "pass", result.message
    assert "would see an error of" in result.message
    assert set(resolution) == {"result"} | {
        f"gradient of {name}" for name in ("x", "query", "key", "up", "down")
    }
    assert max(resolution.values()) < 1e-4
    off = 1 + 2 * resolution["result"]
    assert check(layers, lambda *xs: layers(*xs) * off, gradients=False, **options).status == "fail"


def test_reference_that_rounding_swamps_is_an_error_unless_the_kernel_is_better(check):
    def variance(x):
        return (x * x).mean(-1) - x.mean(-1) ** 2

    example = 1e4 + torch.randn(4, 64) / 10
    result = check(variance, variance, example=example, gradients=False)
    assert result.status == "error"
    assert "zeros would pass for the result on the example" in result.message
    assert "hint:" in result.message
    rejects("nothing was judged", variance, example, torch.zeros(4))


def test_chaos_on_most_ordinary_inputs_is_an_error_though_tiny_cases_are_sharp(check):
    def chaotic(x):
        for _ in range(60 if x.numel() > 8 else 1):
            x = (4 * x).sin()
        return x

    result = check(chaotic, chaotic, inputs={"x": "b n"}, gradients=False, domain=SMALL)
    assert result.status == "error"
    assert "ordinary inputs" in result.message


def test_half_steps_that_lose_the_answer_leave_a_float32_kernel_judged():
    def wandering(x, w):
        for _ in range(9):
            x = (x @ w).sin()
        return x

    inputs = torch.randn(16, 32).to(HALF), (3 * weight(32, 32)).to(HALF)
    opvet.assert_matches(wandering, inputs, wide(wandering)(*inputs))
    rejects("nothing was judged", wandering, inputs, wandering(*inputs))


def test_reference_that_refuses_most_cases_is_an_error(check):
    def picky(x):
        assert x.min() > 0.4
        return x.exp()

    result = check(picky, torch.exp, inputs={"x": "n"})
    assert result.status == "error"
    assert "the reference refuses" in result.message


def test_sizes_keep_above_a_window_and_below_a_table(check):
    table = torch.randn(24)

    def pooled(x):
        return F.avg_pool1d(x, 12), x.sum(-1) * table[: len(x)]

    result = check(pooled, pooled, example=torch.randn(16, 20), domain=Domain(nonempty=True))
    assert result.status == "pass"
    assert "reference_error" not in result.details["evidence"]


def convolution(x, w):
    return F.conv1d(F.pad(x, (2, 0))[None], w.flip(-1)[:, None], groups=len(x))[0]


def by_fft(x, w, extra=2):
    n = x.shape[-1] + extra
    return torch.fft.irfft(torch.fft.rfft(x, n) * torch.fft.rfft(w, n), n)[:, : x.shape[-1]]


def by_winograd(x, w):
    d = F.pad(x, (2, x.shape[-1] % 2)).unfold(-1, 4, 2).unbind(-1)
    g = w.flip(-1)[:, None].unbind(-1)
    both, apart = (d[1] + d[2]) * (g[0] + g[1] + g[2]) / 2, (d[2] - d[1]) * (g[0] - g[1] + g[2]) / 2
    pairs = (d[0] - d[2]) * g[0] + both + apart, both - apart - (d[1] - d[3]) * g[2]
    return torch.stack(pairs, -1).flatten(1)[:, : x.shape[-1]]


@pytest.mark.parametrize("kernel", [by_fft, by_winograd])
def test_other_algorithm_passes_in_norm_unless_strict(check, kernel):
    options = {"inputs": {"x": "c n", "w": "c 3"}, "domain": SMALL}
    result = check(convolution, kernel, **options)
    assert result.status == "pass", result.message
    assert "accurate in norm" in result.message
    assert check(convolution, kernel, strict=True, **options).status == "fail"


def test_circular_convolution_is_not_excused(check):
    options = {"inputs": {"x": "c n", "w": "c 3"}, "domain": Domain(min_size=4, max_size=64)}
    assert check(convolution, lambda x, w: by_fft(x, w, 1), **options).status == "fail"


def test_gradient_that_is_a_difference_of_equal_terms_passes():
    def recurrent(x, gate):
        states = [x[0] + 0 * gate[0]]
        for step in range(1, len(x)):
            states.append(states[-1] * gate[step].exp() + x[step])
        return torch.stack(states)

    def parallel(x, gate):
        total = gate.cumsum(0)
        return (total[:, None] - total).tril().exp().tril() @ x

    inputs = torch.randn(12, 5), -torch.rand(12)
    result, backward = with_gradients(parallel, inputs)
    backward["gradients"][1][0] = 1e-6
    opvet.assert_matches(recurrent, inputs, result, **backward)
    rejects("^backward-value", recurrent, inputs, result, strict=True, **backward)
    backward["gradients"][1][0] = 1e-2
    rejects("^backward-value", recurrent, inputs, result, **backward)


def test_logarithms_may_be_merged_but_a_softplus_keeps_its_tail(check):
    def merged(a, b):
        top = torch.maximum(a, b)
        return top + ((a - top).exp() + (b - top).exp()).log()

    options = {"gradients": False, "domain": SMALL}
    assert (
        check(torch.logaddexp, merged, inputs={"a": "b n", "b": "b n"}, **options).status == "pass"
    )
    result = check(
        lambda x: torch.logaddexp(x, x.new_zeros(())),
        lambda x: merged(x, x.new_zeros(())),
        inputs={"x": "b n"},
        **options,
    )
    assert result.status == "fail"


def running_half_sum(x):
    total = x.new_zeros(len(x))
    for column in x.unbind(-1):
        total = total + column
    return total


@pytest.mark.parametrize(
    ("reference", "kernel", "dtype"),
    [
        (
            lambda x: x.var(-1, correction=0),
            lambda x: (x * x).mean(-1) - x.mean(-1) ** 2,
            "float32",
        ),
        (lambda x: x.sum(-1), running_half_sum, "bfloat16"),
        (lambda x: x.abs().log1p(), lambda x: (1 + x.abs()).log(), "float32"),
        (lambda x: x.abs().log1p().sum(-1), lambda x: (1 + x.abs()).log().sum(-1), "float32"),
    ],
    ids=["cancelling variance", "half accumulator", "log of 1 + x", "the same in a sum"],
)
def test_inaccurate_algorithm_still_fails(check, kinds, reference, kernel, dtype):
    domain = Domain(finite=True, nonempty=True, max_size={0: 8, 1: 512})
    result = check(reference, kernel, dtype, inputs={"x": "b n"}, gradients=False, domain=domain)
    assert "value" in kinds(result)


def test_one_lost_term_of_an_exact_sum_is_not_excused():
    ones = torch.ones(2, 1_000_000)
    rejects("^value", lambda x: x.sum(-1), ones, ones.sum(-1) - 1)


class ReversedGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sin()

    @staticmethod
    def backward(context, upstream):
        return -upstream


@torch.library.custom_op("opvet_test::float32_only", mutates_args=())
def float32_only(x: torch.Tensor) -> torch.Tensor:
    assert x.dtype is torch.float32
    return x.cumsum(-1)


float32_only.register_autograd(lambda _, upstream: upstream.flip(-1).cumsum(-1).flip(-1))
GRU, LABELS = nn.GRU(8, 8), torch.tensor([[1, 3]])

WITHOUT_RULES = {
    "fft": lambda x: torch.fft.rfft(x).abs(),
    "solve": lambda x: torch.linalg.solve(x @ x.T + torch.eye(len(x)), x),
    "singular vectors": lambda x: torch.linalg.svd(x, full_matrices=False).Vh,
    "recurrent layer": lambda x: GRU(x)[0],
    "autograd.Function": ReversedGradient.apply,
    "item": lambda x: x / x.abs().max().item(),
    "foreach": lambda x: (torch._foreach_mul_(copies := [x.sin()], [x]), copies[0])[1],
    "filled in C++": lambda x: F.ctc_loss(x[:, None].log_softmax(-1), LABELS, [6], [2]),
    "tolist": lambda x: x * sum(x[0].tolist()),
    "bits": lambda x: x * (x.detach().view(torch.int32) & 0x7F800000).view(torch.float32),
    "custom operator": float32_only,
}


@pytest.mark.parametrize("name", WITHOUT_RULES)
def test_call_without_a_rule_gets_a_verdict(name):
    reference, x = WITHOUT_RULES[name], torch.randn(6, 8)
    result, backward = with_gradients(reference, [x])
    opvet.assert_matches(reference, x, result, **backward)
    rejects("^value", reference, x, result * 1.0002)
    backward["gradients"][0] *= 1.0002
    rejects("^backward-value", reference, x, result, **backward)


def test_module_with_state_is_left_as_it_was():
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.hidden = nn.BatchNorm1d(8), torch.randn(6, 8)

        def forward(self, x):
            self.hidden = torch.fft.fft(self.norm(x) + self.hidden).real
            return self.hidden

    module, x = Stateful(), torch.randn(6, 8)
    hidden = module.hidden
    result = torch.fft.fft(F.batch_norm(x, None, None, training=True) + hidden).real
    opvet.assert_matches(module, x, result)
    assert module.hidden is hidden
    assert not module.norm.running_mean.any()


def test_model_of_token_ids_is_checked_in_the_type_of_its_weights():
    def model(padding=None):
        return nn.Sequential(nn.Embedding(20, 8, padding), nn.LayerNorm(8))

    options = {"example": torch.randint(20, (4, 16)), "dtypes": "float32", "domain": SMALL}
    assert opvet.check(model(), model(), **options).ok
    assert "backward-value" in opvet.check(model(), model(3), **options).failures[0].message


def test_integer_example_is_checked_in_its_own_type():
    def saturating(a, b):
        return (a.long() + b).clamp(max=torch.iinfo(a.dtype).max).to(a.dtype)

    example = [torch.randint(127, (8, 8), dtype=torch.int8) for _ in range(2)]
    (result,) = opvet.check(saturating, torch.add, example=example).results
    assert (result.status, result.id.split("/")[3]) == ("fail", "int8")


def routed(x, router):
    share, chosen = (x @ router).softmax(-1).topk(2)
    out = torch.zeros_like(x)
    for expert in range(3):
        token, slot = torch.where(chosen == expert)
        out.index_add_(0, token, (x[token] * (expert + 1)).tanh() * share[token, slot, None])
    return out


@pytest.mark.parametrize(
    ("reference", "inputs"),
    [
        (lambda x, w: (x @ w).relu(), {"x": "b k", "w": "k n"}),
        (lambda x, y: (x + y).sign(), {"x": "b n", "y": "b n"}),
        (lambda x: F.max_pool1d(x, 3, 2, 1, 3), {"x": "b 14"}),
        (lambda x: F.avg_pool1d(x.tanh(), 2), {"x": "b 7"}),
        (lambda x: x.view(-1).cumsum(0), {"x": "b n"}),
        (lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True), {"q": "1 2 t 16"}),
        (routed, {"x": "t h", "router": "h 3"}),
    ],
    ids=["kink", "sign of NaN", "tie with padding", "discarded", "view", "attention", "routing"],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_reference_passes_against_itself(check, reference, inputs, dtype):
    result = check(
        reference, reference, dtype, inputs=inputs, domain=Domain(max_size={0: 40, -1: 64})
    )
    assert result.status == "pass", result.message


def test_reference_without_a_backward_pass_is_judged_forward(check):
    def overwrites(x):
        return x.exp().mul_(2)

    result = check(overwrites, overwrites, inputs={"x": Input("n", high=9)})
    assert result.status == "pass"
    assert "forward only: the reference has no gradient" in result.message


@pytest.mark.parametrize("factor", [1.001, torch.tensor([1.0, 1, 1, 1.5])], ids=["scale", "column"])
def test_script_of_a_sampled_finding_fails_only_for_the_fault(check, tmp_path, monkeypatch, factor):
    (tmp_path / "deep_kernel.py").write_text(
        "import torch\nfactor = 1\n"
        "def right(x):\n    return torch.fft.fft(x).real\n"
        "def kernel(x):\n    return right(x) * factor\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "deep_kernel", raising=False)
    module = importlib.import_module("deep_kernel")
    module.factor = factor
    options = {"inputs": {"x": "b 4"}, "gradients": False, "domain": Domain(nonempty=True)}
    result = check(module.right, module.kernel, scripts=tmp_path, **options)
    script = result.details["findings"][0]["script"]
    with warnings.catch_warnings(action="ignore"):
        with pytest.raises(AssertionError):
            runpy.run_path(script)
        module.factor = 1
        runpy.run_path(script)
