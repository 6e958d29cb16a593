"""Kernels that no catalogue lists."""

import math

import numpy as np
import pytest
import torch
from torch import nn, randn
from torch.nn import functional

import opvet
from opvet import Domain, Input
from opvet.checking.cases import huge


def gated(gate, up):
    return functional.silu(gate) * up


def residual_norm(x, residual, weight, eps=1e-6):
    total = x + residual
    return total * torch.rsqrt(total.pow(2).mean(-1, keepdim=True) + eps) * weight, total


def capped_loss(logits, labels):
    return functional.cross_entropy(30 * torch.tanh(logits / 30), labels, reduction="none")


def attention(q, k, v):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -math.inf).softmax(-1) @ v


FUSED = {
    gated: (randn(8, 64), randn(8, 64)),
    residual_norm: (randn(8, 64), randn(8, 64), randn(64), 1e-5),
    capped_loss: (randn(8, 50), torch.arange(8)),
    attention: (randn(2, 16, 8),) * 3,
}


def fused(reference, spoil=lambda x: x):
    """Compute in float64 and round once, after `spoil` has had the first input."""

    def kernel(x, *rest):
        rest = [a.double() if torch.is_tensor(a) and a.is_floating_point() else a for a in rest]
        out = reference(spoil(x.double()), *rest)
        return (
            tuple(each.to(x.dtype) for each in out) if isinstance(out, tuple) else out.to(x.dtype)
        )

    return kernel


def wrong_gradient(x):
    x.requires_grad and x.register_hook(lambda grad: grad * 1.001)
    return x


def lost_tail(x):
    n = x.shape[-1]
    return x * (torch.arange(n) < (n if n <= 128 else n - n % 128))


def half_step(x):
    return x + (x.detach().half().double() - x.detach()).nan_to_num(0, 0, 0)


@pytest.mark.parametrize("reference", FUSED)
def test_sound_fused_kernel_passes(reference):
    for kernel in (fused(reference), reference):
        report = opvet.check(reference, kernel, example=FUSED[reference])
        assert [r.message for r in report.results if r.status != "pass"] == []
        assert all(r.details["evidence"]["backward"]["judged"] for r in report.results)


@pytest.mark.parametrize("reference", FUSED)
@pytest.mark.parametrize(
    ("spoil", "kind"),
    [(wrong_gradient, "backward-value"), (lost_tail, "value"), (half_step, "value")],
)
def test_faulty_fused_kernel_fails(check, kinds, reference, spoil, kind):
    assert kind in kinds(check(reference, fused(reference, spoil), example=FUSED[reference]))


def test_numpy_reference_for_a_torch_kernel(check):
    def reference(x, scale):
        return np.tanh(x) * scale

    example = randn(4, 8), randn(8)
    assert check(reference, lambda x, s: x.tanh() * s, example=example).status == "pass"
    assert check(reference, lambda x, s: x.tanh() * s.detach(), example=example).status == "fail"


def test_module_parameters_are_inputs_too(check):
    class Unscaled(nn.RMSNorm):
        def forward(self, x):
            return functional.rms_norm(x, self.normalized_shape, None, self.eps)

    reference, x = nn.RMSNorm(16, 1e-6), randn(4, 16)
    assert check(reference, nn.RMSNorm(16, 1e-6), example=x).status == "pass"
    assert check(reference, Unscaled(16, 1e-6), example=x).status == "fail"
    assert (
        check(reference, lambda x, w: functional.rms_norm(x, [16], w, 1e-6), example=x).status
        == "pass"
    )
    assert (
        check(reference, lambda x: functional.rms_norm(x, [16], None, 1e-6), example=x).status
        == "pass"
    )


def views_and_writes(x):
    out = x.clone()
    out[:, ::2] *= 3
    out.T[0].add_(x.detach()[:, 0])
    turned = torch.view_as_complex(out.view(len(x), 2, 2)) * torch.polar(x[:, :2].abs(), x[:, 2:])
    with torch.no_grad():
        scale = x.abs().sum()
    return torch.view_as_real(turned).flatten(1) * scale


def pooled(x, weight):
    features = functional.conv_transpose2d(x, weight, stride=2, padding=1, output_padding=1)
    return functional.max_pool2d(features, 2, ceil_mode=True), functional.avg_pool2d(
        features, 3, 2, 1
    )


def routed(x):
    weights, experts = x.softmax(-1).topk(2)
    return torch.zeros_like(x).scatter(1, experts, weights), x.cummax(1)[0]


