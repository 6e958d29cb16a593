"""A standalone script fails on the faulty kernel, and passes once the kernel is right."""

import importlib
import re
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
