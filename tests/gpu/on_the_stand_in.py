"""Tests that need the toy device. test_stand_in.py runs them in a process that has it."""

import pytest
import torch
import toy_device
from torch.nn import functional

import opvet
from opvet.backends.torch import devices
from opvet.backends.torch.backend import BACKEND
from opvet.checking.engine import cell


@pytest.fixture(autouse=True)
def new_context(monkeypatch):
    monkeypatch.setattr(toy_device, "TRAITS", {"h100"})
    monkeypatch.setattr(toy_device.state, "error", None)
    monkeypatch.setattr(cell, "_poisoned", {})
    BACKEND.lacks.cache_clear()
    devices.name_of.cache_clear()
    torch.backends.cuda.matmul.fp32_precision = "none"


def results(operator, kernel=None, dtypes="float32", **options):
    options = {"backend": "torch", "devices": "toy", **options}
    return opvet.check(operator, kernel, dtypes=dtypes, **options).results


def verdict(*arguments, **options):
    (result,) = results(*arguments, **options)
    assert "/toy:0/" in result.id
    return [result.status, *(finding["kind"] for finding in result.details.get("findings", ()))]


@pytest.mark.parametrize(
    ("bug", "failures"),
    [
        ("none", {}),
        ("lost-tail", {"exp": "value", "full": "value"}),
        ("truncating-upload", {"to_device": "value"}),
        ("unseeded", {"dropout": "randomness"}),
    ],
)
def test_planted_bugs_and_no_others(bug, failures):
    toy_device.TRAITS = {bug}
    for operator in ("exp", "full", "to_device", "to_host", "dropout"):
        wanted = ["fail", failures[operator]] if operator in failures else ["pass"]
        assert verdict(operator) == wanted, operator


def test_modes_and_a_result_left_on_the_host():
    toy_device.TRAITS = {"lost-tail"}
    assert verdict("exp", modes="graph") == ["fail", "value"]
    (compiled,) = results("exp", modes="compiled")
    assert compiled.message == "not run: Inductor has no code generator for toy"
    assert verdict("abs", lambda x: x.cpu().abs())[:2] == ["fail", "device"]


def test_a_kernel_that_only_copies_its_result_to_the_device_does_not_pass():
    (result,) = results("tanh", lambda x: x.cpu().tanh().to(x.device))
    assert (result.status, "computes on the host" in result.message) == ("unsupported", True)
    assert verdict("tanh", lambda x: torch.empty_like(x).copy_(x.cpu().tanh())) == ["unsupported"]

    tiny = {"example": torch.randn(3), "kernel": lambda x: x.cpu().tanh().to(x.device)}
    assert verdict(torch.tanh, **tiny) == ["unsupported"]

    def with_a_buffer_from_the_host(x):
        return x.cpu().detach().to(x.device).copy_(x.tanh())

    assert verdict("tanh", with_a_buffer_from_the_host) == ["pass"]


def test_the_backend_declares_the_chip_and_the_switches():
    def declared(*arguments):
        (result,) = results(*arguments, gradients=False)
        assert result.status == "pass", result.message
        return result.details["evidence"]

    evidence = declared("matmul", None, "float16")
    assert evidence["arithmetic"] == ["h100", "half-partial-sums"]
    assert evidence["switches"]["allow_fp16_reduced_precision_reduction"] is True
    assert evidence["processor"] == "Toy H100"
    assert declared("conv1d")["arithmetic"] == ["h100", "tf32", "winograd"]
    assert declared("matmul")["arithmetic"] == ["h100"]
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    assert declared("matmul")["arithmetic"] == ["h100", "tf32"]
    (own,) = results("matmul", lambda x, y: x @ y, gradients=False)
    assert (own.status, own.details["explained_by"]) == ("fail", ["tf32"])


def test_a_frameworks_own_kernel_is_given_the_flag():
    toy_device.TRAITS = {"fast-exp"}
    (result,) = results("exp")
    assert "add --arithmetic fast-exp\n" in result.message
    assert verdict("exp", lambda x: x.exp()) == ["pass"]


def test_a_type_that_the_device_cannot_hold():
    toy_device.TRAITS = {"no-float64"}
    single, double = results("exp", lambda x: x.exp(), ["float32", "float64"])
    assert single.status == "pass"
    assert (double.status, double.message) == ("unsupported", "toy:0 cannot hold float64")
    (cast,) = results("cast")
    assert cast.status == "pass"
    assert "as toy:0 cannot hold float64" in cast.message
    example = (torch.randn(4, 8).to("toy"),)
    assert verdict(lambda x: x.double().exp().float(), torch.exp, example=example) == ["pass"]


