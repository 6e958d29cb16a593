"""A standalone script fails on the faulty kernel, and passes once the kernel is right."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opvet
from opvet.backends import load

SAMPLES = {
    "kernels_open": [
        "silu_ignores_strides",
        "sum_drops_last_block",
        "sum_half_accumulator",
        "relu_swallows_nan",
        "abs_keeps_negative_zero",
        "subtract_promotes_scalars",
        "log_softmax_shifts_input",
        "silu_overwrites_upstream",
        "floor_divide_through_double",
        "take_overwrites_duplicates",
        "max_repeats_gradient_on_ties",
        "rms_norm_returns_float32",
        "exp_reuses_output",
    ],
    "kernels_forward": ["conv2d_keeps_packed_weight", "add_single_launch"],
    "kernels_backward": [
        "gelu_backward_expanded_upstream",
        "matmul_backward_swallows_nan",
        "sigmoid_backward_shared_slot",
        "silu_backward_truncates_bfloat16",
        "exp_backward_scales_output",
    ],
}


def assert_script_tells_them_apart(report, right):
    source = Path(report.failures[0].details["findings"][0]["script"]).read_text()
    assert not re.search(r"import opvet|from opvet", source)
    with pytest.raises(AssertionError):
        exec(source, {})
    exec(re.sub(r"(?m)^kernel = .*", "kernel = right", source), {"right": right})


@pytest.mark.parametrize(
    ("module", "name"), [(m, n) for m, names in SAMPLES.items() for n in names]
)
def test_script_of_each_kind_of_finding(module, name, tmp_path):
    operator, kernel = importlib.import_module(module).FAULTY[name]
    report = opvet.check(operator, kernel, backend="torch", scripts=tmp_path)
    assert_script_tells_them_apart(report, load("torch").table[operator])


def test_a_script_runs_on_as_many_threads_as_its_check(cli, tmp_path):
    (tmp_path / "k.py").write_text(
        "import opvet, torch\n"
        "def shared_out(x):\n"
        "    return torch.exp(x) * (2 if torch.get_num_threads() == 1 else 1)\n"
        "opvet.Check('exp', shared_out, backend='torch', dtypes=['float32'])\n"
    )
    cli("check", "k.py", "--scripts", "out", env={"OMP_NUM_THREADS": "1"})
    (script,) = (tmp_path / "out").glob("*eager_value.py")
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    ran = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert "AssertionError" in ran.stderr


def ignores_direction(x):
    return np.exp(np.flip(x) if x.ndim and x.strides[0] < 0 else x)


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64"])
def test_numpy_script(tmp_path, dtype):
    report = opvet.check("exp", ignores_direction, dtypes=[dtype], scripts=tmp_path)
    path = Path(report.failures[0].details["findings"][0]["script"])
    source = re.sub(
        r"(?m)^(kernel = |def kernel).*(\n    raise .*)?", "kernel = under_test", path.read_text()
    )
    with pytest.raises(AssertionError):
        exec(source, {"under_test": ignores_direction})
    exec(source, {"under_test": np.exp})


def jax_square():
    import jax

    square = jax.custom_jvp(lambda x: x * x)
    square.defjvps(lambda tangent, _, x: tangent * x)
    return square, jax.numpy.square


def paddle_square():
    import paddle

    return lambda x: x * paddle.assign(x).detach(), paddle.square


@pytest.mark.parametrize(
    ("backend", "mode", "kernels"),
    [
        ("jax", "eager", jax_square),
        ("jax", "graph", jax_square),
        ("jax", "compiled", jax_square),
        ("paddle", "eager", paddle_square),
        ("paddle", "graph", paddle_square),
        ("paddle", "decomposed", paddle_square),
    ],
)
def test_script_of_a_wrong_gradient_in_each_framework(backend, mode, kernels, tmp_path):
    load(backend)
    wrong, right = kernels()
    report = opvet.check(
        "square", wrong, backend=backend, dtypes="float32", modes=mode, scripts=tmp_path
    )
    path = Path(report.failures[0].details["findings"][0]["script"])
    source = re.sub(r"def kernel.*\n    raise .*", "kernel = under_test", path.read_text())
    with pytest.raises(AssertionError):
        exec(source, {"under_test": wrong})
    exec(source, {"under_test": right})


@pytest.mark.parametrize(
    ("operator", "backend", "dtype", "mode"),
    [
        ("relu", "paddle", "float32", "eager"),
        ("exp2", "jax", "bfloat16", "compiled"),
        ("sigmoid", "onnx", "float32", "graph"),
        ("softplus", "onnx", "float32", "decomposed"),
    ],
)
def test_script_of_a_frameworks_own_defect(operator, backend, dtype, mode, tmp_path):
    report = opvet.check(operator, backend=backend, dtypes=dtype, modes=mode, scripts=tmp_path)
    source = Path(report.failures[0].details["findings"][0]["script"]).read_text()
    assert "opvet" not in source
    with pytest.raises(AssertionError):
        exec(source, {})


def test_a_backend_with_no_template_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(load("numpy"), "name", "toy")
    report = opvet.check("exp", np.expm1, dtypes="float32", scripts=tmp_path)
    assert "no script: there is no template for the toy backend" in report.failures[0].message
    assert not list(tmp_path.iterdir())
