"""The ONNX Runtime backend, and the ways in which the runtime quietly runs something else."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet.backends.onnx import Operators, leave_out, model, op, runtime
from opvet.baseline import Baseline
from opvet.cells import kinds_of
from opvet.errors import UsageError

# These come after the backend, which turns the runtime's telemetry off.
onnx, onnxruntime = runtime.onnx, runtime.onnxruntime

BASELINE = Path(__file__).parents[2] / "baselines" / "onnx-cpu.toml"
MODES = ["graph", "decomposed", "compiled"]


def cell(operator, kernel=None, dtype="float32", mode=None, **options):
    report = opvet.check(operator, kernel, backend="onnx", dtypes=dtype, modes=mode, **options)
    (result,) = report.results
    return result


def ran(result):
    assert result.status == "pass", result.message
    return result.details["evidence"]["ran"]


def why_not(result):
    assert result.status == "unsupported", result.message
    return result.message


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "mine": 1]> {text}')


def test_the_default_mode_is_graph_and_there_is_no_eager_one():
    result = cell("sqrt")
    assert result.id == "sqrt/onnx/cpu/float32/graph"
    assert ran(result) == ["Sqrt"]
    assert result.details["evidence"]["provider"] == "CPUExecutionProvider"
    assert "backward" not in result.details["evidence"]
    assert "no eager mode" in why_not(cell("sqrt", mode="eager"))
    assert cell("exp", gradients=True).status == "error"


def test_decomposed_runs_the_function_body():
    evidence = ran(cell("softmax", mode="decomposed"))
    assert "Exp" in evidence
    assert "Softmax" not in evidence
    # This body depends on the types of constants.
    assert "Clip" not in ran(cell("relu6", mode="decomposed"))


def test_an_operator_with_no_body_is_not_decomposed():
    assert "no function body for Exp" in why_not(cell("exp", mode="decomposed"))
    spelt_out = cell("exp", lambda x: op.CastLike(op.Exp(x), x), mode="decomposed")
    assert "no function body for Exp" in why_not(spelt_out)


def test_evidence_comes_from_the_model_that_ran():
    def kernel(x):
        return op.Identity(op.Exp(op.Identity(x)))

    assert ran(cell("exp", kernel)) == ["Exp", "Identity"]
    assert ran(cell("exp", kernel, mode="compiled")) == ["Exp"]


def test_compiled_also_runs_with_constant_weights(monkeypatch):
    def kernel(x, y):
        return op.Add(x, op.Neg(op.Neg(y)))

    graph, compiled = (cell("add", kernel, mode=mode) for mode in ("graph", "compiled"))
    assert compiled.details["evidence"]["cases"] == 2 * graph.details["evidence"]["cases"]
    # The runtime folds the negations only if y is a constant.
    sessions = []
    start = runtime.Session.__init__

    def watched(session, *arguments):
        start(session, *arguments)
        sessions.append(session)

    monkeypatch.setattr(runtime.Session, "__init__", watched)
    cell("add", kernel, mode="compiled")
    assert [sorted(each.ran) for each in sessions[:2]] == [["Add", "Neg"], ["Add"]]


def test_one_widened_case_keeps_the_cell_from_passing():
    def kernel(x):
        return op.Neg(op.Neg(x)) if x.shape == (257,) else op.Identity(x)

    assert "inserts casts" in why_not(cell("positive", kernel, "float16"))


def test_a_body_is_not_run_in_a_type_that_its_operator_lacks():
    result = cell("arange", dtype="uint8", mode="decomposed")
    assert "does not define Range for uint8" in why_not(result)


def test_a_kernel_that_the_newest_opset_would_bypass_is_reached():
    assert ran(cell("logsumexp")) == ["ReduceLogSumExp"]


@pytest.mark.parametrize("mode", MODES)
def test_float16_that_runs_in_float32_is_no_pass(mode):
    assert "inserts casts" in why_not(cell("softmax", dtype="float16", mode=mode))


def test_casts_that_the_runtime_removes_are_no_pass_either():
    def kernel(x):
        narrow = op.Cast(x, to=onnx.TensorProto.FLOAT16)
        return op.Cast(op.Sin(narrow), to=onnx.TensorProto.FLOAT)

    assert "to run Sin in float32" in why_not(cell("sin", kernel))


def test_a_kernel_may_widen_for_itself():
    def kernel(x):
        return op.Cast(op.Exp(op.Cast(x, to=onnx.TensorProto.FLOAT)), to=x.dtype)

    assert ran(cell("exp", kernel, "float16")) == ["Cast", "Exp"]


def test_a_dtype_with_no_kernel_is_unsupported():
    assert "is not supported" in why_not(cell("scatter_add", dtype="float16"))
    assert "no complex64 tensors" in why_not(cell("take", dtype="complex64"))
    assert "no kernel for Erf" in why_not(cell("erf", dtype="float64"))
    assert "does not define Exp for complex64" in why_not(cell("exp", dtype="complex64"))


def test_bfloat16_goes_in_and_comes_out():
    assert ran(cell("take", dtype="bfloat16")) == ["Gather"]


@pytest.fixture
def cuda_is_listed(monkeypatch):
    """As with a GPU build on a machine whose driver is missing."""
    offered = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: offered)


@pytest.mark.usefixtures("cuda_is_listed")
def test_a_provider_that_does_not_start_is_no_pass():
    result = cell("exp", devices="CUDAExecutionProvider:0")
    assert result.id == "exp/onnx/cuda/float32/graph"
    assert "CUDAExecutionProvider did not start" in why_not(result)


@pytest.mark.usefixtures("cuda_is_listed")
def test_a_node_that_falls_back_to_the_cpu_is_no_pass(monkeypatch):
    started = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime.InferenceSession, "get_providers", lambda _: started)
    assert "Exp would fall back to CPUExecutionProvider" in why_not(cell("exp", devices="cuda"))


@pytest.mark.usefixtures("cuda_is_listed")
def test_a_provider_that_raises_is_not_retried_on_the_cpu(monkeypatch):
    create = onnxruntime.InferenceSession._create_inference_session

    def failing(session, providers, *rest):
        if "CUDA" in str(providers):
            raise RuntimeError("the card is lost")
        create(session, providers, *rest)

    monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", failing)
    result = cell("exp", devices="cuda")
    assert result.status == "fail"
    assert "the card is lost" in result.message


def test_a_provider_that_compiles_nodes_gives_its_assignment_as_evidence(monkeypatch):
    open_session = runtime._open

    def unsaveable(proto, device, optimise, save=None):
        if save:
            raise runtime.errors.Fail("Unable to serialize model as it contains compiled nodes.")
        return open_session(proto, device, optimise)

    monkeypatch.setattr(runtime, "_open", unsaveable)
    assert ran(cell("exp")) == ["Exp"]


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("azure", "is remote"),
        ("AzureExecutionProvider", "is remote"),
        ("azure:0", "is remote"),
        ("tpu", 'choose from cpu$|did you mean "cpu"'),
        ("cpu:1", "has no device"),
    ],
)
def test_other_devices_are_refused_before_any_session(monkeypatch, device, message):
    monkeypatch.delattr(onnxruntime, "InferenceSession")
    with pytest.raises(UsageError, match=message):
        cell("exp", devices=device)


def test_telemetry_is_off_before_the_runtime_loads():
    program = """if True:
        import os, sys
        class Gate:
            def find_spec(name, *rest):
                if name == "onnxruntime":
                    os._exit(7 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 1)
        sys.meta_path.insert(0, Gate)
        import opvet.backends.onnx.backend
    """
    bare = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.run([sys.executable, "-c", program], env=bare).returncode == 7


def test_what_onnx_leaves_open_is_left_out_by_name():
    assert "ONNX does not define Relu of NaN" in cell("relu").message
    result = cell("sort")
    assert result.status == "pass"
    assert "TopK of NaN" in result.message
    assert "only for a positive k" in result.message
    assert "rounds real attributes" in why_not(cell("selu", dtype="float64"))


def test_a_kernel_that_leaves_everything_out_is_no_pass():
    def kernel(x):
        leave_out("nothing suits it", lambda x: True)
        return op.Exp(x)

    assert why_not(cell("exp", kernel)) == "not run: nothing suits it"


def test_dropout_follows_the_seed():
    assert ran(cell("dropout")) == ["Dropout"]


@pytest.mark.parametrize("mode", ["graph", "compiled"])
def test_a_kernel_of_nodes_is_judged(mode):
    def plain(x, axis):
        weights = op.Exp(x)
        return op.Div(weights, op.ReduceSum(weights, [axis]))

    def shifted(x, axis):
        return plain(op.Sub(x, op.ReduceMax(x, [axis])), axis)

    assert "spurious-non-finite" in kinds_of(cell("softmax", plain, mode=mode))
    assert "ReduceMax" in ran(cell("softmax", shifted, mode=mode))


def test_own_reference_and_another_domain():
    def kernel(x):
        return op.Mul(Operators("com.microsoft").Gelu(x), np.float32(2))

    def reference(x):
        return 2 * x * opvet.oracle.special("ndtr", x)

    assert ran(cell(reference, kernel, inputs={"x": "batch n"})) == ["Mul", "com.microsoft.Gelu"]


def test_a_model_file_is_judged_in_its_own_type_and_shapes(tmp_path):
    path = tmp_path / "my exp.onnx"
    onnx.save(parsed("g (float[a, b] x) => (float[a, b] y) { y = Exp(x) }"), path)
    result = cell("exp", model(path))
    assert result.id == "exp:my_exp/onnx/cpu/float32/graph"
    assert ran(result) == ["Exp"]
    assert "only in the shape [?, ?]" in result.message
    results = opvet.check("exp", model(path), backend="onnx").results
    assert "takes x as float32" in why_not(next(r for r in results if "/float64/" in r.id))
    assert "value" in kinds_of(cell("expm1", model(path)))


def test_a_model_of_one_shape_is_judged_on_that_shape():
    fixed = model(parsed("g (float[3, 11] x) => (float[3, 11] y) { y = Exp(x) }"))
    assert "[3, 11]" in why_not(cell("exp", fixed))
    assert ran(cell("exp", fixed, shapes=[(3, 11)])) == ["Exp"]
    assert ran(cell(np.exp, fixed, inputs={"x": "3 11"})) == ["Exp"]


def test_the_functions_of_a_model_are_expanded_and_its_inputs_keep_their_order():
    minus = model(
        parsed("""g (float[n] a, float[n] b) => (float[n] y) { y = mine.minus(a, b) }
        <domain: "mine", opset_import: ["": 21]> minus (a, b) => (y) { y = Sub(a, b) }""")
    )
    pair = {"inputs": {"x": "n", "y": "n"}, "mode": "decomposed"}
    assert ran(cell(lambda x, y: x - y, minus, **pair)) == ["Sub"]
    assert ran(cell(lambda x, y: y - x, lambda x, y: minus(y, x), **pair)) == ["Sub"]


def test_misuse_is_explained(tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    (tmp_path / "empty.onnx").touch()
    for name in ("absent", "text", "empty"):
        with pytest.raises(UsageError, match=name):
            model(tmp_path / f"{name}.onnx")
    with pytest.raises(UsageError, match='backend="onnx"'):
        op.Exp(np.ones(2))
    exp = model(parsed("g (float[a, b] x) => (float[a, b] y) { y = Exp(x) }"))
    for kernel, message in [
        (lambda x: np.ones(x.shape), "must return what"),
        (lambda x: op.Mul(Operators("com.microsoft").Gelu(x), 1), "can infer nothing"),
        (lambda x: op.Expo(x), "ONNX has no Expo"),
        (lambda x: op.Neg(exp(x)[0]), "whole kernel"),
        (lambda x: exp(x, x), "has 1 inputs"),
    ]:
        result = cell("exp", kernel)
        assert result.status == "fail"
        assert message in result.message


@pytest.mark.parametrize(
    ("operator", "mode"), [("sigmoid", "graph"), ("logsumexp", "decomposed"), ("where", "compiled")]
)
def test_known_defects_are_found_and_in_the_baseline(operator, mode):
    assert Baseline.read(BASELINE, kinds_of).apply(cell(operator, mode=mode)).status == "known"


def test_a_cast_takes_numpys_types():
    def exp(x):
        return op.Cast(op.Exp(op.Cast(x, to=np.float32)), to=np.dtype("float16"))

    assert "Exp" in " ".join(ran(cell("exp", exp, "float16")))