def test_the_device_is_current_during_a_check(monkeypatch):
    def kernel(x):
        assert torch.toy.current_device() == 0
        return x.abs()

    monkeypatch.setattr(toy_device.state, "current", 1)
    assert verdict("abs", kernel, devices="toy:0") == ["pass"]
    assert torch.toy.current_device() == 1


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_a_fault_at_any_moment_costs_one_result(monkeypatch, tmp_path, mode):
    """Break the device before its nth use, be that an upload, a step of a pass or a download."""
    on_host, kinds = toy_device.on_host, set()
    for moment in [*range(40, 130, 9), 700]:
        uses = iter(range(moment, -(10**6), -1))

        def counted(value, uses=uses):
            if not next(uses):
                toy_device.fault()
            return on_host(value)

        monkeypatch.setattr(toy_device, "on_host", counted)
        toy_device.state.error, cell._poisoned = None, {}
        first, later = results(
            "exp", Exp.apply, ["float32", "float16"], modes=mode, scripts=tmp_path
        )
        if "poisoned_by" in first.details:
            continue
        (finding,) = first.details["findings"]
        assert "the device no longer works" in finding["summary"]
        assert finding["input"]["shapes"]
        assert (later.status, later.details["poisoned_by"]) == ("error", first.id)
        kinds.add(finding["kind"])
    assert kinds >= {"exception", *["backward-exception"] * (mode == "eager")}


def test_a_reference_with_tensors_on_the_device_keeps_its_radius():
    weight = torch.randn(16, 8).to("toy")

    def reference(x):
        return (x + torch.ones(1, device="toy")) @ weight.T[:, :4]

    x = torch.randn(4, 8).to("toy")
    opvet.assert_matches(reference, (x,), reference(x), strict=True)
    with pytest.raises(AssertionError, match="ulp off"):
        opvet.assert_matches(reference, (x,), reference(x) * 1.001)


def test_a_reference_never_runs_on_the_device():
    table, indices = torch.randn(5, 3).to("toy"), torch.tensor([1, 7]).to("toy")
    with pytest.raises(opvet.UsageError, match="the reference raises"):
        opvet.assert_matches(lambda i: functional.embedding(i, table), (indices,), table[:2])
    assert toy_device.state.error is None


def test_an_operator_that_only_the_device_has():
    @torch.library.custom_op("vendor::twice", mutates_args=(), device_types="toy")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    x = torch.randn(4, 8).to("toy")
    opvet.assert_matches(lambda x: twice(x).exp(), (x,), (x * 2).exp())
    with pytest.raises(AssertionError, match="value"):
        opvet.assert_matches(lambda x: twice(x).exp(), (x,), (x * 2.01).exp())


def test_autocast_for_the_device_holds_in_the_reference():
    def reference(x, y):
        with torch.autocast("toy", torch.bfloat16):
            return x @ y

    x, y = torch.randn(8, 16).to("toy"), torch.randn(16, 8).to("toy")
    opvet.assert_matches(reference, (x, y), x.bfloat16() @ y.bfloat16())


@pytest.mark.parametrize("name", ["cross_entropy", "embedding"])
def test_an_example_with_indices_leaves_the_device_working(name):
    kernel, reals, indices = getattr(functional, name), torch.randn(8, 10), torch.randint(8, (8,))
    example = (reals, indices) if name == "cross_entropy" else (indices, reals)
    options = {"example": tuple(each.to("toy") for each in example), "gradients": False}
    assert verdict(lambda a, b: kernel(a, b), kernel, **options) == ["pass"]
    assert toy_device.state.error is None


def test_a_kernel_that_faults_on_a_misaligned_address():
    def relu(x):
        if x.data_ptr() % 16:
            toy_device.fault("misaligned address")
        return x.relu()

    assert verdict("relu", relu, domain=opvet.Domain(aligned=16)) == ["pass"]
    assert verdict("relu", relu, domain=opvet.Domain(contiguous=True)) == ["fail", "exception"]


@pytest.mark.parametrize("traits", [{"h100"}, {"h100", "no-float64"}])
def test_large_reference_runs_on_a_device_that_has_float64(traits, monkeypatch):
    monkeypatch.setattr(toy_device, "TRAITS", traits)
    places = set()

    def reference(x):
        places.add((x.device.type, x.dtype))
        return x.sigmoid() * x

    x = torch.randn(1100, 2000).to("toy")
    result = reference(x)
    opvet.assert_matches(reference, x, result)
    assert (("toy", torch.float64) in places) == ("no-float64" not in traits)
    result[1090:, 64:128] = 0
    with pytest.raises(AssertionError, match=r"worst at \[109\d, "):
        opvet.assert_matches(reference, x, result)
