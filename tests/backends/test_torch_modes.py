"""PyTorch's graph, decomposed and compiled modes run what they say, or do not pass."""

import ctypes
import functools
import re
from pathlib import Path

import kernels_open
import numpy as np
import pytest
import torch
from torch._inductor import metrics

import opvet
from opvet.backends.modes import Job
from opvet.backends.torch import compiled


@pytest.fixture(autouse=True)
def few_shapes(monkeypatch):
    torch.set_num_threads(1)
    monkeypatch.setattr(compiled.Compiled, "edges", 0)


def check(operator, mode, kernel=None, **options):
    (result,) = opvet.check(
        operator, kernel, backend="torch", dtypes="float32", modes=mode, **options
    ).results
    return result


def kinds(result):
    return {finding["kind"] for finding in result.details.get("findings", ())}


def ran(result):
    return set(result.details["evidence"]["ran"])


def test_graph_records_both_passes():
    result = check("silu", "graph")
    assert result.status == "pass"
    assert {"aten.silu", "aten.silu_backward"} <= ran(result)


def test_decomposition_replaces_both_passes():
    result = check("silu", "decomposed")
    assert result.status == "pass"
    assert result.details["evidence"]["backward"]["judged"]
    assert "prims.exp" in ran(result)
    assert not any("silu" in name for name in ran(result))


def test_decomposition_that_did_nothing_is_no_pass():
    result = check("conv2d", "decomposed")
    assert result.status == "unsupported"
    assert "no decomposition of aten.convolution" in result.message


def test_decomposed_views_do_not_count_for_the_product_between_them():
    def product(x, y):
        return (y.t() @ x.t()).t()

    inputs = {"x": "m k", "y": "k n"}
    result = check(lambda x, y: x @ y, "decomposed", product, inputs=inputs)
    assert result.status == "unsupported"


def test_wrong_decomposition_is_found_and_scripted(monkeypatch, tmp_path):
    table, operator = torch._decomp.decomposition_table, torch.ops.aten.silu_backward.default
    with monkeypatch.context() as patch:
        patch.setitem(table, operator, lambda upstream, x: upstream * torch.sigmoid(x))
        assert check("silu", "graph").status == "pass"
        result = check("silu", "decomposed", scripts=tmp_path)
        assert kinds(result) == {"backward-value"}
        script = Path(result.details["findings"][0]["script"]).read_text()
        with pytest.raises(AssertionError):
            exec(script, {})
    exec(script, {})


def through_numpy(x):
    return torch.from_numpy(np.asarray(np.exp(x.detach().numpy())))


def through_a_pointer(x):
    result, source = torch.empty(x.shape), x.detach().exp().contiguous()
    ctypes.memmove(result.data_ptr(), source.data_ptr(), 4 * x.numel())
    return result


def branching(x):
    return x.exp() if x.sum() > 0 else 1 / (-x).exp()


@pytest.mark.parametrize(
    ("mode", "kernel"),
    [
        ("graph", through_numpy),
        ("graph", through_a_pointer),
        ("graph", branching),
        ("decomposed", through_a_pointer),
        ("compiled", through_a_pointer),
        ("compiled", branching),
        ("compiled", torch.compiler.disable(lambda x: x.exp())),
    ],
)
def test_kernel_that_cannot_be_traced_is_unsupported(mode, kernel):
    result = check("exp", mode, kernel)
    assert result.status == "unsupported"
    assert "cannot trace the kernel" in result.message


@pytest.mark.parametrize("mode", ["graph", "compiled"])
def test_kernel_that_raises_anyway_fails(mode):
    assert kinds(check("exp", mode, lambda x: x.view(3, -1, 1009))) >= {"exception"}


class OpaqueBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.exp()

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        return upstream * (through_numpy(x) if x.ndim in OpaqueBackward.ranks else x.exp())


def test_backward_that_cannot_be_traced_is_left_out(monkeypatch):
    monkeypatch.setattr(OpaqueBackward, "ranks", {2}, raising=False)
    result = check("exp", "graph", OpaqueBackward.apply)
    assert result.status == "pass"
    assert "gradients, as make_fx cannot trace" in result.message

    OpaqueBackward.ranks = range(9)
    assert "forward only: make_fx cannot" in check("exp", "graph", OpaqueBackward.apply).message
    assert check("exp", "graph", OpaqueBackward.apply, gradients=True).status == "unsupported"


def test_tracing_leaves_no_fake_tensor_in_a_kernels_cache():
    one = functools.cache(lambda: torch.ones(()))
    for mode in ("graph", "eager"):
        assert check("exp", mode, lambda x: x.exp() * one()).status == "pass"


def test_overwritten_input_is_found():
    assert "mutation" in kinds(check("exp", "graph", lambda x: x.detach().exp_()))


@pytest.mark.parametrize(
    "trap",
    [
        lambda: torch.compiler.set_stance("force_eager"),
        lambda: torch.compiler.set_stance(force_backend="eager"),
        lambda: torch._dynamo.config.patch(disable=True),
    ],
    ids=["stance", "backend", "disabled"],
)
def test_fallback_to_eager_is_no_pass(trap):
    with trap():
        result = check("exp", "compiled")
    assert result.status == "unsupported"
    assert result.message.startswith("not run")


def test_missing_compiler_is_no_pass(monkeypatch):
    def missing():
        raise torch._inductor.exc.InvalidCxxCompiler

    monkeypatch.setattr("torch._inductor.cpp_builder.get_cpp_compiler", missing)
    result = check("exp", "compiled", lambda x: (x + 0.125).exp(), gradients=False)
    assert result.status == "unsupported"
    assert "Inductor has no compiler" in result.message


