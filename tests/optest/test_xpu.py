"""Files in the style of Paddle's test/xpu, run on the CPU by a real pytest."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("paddle")

FILE = """
import unittest
import numpy as np
import paddle
from get_test_cover_info import (
    XPUOpTestWrapper, check_run_big_shape_test, create_test_class, get_xpu_op_support_types
)
from op_test_xpu import OpTest, XPUOpTest
from paddle.base import core

class Sums(XPUOpTestWrapper):
    def __init__(self):
        self.op_name, self.use_dynamic_create_class = "reduce_sum", True

    def dynamic_create_class(self):
        return self.TestOp, [["TestAxis1", {"axis": 1}]]

    class TestOp(XPUOpTest):
        axis, op_type = 0, "reduce_sum"

        def setUp(self):
            x = np.random.uniform(1, 9, (4, 5)).astype(self.in_type)
            self.inputs, self.attrs = {"X": x}, {"dim": [self.axis], "use_xpu": True}
            self.outputs = {"Out": self.expect(x).astype(self.in_type)}

        def expect(self, x):
            return x.sum(self.axis)

        def test_output(self):
            if paddle.is_compiled_with_xpu():
                self.check_output_with_place(paddle.XPUPlace(0))

        def test_grad(self):
            self.check_grad(["X"], "Out")

    @check_run_big_shape_test()
    class TestLarge(TestOp):
        pass

class Means(XPUOpTestWrapper):
    def __init__(self):
        self.op_name = "reduce_sum"

    class TestOp(Sums.TestOp):
        def expect(self, x):
            return x.mean(self.axis)

for dtype in get_xpu_op_support_types("reduce_sum"):
    create_test_class(globals(), Sums, dtype)
    create_test_class(globals(), Means, dtype, ignore_device_version=[core.XPUVersion.XPU2])
get_xpu_op_support_types("unheard_of")

class TestPlain(unittest.TestCase):
    def test_half(self):
        paddle.tanh(paddle.ones([2], "float16"))

    def test_paddle_is_not_deceived(self):
        self.assertEqual(paddle.device.get_all_device_type().count("xpu"), 0)
        self.assertIn(paddle.float32, core.get_xpu_device_op_list(None)["reduce_sum"])
"""
OTHER = "import paddle\ndef test_no_xpu():\n    assert not paddle.is_compiled_with_xpu()\n"
OP_LIST = """XPUOpMap ops{{
    {{"reduce_sum", XPUKernelSet({{{}}})}},
    {{"reduce_sum_grad", XPUKernelSet({{phi::DataType::FLOAT32}})}},
    {{"sum", XPUKernelSet({{phi::DataType::INT8}})}},
}};"""


@pytest.fixture
def run(tmp_path):
    """Run the files with these claims, and give the status of each test and pytest's text."""
    (tmp_path / "test_sum.py").write_text(FILE)
    (tmp_path / "test_other.py").write_text(OTHER)
    for name in ("op_test_xpu", "get_test_cover_info"):
        (tmp_path / f"{name}.py").write_text("raise RuntimeError('the original was imported')")

    def run(claims, *options):
        for name, text in claims.items():
            (tmp_path / name).write_text(text)
        words = ["-p", "opvet.pytest_plugin", "-p", "opvet.optest.plugin", "--opvet-optest=cpu"]
        words += ["--opvet-optest-json=out.json", *(f"--opvet-claims={name}" for name in claims)]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-rs", *words, *options],
            cwd=tmp_path,
            env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            text=True,
        )
        results = json.loads((tmp_path / "out.json").read_text())["results"]
        return {r["id"].partition("::")[2]: r["status"] for r in results}, done.stdout

    return run


def classes(statuses):
    return {name.partition("::")[0] for name in statuses if "_float" in name or "_int" in name}


def test_each_claimed_dtype_gets_its_tests(run):
    statuses, text = run({"xpu2_op_list.cc": OP_LIST.format("FLOAT32, FLOAT64, FLOAT16, INT64")})
    dtypes = ("float32", "float64", "float16", "int64")
    stems = ("TestOp", "TestAxis1", "TestLarge")
    assert classes(statuses) == {f"{stem}_{dtype}" for stem in stems for dtype in dtypes}
    assert {name for name, status in statuses.items() if status == "pass"} == {
        *(f"{stem}_{d}::test_output" for stem in stems[:2] for d in dtypes if d != "float16"),
        *("TestOp_float32::test_grad", "TestAxis1_float32::test_grad"),
        *("TestPlain::test_paddle_is_not_deceived", "test_no_xpu"),
    }
    assert statuses["TestOp_float16::test_output"] == "unsupported"
    assert statuses["TestPlain::test_half"] == "skipped"
    assert "fail" not in statuses.values()
    for reason in ("no float16 tanh kernel", "not claim reduce_sum_grad in float64", "unheard_of"):
        assert reason in text


def test_the_chip_decides_and_no_wrapper_hides_anothers_failure(run):
    lists = {f"xpu{n}_op_list.cc": OP_LIST.format(d) for n, d in ((2, "INT32"), (3, "FLOAT32"))}
    statuses, _ = run(lists, "--opvet-chip=xpu3", "--opvet-optest-strict")
    failed = {name for name, status in statuses.items() if status == "fail"}
    assert failed == {"Means_TestOp_float32::test_output", "TestPlain::test_half"}
    assert statuses["TestOp_float32::test_output"] == "pass"


@pytest.mark.parametrize(
    ("claims", "hint"),
    [
        ({}, "add --opvet-claims"),
        ({f"xpu{n}_op_list.cc": OP_LIST.format("INT32") for n in (2, 3)}, "add --opvet-chip"),
        ({"xpu2_op_list.cc": OP_LIST.format("FLOAT33")}, "xpu2_op_list.cc:2"),
    ],
)
def test_claims_that_do_not_say_which_dtypes_are_an_error(run, claims, hint):
    statuses, text = run(claims)
    assert set(statuses.values()) == {"error"}
    assert hint in text