@pytest.mark.parametrize(
    ("reference", "inputs"),
    [
        (views_and_writes, {"x": "batch 4"}),
        (pooled, {"x": "batch 2 5 3", "weight": "2 3 3 3"}),
        (routed, {"x": "batch 5"}),
    ],
)
def test_traced_reference_agrees_with_pytorch_and_can_still_fail(check, reference, inputs):
    options = {
        "inputs": inputs,
        "domain": Domain(finite=True, nonempty=True, contiguous=True, max_size={"batch": 9}),
    }
    result = check(reference, reference, **options)
    assert result.status == "pass", result.message
    assert check(reference, fused(reference, wrong_gradient), **options).status == "fail"


def test_rule_that_is_registered_gives_a_custom_operator_a_gradient(check):
    @torch.library.custom_op("opvet_test::cube", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return x**3

    options = {"example": randn(5)}
    assert "the reference has no gradient" in check(cube, lambda x: x * x * x, **options).message
    opvet.register(cube, lambda x: x**3)
    assert check(cube, lambda x: x * x * x, gradients=True, **options).status == "pass"
    assert check(cube, lambda x: x * x, **options).status == "fail"


@pytest.mark.parametrize(
    ("reference", "named"),
    [
        (lambda x: torch.from_numpy(x.detach().numpy() * 2), "Tensor.numpy"),
    ],
)
def test_reference_that_leaves_the_oracles_sight_is_refused(check, reference, named):
    with pytest.raises(opvet.UsageError, match=named):
        check(reference, torch.clone, example=randn(4))


@pytest.fixture
def calls():
    return []


@pytest.fixture
def spy(calls):
    def wrap(function):
        def kernel(*tensors, **attributes):
            calls.append(
                (
                    [t.detach().clone() for t in tensors],
                    [t.is_contiguous() for t in tensors],
                    attributes,
                )
            )
            return function(*tensors, **{k: v for k, v in attributes.items() if k != "block"})

        return kernel

    return wrap


def test_described_inputs_keep_their_relations_ranges_and_choices(check, spy, calls):
    def reference(x, scale, rows, power):
        return x[rows].unflatten(-1, (2, scale.shape[0])).sum(-2) ** power * scale.log()

    inputs = {
        "x": "m 2*n",
        "scale": Input("n", low=0.5, high=3, gradient=False),
        "rows": Input("...", index="m"),
    }
    assert (
        check(reference, spy(reference), inputs=inputs, attributes={"power": [1, 2]}).status
        == "pass"
    )
    tensors = [call[0] for call in calls]
    assert all(x.shape[1] == 2 * len(scale) and (rows < len(x)).all() for x, scale, rows in tensors)
    assert all(scale.min() >= 0.5 and scale.max() <= 3 for _, scale, _ in tensors)
    assert {rows.ndim for *_, rows in tensors} == {0, 1, 2, 3}
    assert {call[2]["power"] for call in calls} == {1, 2}
    assert max(len(scale) for _, scale, _ in tensors) > 4096


def test_square_example_still_gives_oblong_cases(check, spy, calls):
    check(torch.mul, spy(torch.mul), example=(randn(8, 8), randn(8)))
    assert any(x.shape[0] != x.shape[1] == len(w) for (x, w), *_ in calls)


def test_size_that_is_also_passed_as_a_number_stays_fixed(check):
    assert (
        check(
            lambda x, n: x.sum(-1), lambda x, n: x[:, :n].sum(-1), example=(randn(3, 8), 8)
        ).status
        == "pass"
    )


def test_example_that_needs_a_gradient_demands_one(check, kinds):
    result = check(torch.exp, lambda x: x.detach().exp(), example=randn(4, requires_grad=True))
    assert kinds(result) == {"backward-missing"}


def test_only_inputs_marked_as_written_may_be_written(check, kinds):
    def step(parameter, gradient):
        parameter -= 0.1 * gradient

    def also_scales_the_gradient(parameter, gradient):
        parameter -= gradient.mul_(0.1)

    options = {
        "inputs": {"parameter": Input("n", written=True), "gradient": "n"},
        "gradients": False,
    }
    assert check(step, step, **options).status == "pass"
    assert kinds(check(step, also_scales_the_gradient, **options)) == {"mutation"}
    assert "value" in kinds(check(step, lambda parameter, gradient: None, **options))


def test_cases_and_shrunk_cases_stay_inside_the_domain(check, spy, calls):
    domain = Domain(contiguous=True, last_axis=True, finite=True, multiple_of=16, max_size=2048)
    result = check(
        "softmax", spy(lambda x, axis: lost_tail(x).softmax(-1)), domain=domain, exhaustive=True
    )
    for (x,), (contiguous,), attributes in calls:
        assert contiguous
        assert attributes == {"axis": -1}
        assert x.isfinite().all()
        assert x.shape[-1] % 16 == 0
    assert max(x.shape[-1] for (x,), *_ in calls) == 2048
    assert math.prod(result.details["findings"][0]["input"]["shapes"][0]) == 144
    assert len(result.details["evidence"]["left_out"]) == 4


def test_domain_that_admits_nothing_is_no_pass(check):
    assert check("softmax", lambda x: x.softmax(-1), domain=Domain(ranks=7)).status == "error"


def test_production_shapes_are_checked(check):
    def kernel(x):
        return x.softmax(-1) * (1 + (x.shape == (12, 768)))

    assert check("softmax", kernel).status == "pass"
    assert check("softmax", kernel, shapes=[(12, 768)]).status == "fail"
    options = {"inputs": {"x": "batch n"}, "shapes": [{"batch": 12, "n": 768}]}
    assert check(lambda x: x.softmax(-1), kernel, **options).status == "fail"


def test_search_by_time_goes_on_to_later_seeds_and_names_the_one_that_failed(check):
    seen = []
    check("exp", lambda x: seen.append(x.detach()) or x.exp(), seed=2)
    trap = seen[0][0, 0]

    def kernel(x):
        return x.exp() + (x == trap)

    assert check("exp", kernel).status == "pass"
    result = check("exp", kernel, seconds=200)
    assert (result.status, result.details["evidence"]["seeds"]) == ("fail", [0, 2])


def test_each_launch_configuration_is_checked(check):
    def kernel(x, block):
        return x.exp() * (1 + (block == 256 and x.numel() > 100))

    assert check("exp", kernel, configs=[{"block": 64}]).status == "pass"
    assert "block=256" in check("exp", kernel, configs=[{"block": 64}, {"block": 256}]).message


def test_tf32_passes_only_when_declared(check):
    def truncated(x):
        return x + (
            (x.detach().view(torch.int32) & -(1 << 13)).view(x.dtype) - x.detach()
        ).nan_to_num(0)

    def kernel(x, y):
        return truncated(x.contiguous()) @ truncated(y.contiguous())

    assert check("matmul", kernel).status == "fail"
    assert "allowing tf32" in check("matmul", kernel, arithmetic=["tf32"]).message


@pytest.mark.parametrize("backward", [False, True])
def test_huge_case_finds_a_wrapped_offset(check, monkeypatch, backward):
    monkeypatch.setattr(huge, "LIMIT", 2**18)

    def wrapped(x):
        return x.flatten()[torch.arange(x.numel()) % huge.LIMIT].view(x.shape)

    def kernel(x):
        if backward and x.requires_grad:
            x = x.clone()
            x.register_hook(wrapped)
        return (x if backward else wrapped(x)).softmax(-1)

    assert check("softmax", kernel).status == "pass"
    assert "elements: " in check("softmax", kernel, huge=True).message
    assert "one case has" in check("softmax", lambda x: x.softmax(-1), huge=True).message


def test_huge_case_that_cannot_be_built_is_no_pass(check):
    assert check(torch.sum, torch.sum, example=randn(4, 4), huge=True).status == "error"


class TestAssertMatches:
    x, upstream = randn(64, 64), randn(64, 64)

    @pytest.mark.parametrize("reference", ["softmax", lambda x: x.softmax(-1), nn.Softmax(-1)])
    def test_one_wrong_element_of_the_result_or_the_gradient_is_named(self, reference):
        x = self.x.clone().requires_grad_()
        result = x.softmax(-1)
        (gradient,) = torch.autograd.grad(result, x, self.upstream)
        opvet.assert_matches(reference, x, result, upstream=self.upstream, gradients=gradient)
        gradient[3, 5] *= 1.01
        with pytest.raises(AssertionError, match=r"1 of 4096 .* gradient .* \[3, 5\]"):
            opvet.assert_matches(reference, x, result, upstream=self.upstream, gradients=gradient)
        with pytest.raises(AssertionError, match="value"):
            opvet.assert_matches(reference, x, result.half().float())

    def test_numpy_and_attributes(self):
        x = self.x.numpy()
        opvet.assert_matches("sum", x, x.sum(0), attributes={"axis": 0})
        for wrong in (x.sum(1), x.sum(0, keepdims=True), x.sum(0, np.float64), None):
            with pytest.raises(AssertionError):
                opvet.assert_matches("sum", x, wrong, attributes={"axis": 0})

    def test_result_that_cannot_be_judged_does_not_pass(self):
        x = torch.full((3,), 200.0)
        with pytest.raises(AssertionError, match="nothing was judged"):
            opvet.assert_matches(lambda x: x.exp() / x.exp(), x, torch.ones(3))


def test_half_attention_that_is_off_by_a_fifth_fails_though_each_element_could_be():
    q, k, v = torch.randn(3, 1, 512, 64, generator=torch.manual_seed(0)).bfloat16()

    def reference(q, k, v):
        return (q @ k.mT / 8).softmax(-1) @ v

    opvet.assert_matches(reference, (q, k, v), reference(q, k, v))
    with pytest.raises(AssertionError, match="value"):
        opvet.assert_matches(reference, (q, k, v), reference(q, k, v) * 1.2)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dim=-1, broken=False):
        ctx.dim, ctx.broken = dim, broken
        ctx.save_for_backward(out := x.softmax(dim))
        return out

    @staticmethod
    def backward(ctx, grad):
        (out,) = ctx.saved_tensors
        grad = grad & grad if ctx.broken else grad
        return out * (grad - (grad * out).sum(ctx.dim, keepdim=True)), None, None