def test_hand_off_is_recorded_and_the_callers_compilations_stay():
    graphs = []
    mine = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    mine(torch.ones(2))
    result = check(
        lambda x, y: x @ y,
        "compiled",
        torch.mm,
        inputs={"x": "m k", "y": "k n"},
        gradients=False,
        domain=opvet.Domain(contiguous=True),
    )
    assert result.status == "pass"
    assert "Inductor generated no kernel; handed to eager kernels: aten.mm" in result.message
    mine(torch.ones(2))
    assert len(graphs) == 1


def test_fault_that_shows_only_under_dynamo(tmp_path):
    operator, kernel = kernels_open.FAULTY["remainder_compiled_from_quotient"]
    result = check(operator, "compiled", kernel, gradients=False, scripts=tmp_path)
    assert "value" in kinds(result)
    assert "generated: cpp" in ran(result)
    script = Path(result.details["findings"][0]["script"]).read_text()
    with pytest.raises(AssertionError):
        exec(script, {})
    exec(re.sub(r"(?m)^compiled = .*", "compiled = kernel", script), {})


def test_signatures_share_a_graph_but_no_loop():
    def job(signature):
        return Job(lambda x: [x * 3 + signature], [torch.ones(64)], (), {}, "", signature, True)

    jobs, mode = [job(1), job(2), job(3)], compiled.Compiled("cpu")
    metrics.reset()
    mode.prepare(lambda: jobs)
    assert [mode.run(each).outputs[0][0] for each in jobs] == [4, 5, 6]
    assert metrics.generated_kernel_count == 3
    assert all(map(mode.isolate, jobs))


def test_failure_in_a_shared_graph_is_confirmed_alone(monkeypatch):
    """A stand-in for Inductor spoils one signature, and only beside others."""
    alone = []

    def together(self, jobs):
        first, *others = jobs
        spoiled = {first.signature: lambda job: compiled.Done([job.inputs[0] * 0])}
        return spoiled | {job.signature: compiled.eagerly for job in others}

    monkeypatch.setattr(compiled.Compiled, "build_together", together)
    monkeypatch.setattr(
        compiled.Compiled, "build", lambda self, job: alone.append(job) or compiled.eagerly
    )
    assert check("exp", "compiled").status == "pass"
    assert len(alone) == 1


def test_a_few_special_cases_that_decompose_make_no_pass():
    # With an inner size of one, a matrix product is a multiplication.
    def product(x, y):
        return x @ y if x.numel() > 4 else (x[..., None] * y).sum(-2)

    options = {"inputs": {"x": "n 2", "y": "2 2"}, "domain": opvet.Domain(max_size={"n": 64})}
    result = check(lambda x, y: x @ y, "decomposed", product, gradients=False, **options)
    assert result.status == "unsupported"
    assert re.search(r"no decomposition of aten.mm; only [1-9]\d* of \d+ cases", result.message)


SMALL = {"domain": opvet.Domain(contiguous=True, ranks=(1, 2), max_size=64), "gradients": False}


@pytest.mark.parametrize(
    "earlier", [[(2, 3)], [(2, 3), (2, 3, 4)]], ids=["at the limit", "past it"]
)
def test_a_kernel_that_compiles_itself_does_not_fall_back_to_python(earlier):
    def wrong_in_one_rank(graph, inputs):
        return lambda *given: [out * 1.01 ** (out.ndim == 1) for out in graph(*given)]

    torch.compiler.reset()
    kernel = torch.compile(lambda x: x.sin(), backend=wrong_in_one_rank, dynamic=True)
    with torch._dynamo.config.patch(recompile_limit=1):
        for shape in earlier:
            kernel(torch.ones(shape))
        assert "value" in kinds(check("sin", "eager", kernel, **SMALL))
        assert torch._dynamo.config.recompile_limit == 1


def test_a_suppressed_compiler_error_is_no_pass():
    def broken(graph, inputs):
        raise RuntimeError("the compiler broke")

    kernel = torch.compile(lambda x: x.sin(), backend=broken)
    with torch._dynamo.config.patch(suppress_errors=True):
        result = check("sin", "eager", kernel, domain=opvet.Domain(ranks=(0,)), gradients=False)
    assert result.status == "fail"


def test_every_dtype_meets_a_traced_modes_hard_shapes(monkeypatch):
    table, operator = torch._decomp.decomposition_table, torch.ops.aten.sin.default
    monkeypatch.setitem(table, operator, lambda x: torch._prims.sin(x) * (1 + (x.ndim == 0)))
    dtypes = ["float64", "complex64", "complex128"]
    report = opvet.check("sin", backend="torch", dtypes=dtypes, modes="decomposed")
    assert [result.status for result in report.results] == ["fail"] * 3


def test_new_derivative_of_a_custom_operator_is_not_taken_from_a_cache():
    @torch.library.custom_op("opvet_tests::exp", mutates_args=())
    def exp(x: torch.Tensor) -> torch.Tensor:
        return x.exp()

    def keep(ctx, inputs, output):
        ctx.save_for_backward(output)

    exp.register_fake(torch.empty_like)
    for scale, status in (1, "pass"), (2, "fail"):
        exp.register_autograd(
            lambda ctx, upstream, scale=scale: scale * upstream * ctx.saved_tensors[0],
            setup_context=keep,
        )
        domain = opvet.Domain(contiguous=True, ranks=(2,), max_size=64)
        assert check("exp", "compiled", exp, domain=domain).status == status
