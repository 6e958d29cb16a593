import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet import backends
from opvet.results import Status

paddle = pytest.importorskip("paddle")
core, functional = paddle.base.core, paddle.nn.functional

RUNNABLE = ["eager", "graph", "decomposed"]


def check(operator, kernel=None, mode="eager", dtype="float32", **options):
    report = opvet.check(
        operator, kernel, backend="paddle", modes=[mode], dtypes=[dtype], **options
    )
    (result,) = report.results
    return result


def kinds(result):
    return {finding["kind"] for finding in result.details.get("findings", ())}


def ran(result):
    return result.details["evidence"]["ran"]


@pytest.mark.parametrize(
    ("mode", "evidence"),
    [
        ("eager", "tanh[float32]"),
        ("graph", "tanh_grad[CPU, float32]"),
        ("decomposed", "composite gradient: decomposed tanh_grad"),
    ],
)
def test_a_pass_judges_both_directions_and_says_what_ran(mode, evidence):
    result = check("tanh", mode=mode)
    assert result.status is Status.PASS, result.message
    assert result.details["evidence"]["backward"]["judged"]
    assert evidence in ran(result)


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_relu_swallows_nan(mode):
    result = check("relu", mode=mode)
    assert kinds(result) == {"non-finite"}
    assert "got 0, want nan" in result.message
    assert functional.relu(paddle.to_tensor([np.nan])).item() == 0


def test_log_softmax_is_clipped():
    result = check("log_softmax")
    assert "value" in kinds(result)
    assert "got -64" in result.message
    assert functional.log_softmax(paddle.to_tensor([0.0, -100.0]))[1].item() == -64


def test_both_decompositions_run():
    evidence = ran(check("gelu", mode="decomposed"))
    assert "composite gradient: decomposed gelu_grad" in evidence
    assert "whole operator: decomposed gelu" in evidence
    assert not any(each.startswith("gelu_grad[") for each in evidence)


def test_a_variant_with_no_rule_is_left_out():
    assert "no rule for the whole operator of tanh" in check("tanh", mode="decomposed").message


@pytest.mark.parametrize(
    ("operator", "kernel", "dtype"),
    [
        ("log1p", None, "float32"),
        ("add", None, "int64"),
        # Paddle has rules for these two, but they are not the operator.
        ("log1p", lambda x: x.unsqueeze(0).log1p().squeeze(0), "float32"),
    ],
)
def test_a_decomposition_that_does_nothing_is_no_pass(operator, kernel, dtype):
    result = check(operator, kernel, "decomposed", dtype)
    assert result.status is Status.UNSUPPORTED
    assert "has no rule" in result.message


def test_a_composite_gradient_that_raises_is_a_failure(monkeypatch):
    real = paddle.autograd.ir_backward.grad

    def broken(*arguments, **options):
        if core._is_bwd_prim_enabled():
            raise IndexError("planted")
        return real(*arguments, **options)

    monkeypatch.setattr(paddle.autograd.ir_backward, "grad", broken)
    assert kinds(check("tanh", mode="decomposed")) == {"backward-exception"}


@pytest.mark.skipif(paddle.is_compiled_with_cinn(), reason="this build has CINN")
def test_compiled_never_passes_without_cinn(monkeypatch):
    from opvet.backends.paddle.modes import Compiled

    absent = check("tanh", mode="compiled")
    assert absent.status is Status.UNSUPPORTED
    assert "has no CINN" in absent.message
    monkeypatch.setitem(backends.load("paddle").modes, "compiled", Compiled)
    forced = check("tanh", mode="compiled")
    assert forced.status is Status.UNSUPPORTED
    assert "CINN generated no kernel" in forced.message


@pytest.mark.parametrize("mode", RUNNABLE)
def test_a_dtype_with_no_kernel_is_unsupported(mode):
    result = check("sin", mode=mode, dtype="float16")
    assert result.status is Status.UNSUPPORTED
    assert "no float16 sin kernel on cpu" in result.message


@pytest.mark.parametrize("mode", RUNNABLE)
def test_a_function_that_casts_its_dtype_away_is_no_pass(mode, monkeypatch):
    def widened(x):
        return x.astype("float32").tanh().astype(x.dtype)

    monkeypatch.setitem(backends.load("paddle").table, "tanh", widened)
    result = check("tanh", mode=mode, dtype="float16")
    assert result.status is Status.UNSUPPORTED
    assert "runs tanh in float32" in result.message


def state():
    names = "enable_api_kernel_fallback low_precision_op_list print_ir"
    names += " enable_pir_in_executor_trace_run"
    return (
        paddle.get_flags([f"FLAGS_{name}" for name in names.split()]),
        (core._is_fwd_prim_enabled(), core._is_bwd_prim_enabled(), core._is_eager_prim_enabled()),
        (paddle.in_dynamic_mode(), paddle.is_grad_enabled(), paddle.get_device()),
        paddle.get_rng_state()[0].current_seed(),
        id(paddle.static.default_main_program()),
    )


@pytest.mark.parametrize("mode", RUNNABLE)
def test_the_callers_settings_neither_matter_nor_change(mode):
    from opvet.backends.paddle.modes import primitives

    paddle.seed(123)
    with paddle.no_grad(), primitives(True, True):
        before = state()
        result = check("tanh", mode=mode)
        assert state() == before
        assert check("tanh", lambda x: 1 / 0, mode).status is Status.FAIL
        assert state() == before
    assert result.status is Status.PASS
    assert mode != "graph" or "tanh_grad[CPU, float32]" in ran(result)