def test_function_apply_gets_its_attributes_and_its_broken_backward_fails(check, kinds):
    result = check("softmax", Softmax.apply)
    assert (result.status, result.details["evidence"]["left_out"]) == ("pass", [])
    assert kinds(check("softmax", Softmax.apply, configs=[{"broken": True}])) == {
        "backward-exception"
    }
    assert check("softmax", lambda x, dim: x.softmax(-1)).status == "fail"


def test_kernel_may_not_refuse_the_dtype_of_its_example(check):
    assert check(torch.exp, lambda x: x & x, "float16", example=randn(4).half()).status == "fail"


def sequential_scan(decay, x):
    states = [x[0]]
    for step in range(1, len(x)):
        states.append(decay[step] * states[-1] + x[step])
    return torch.stack(states)


def parallel_scan(decay, x):
    for step in (2**level for level in range(len(x).bit_length())):
        x = torch.cat([x[:step], x[step:] + decay[step:] * x[:-step]])
        decay = torch.cat([decay[:step], decay[step:] * decay[:-step]])
    return x


def renormalised_router(x):
    weights = x.softmax(-1).topk(2).values
    return weights / weights.sum(-1, keepdim=True)


def fills(x, out):
    out.copy_(x * 2)


SCALE = randn(8)


@pytest.mark.parametrize(
    ("reference", "kernel", "dtype", "inputs"),
    [
        (sequential_scan, parallel_scan, "float32", {"a": Input("t 2", low=0, high=1), "x": "t 2"}),
        (renormalised_router, lambda x: x.topk(2).values.softmax(-1), "float32", {"x": "b 8"}),
        (lambda x, w: (x * w).softmax(-1), None, "float64", {"x": "b n", "w": Input("n", low=0.5)}),
        (lambda t, i: t[i].sum(1), None, "float32", {"t": "r n", "i": Input("b k", index="r")}),
        (lambda x: x * 0.1, lambda x: x / 10, "float64", {"x": "n"}),
        (lambda x: x * SCALE, None, "float64", {"x": "b 8"}),
        (lambda x: x.half().to(x.dtype) * 3, None, "float32", {"x": "n"}),
        (lambda x: x.float().double(), None, "float64", {"x": "n"}),
        (fills, None, "float32", {"x": "n", "out": Input("n", written=True)}),
    ],
)
def test_other_valid_algorithm_passes(check, reference, kernel, dtype, inputs):
    result = check(reference, kernel or reference, dtype, inputs=inputs)
    assert result.status == "pass", result.message


def test_tensor_subclass_in_an_example_is_an_input_and_not_a_constant(check):
    class Weight(torch.Tensor):
        pass

    example = randn(4), randn(4).as_subclass(Weight)
    assert check(torch.mul, torch.mul, example=example).status == "pass"
    assert check(torch.mul, lambda x, w: x * w.detach(), example=example).status == "fail"


@pytest.mark.parametrize(("fault", "kind"), [(0, "mutation"), (1, "stray-write")])
def test_huge_case_is_guarded_in_every_configuration(check, kinds, monkeypatch, fault, kind):
    monkeypatch.setattr(huge, "LIMIT", 2**20)

    def kernel(x, block):
        out = x.softmax(-1)
        if block == 64 and x.numel() > huge.LIMIT:
            x.detach().as_strided((1,), (1,), x.numel() - 1 + fault).fill_(5)
        return out

    result = check("softmax", kernel, huge=True, configs=[{"block": 32}, {"block": 64}])
    assert kinds(result) == {kind}
    assert "block=64" in result.message
