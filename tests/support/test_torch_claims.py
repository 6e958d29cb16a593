"""PyTorch's claims, held to real checks and to a model's calls."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

import opvet
from opvet import backends, recording
from opvet.recording import Call, Constant, Recording, Tensor
from opvet.tuning.workload import Workload

torch = pytest.importorskip("torch")

SUPPORT = "support --backend torch -j 0 --claims"


@pytest.fixture
def replace_kernel(monkeypatch):
    from opvet.support.aten.samples import samples

    samples()
    return lambda name, kernel: monkeypatch.setitem(backends.load("torch").table, name, kernel)


def test_a_claim_with_no_dtype_must_be_right_in_each_that_it_takes(replace_kernel, opvet_here):
    def flawed(x):
        if x.dtype == torch.int16:
            raise NotImplementedError("neg is not implemented for Short")
        return x.clone() if x.dtype == torch.int8 else -x

    replace_kernel("negative", flawed)
    outcome = opvet_here(f"{SUPPORT} live:torch --op neg --dtype int8 --dtype int16 --dtype int32")
    assert {name: (outcome.statuses[name], *kinds) for name, kinds in outcome.kinds.items()} == {
        "neg/torch/cpu/int8": ("fail", "wrong"),
        "neg/torch/cpu/int16": ("unsupported", "declined"),
        "neg/torch/cpu/int32": ("pass", "right"),
        "neg.out/torch/cpu/any": ("skipped", "unchecked"),
        "neg_/torch/cpu/any": ("skipped", "unchecked"),
    }
    assert opvet_here(f"{SUPPORT} live:torch --op neg --dtype int16").code == 5


def test_a_kernel_that_takes_no_dtype_is_refused(replace_kernel, library, opvet_here):
    def absent(a, b):
        raise NotImplementedError("gcd is not implemented")

    replace_kernel("gcd", absent)
    outcome = opvet_here(f"{SUPPORT} {library('gcd.out', key='CPU')} --op gcd")
    assert (outcome.code, outcome.kinds) == (1, {"gcd.out/torch/cpu/any": ["refused"]})


def test_a_wrong_gradient_is_the_backward_kernels(replace_kernel, opvet_here):
    silu = torch.nn.functional.silu
    replace_kernel("silu", lambda x: silu(x.detach()) if not x.requires_grad else Doubled.apply(x))

    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda _, x: silu(x))
        backward = staticmethod(lambda _, gradient: gradient * 2)

    statuses = opvet_here(f"{SUPPORT} live:torch --op silu --dtype float32").statuses
    assert statuses["silu/torch/cpu/float32"] == "pass"
    assert statuses["silu_backward/torch/cpu/float32"] == "fail"


def test_checks_run_what_the_kernels_add_up_to(library, opvet_here):
    library("abs.out", "add.out", "div.out", "mm", key="CPU")
    line = "check softsign relu --backend torch -j 0 --dtype float32 --claims ops.cpp"
    softsign, relu = opvet_here(line).results.values()
    assert softsign["status"] == "pass"
    assert softsign["details"]["claimed"] == ["ops.cpp:2", "ops.cpp:3", "ops.cpp:4"]
    assert "in some cases cpu has no kernel for" in softsign["message"]
    assert relu["status"] == "unsupported"
    assert relu["message"].startswith("not claimed: cpu has no kernel for relu")
    assert "another backend" in opvet_here(line.replace("torch", "numpy")).text


def test_a_fallback_is_no_support_on_a_real_device(here, library):
    """The toy device has kernels for convolutions, and leaves all else to its fallback."""
    stand_in = Path(__file__).parents[1] / "gpu/stand_in"
    environment = os.environ | {"PYTHONPATH": str(stand_in), "TOY_DEVICE": "plain"}
    library("relu", "convolution_overrideable")
    line = f"{SUPPORT} ops.cpp --device toy --dtype float32 --op relu --op conv1d --op tanh"
    line += " --json out.json --write-claims c.toml"
    subprocess.run([sys.executable, "-m", "opvet", *line.split()], env=environment, check=False)
    results = json.loads(Path("out.json").read_text())["results"]
    kinds = {each["details"]["op"]: each["details"]["kinds"] for each in results}
    assert kinds["convolution_overrideable"] == ["right"]
    assert kinds["relu"] == ["unregistered"]
    assert kinds["tanh.unclaimed"] == ["fallback"]
    assert all("conv" in name for name in tomllib.loads(Path("c.toml").read_text())["ops"])


def tensor(*shape, dtype="float32"):
    return Tensor(shape, torch.empty(shape).stride(), dtype, "cpu")


def call(name, dtype="float32", /, **arguments):
    operator, _, overload = name.partition(".")
    return Call(
        operator=operator if "::" in name else f"aten::{operator}",
        overload=overload or "default",
        pass_="backward" if "backward" in name else "forward",
        device="cpu",
        dtype=dtype,
        arguments=arguments,
        count=3,
        module="net.0",
    )


X, HEADS, HALF = tensor(4, 8), tensor(1, 2, 4, 8), tensor(8, 8, dtype="bfloat16")
WINDOW = {"stride": [1], "padding": [0], "dilation": [1], "transposed": False}
CALLS = [
    call("add_.Tensor", self=X, other=2, alpha=1),
    call("t", self=X),
    call("mm", "bfloat16", self=HALF, mat2=HALF),
    call("gelu", self=X, approximate="none"),
    call("gelu_backward", grad_output=X, self=X, approximate="none"),
    call("zeros", size=[2], dtype=Constant("dtype", "float32"), device=None),
    call(
        "convolution",
        input=HEADS,
        weight=tensor(3, 2, 1, 1),
        bias=None,
        **WINDOW,
        output_padding=[0],
        groups=1,
    ),
    call("mine::fused", x=X),
]


@pytest.fixture
def record(here):
    def write(calls=CALLS, **facts):
        Path("calls").mkdir(exist_ok=True)
        recording.write(Path("calls"), Recording(calls=calls, **facts))

    return write


@pytest.mark.parametrize(("fallback", "kind"), [(False, "lacking"), (True, "fallback")])
def test_recorded_calls_follow_composites(record, library, opvet_here, fallback, kind):
    record()
    library("add.out", "mm", "gelu.out", "zero_", "as_strided", key="XPU", fallback=fallback)
    outcome = opvet_here("support --claims ops.cpp calls")
    assert (outcome.code, outcome.kinds) == (
        1,
        {
            "add_.Tensor/xpu/float32": ["right"],
            "t/xpu/float32": ["right"],
            "mm/xpu/bfloat16": ["right"],
            "gelu/xpu/float32": ["right"],
            "gelu_backward/xpu/float32": [kind],
            "zeros/xpu/float32": ["right"],
            "convolution/xpu/float32": [kind],
            "mine::fused/xpu/float32": ["unchecked"],
        },
    )
    result = outcome.results["convolution/xpu/float32"]
    assert result["details"]["lacks"] == ["convolution_overrideable"]
    assert result["message"].endswith("3 calls, first in the forward pass, net.0")


def test_the_cpus_attention_is_asked_of_a_chip_in_its_own_way(record, library, opvet_here):
    name = "_scaled_dot_product_flash_attention_for_cpu"
    record([call(name, query=HEADS, key=HEADS, value=HEADS)])
    (result,) = opvet_here(f"support calls --claims {library('mul.out')}").results.values()
    assert {"bmm.out", "_softmax.out"} <= set(result["details"]["lacks"])
    assert (
        opvet_here(f"support calls --claims {library(*result['details']['lacks'], 'mul.out')}").code
        == 0
    )
    library("_scaled_dot_product_fused_attention_overrideable")
    assert opvet_here("support calls --claims ops.cpp").code == 0


def test_calls_that_stayed_on_the_host_are_not_the_chips(record, library, opvet_here):
    record([msgspec.structs.replace(CALLS[2], device="cuda:0"), CALLS[3]])
    outcome = opvet_here(f"support calls --claims {library('mm', key='XPU')}")
    assert outcome.statuses == {"mm/xpu/bfloat16": "pass"}


def test_the_cpus_dropout_is_one_kernel_on_a_chip(record, library, opvet_here):
    record([call("bernoulli_.float", self=X, p=0.9), call("div_.Tensor", self=X, other=0.9)])
    outcome = opvet_here(f"support calls --claims {library('bernoulli_.float', 'div.out')}")
    assert outcome.statuses["native_dropout/privateuseone/float32"] == "fail"
    assert opvet_here(f"support calls --claims {library('native_dropout', 'div.out')}").code == 0


def test_xla_needs_only_functional_kernels(record, library, opvet_here):
    record(CALLS[:1])
    assert opvet_here(f"support calls --claims {library('add.Tensor', key='XLA')}").code == 0
    assert opvet_here(f"support calls --claims {library('add.Tensor', key='XPU')}").code == 1


def test_recorded_calls_are_held_to_dtypes_where_claims_have_them(record, here, opvet_here):
    record()
    ops = 'add = "floats"\nmatmul = "float32"\ngelu = "all"\nconv1d = "all"\n"mine::fused" = "all"'
    outcome = opvet_here(f"support calls --claims {here('c.toml', ops)}")
    assert {name.partition("/")[0]: status for name, status in outcome.statuses.items()} == {
        **dict.fromkeys(["add_.Tensor", "gelu", "gelu_backward", "mine::fused"], "pass"),
        **dict.fromkeys(["mm", "zeros", "convolution"], "fail"),
    }


def test_a_recording_does_not_pass_on_nothing(record, library, opvet_here):
    record()
    assert opvet_here("support calls --backend torch").code == 0
    record(complete=False)
    assert opvet_here("support calls --claims live:torch").code == 5
    record(CALLS[-1:])
    assert opvet_here(f"support calls --claims {library('mm')}").code == 5
    assert opvet_here("support calls --claims ops.cpp --device cuda").code == 2
    assert opvet_here("support . --claims ops.cpp").code == 2


def test_what_shadow_saves_is_held_to_claims_and_gives_its_convolutions(library, opvet_here):
    layer, x = torch.nn.Conv2d(2, 4, 3), torch.ones(1, 2, 5, 5)
    with opvet.shadow(save="calls"):
        layer(x).relu().backward(torch.ones(1, 4, 3, 3))
    library("convolution_overrideable", "relu", "fill_.Scalar", "threshold_backward.grad_input")
    results = opvet_here("support calls --claims ops.cpp").results.values()
    failed = [each["details"]["lacks"] for each in results if each["status"] == "fail"]
    assert failed == [["convolution_backward_overrideable"]]
    assert [problem.direction for problem in Workload(["calls"]).problems] == ["F", "W"]