def test_a_caller_in_static_mode_stays_in_it():
    paddle.enable_static()
    try:
        assert check("tanh").status is Status.PASS
        assert not paddle.in_dynamic_mode()
    finally:
        paddle.disable_static()


def test_graphs_print_nothing(capfd):
    check("abs", mode="graph")
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("mode", RUNNABLE)
def test_a_users_kernel_for_a_catalogue_operator(mode):
    assert check("abs", lambda x: x.abs(), mode).status is Status.PASS
    assert "value" in kinds(check("log1p", lambda x: paddle.log(1 + x), mode))


def gated(x, y):
    return np.tanh(x) * y


@pytest.mark.parametrize("mode", RUNNABLE)
def test_a_numpy_reference_with_an_example_of_paddle_tensors(mode):
    def run(kernel):
        example = paddle.randn([4, 6]), paddle.randn([4, 6])
        report = opvet.check(gated, kernel, example=example, modes=[mode], dtypes=["float32"])
        return report.results[0]

    sound = run(lambda x, y: x.tanh() * y)
    assert (sound.id.split("/")[1], sound.status) == ("paddle", Status.PASS), sound.message
    assert sound.details["evidence"]["backward"]["judged"]
    assert "backward-value" in kinds(run(lambda x, y: x.tanh() * y.detach()))


class WrongSlope(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(y := x.tanh())
        return y

    @staticmethod
    def backward(context, upstream):
        return upstream * (1 - context.saved_tensor()[0])


def test_a_pylayers_own_gradient_is_judged():
    assert "backward-value" in kinds(check("tanh", WrongSlope.apply))


@pytest.mark.parametrize("mode", ["graph", "decomposed"])
@pytest.mark.parametrize(
    "kernel",
    [
        WrongSlope.apply,
        lambda x: paddle.to_tensor(np.tanh(x.numpy())),
        lambda x: x.tanh() if x.sum() > 0 else -(-x).tanh(),
    ],
)
def test_a_kernel_that_cannot_be_traced_is_unsupported(kernel, mode):
    result = check("tanh", kernel, mode)
    assert result.status is Status.UNSUPPORTED
    assert "cannot be traced" in result.message


def test_layouts_and_writes_are_probed():
    def dense(x):
        strides = [int(np.prod(x.shape[axis + 1 :])) for axis in range(x.ndim)]
        return paddle.as_strided(x, x.shape, strides, x.offset).tanh()

    assert "layout" in kinds(check("tanh", dense, gradients=False))
    assert "mutation" in kinds(check("tanh", lambda x: x.tanh_(), gradients=False))


def test_assert_matches_takes_paddle_tensors():
    x = paddle.to_tensor([0.5, -3.0]).astype("bfloat16")
    opvet.assert_matches("multiply", (x, x), x * x)
    with pytest.raises(AssertionError, match="value"):
        opvet.assert_matches("multiply", (x, x), x)


def test_a_device_that_is_not_there_is_a_usage_error():
    with pytest.raises(opvet.UsageError, match='cannot use the device "npu:7"'):
        check("tanh", devices=["npu:7"])


ON_THE_PLUGIN = """
import json, sys, opvet, paddle
results = [
    result
    for name in ("exp", "tanh", "sin")
    for result in opvet.check(
        name, backend="paddle", devices=["FakeCPU"], dtypes=["float32"], modes=["eager", "graph"]
    ).results
]
# The trap itself: left alone, Paddle runs sin on the CPU and reports the plug-in's place.
place = paddle.to_tensor([1.0], place=paddle.CustomPlace("FakeCPU", 0)).sin().place
with open(sys.argv[1], "w") as file:
    json.dump([str(place), {r.id: (r.status, r.message) for r in results}], file)
"""


@pytest.mark.skipif(not shutil.which("g++") or sys.platform != "linux", reason="needs g++")
def test_a_plugin_device_is_judged_and_its_fallback_is_not(tmp_path):
    home, source = Path(paddle.__file__).parent, Path(__file__).with_name("paddle_plugin.cc")
    build = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-DPADDLE_WITH_CUSTOM_DEVICE"]
    build += [f"-I{home}/include", f"-I{home}/include/third_party", source]
    build += [home / "base/libpaddle.so", home / "libs/libphi_core.so"]
    subprocess.run([*build, "-o", tmp_path / "libtoy.so"], check=True)
    environment = {**os.environ, "CUSTOM_DEVICE_ROOT": str(tmp_path), "OMP_NUM_THREADS": "1"}
    output = tmp_path / "results.json"
    subprocess.run([sys.executable, "-c", ON_THE_PLUGIN, output], env=environment, check=True)
    place, results = json.loads(output.read_text())
    assert "FakeCPU" in place
    for mode in ("eager", "graph"):
        exp, tanh, sin = (
            results[f"{name}/paddle/FakeCPU:0/float32/{mode}"] for name in ("exp", "tanh", "sin")
        )
        assert exp[0] == "pass", exp
        assert "forward only" in exp[1]
        assert (tanh[0], tanh[1][:6]) == ("fail", "value:")
        assert sin[0] == "unsupported", sin
        assert "FakeCPU:0" in sin[1]
