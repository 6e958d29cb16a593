"""Files written for Paddle's op_test, run unchanged by a real pytest."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("paddle")

FILE = """
import unittest
import gradient_checker
import numpy as np
import paddle
from decorator_helper import prog_scope
from op import Operator
from op_test import OpTest, get_numeric_gradient
from test_absent_neighbour import Base
from utils import static_guard
from white_list import op_accuracy_white_list

op_accuracy_white_list.SOME_LIST.append("tanh")
paddle.enable_static()

class TestTanh(OpTest):
    def setUp(self):
        self.op_type, self.python_api, self.prim_op_type = "tanh", paddle.tanh, "prim"
        self.place = paddle.CustomPlace("chip", 0)
        self.inputs = {"X": np.random.random((3, 4)).astype(self.dtype or "float32")}
        self.outputs = {"Out": np.tanh(self.inputs["X"])}

    def test_output(self):
        self.check_output_with_place(self.place, check_prim=True, check_cinn=True)

class TestHalf(TestTanh):
    dtype = "float16"

class TestInherits(Base):
    def test_it(self):
        pass

class TestPlain(unittest.TestCase):
    @prog_scope()
    def test_static(self):
        paddle.set_device("chip")
        self.assertFalse(paddle.in_dynamic_mode())

    def test_leaves_a_variable(self):
        paddle.static.data("x", [2])
        with paddle.pir_utils.OldIrGuard():
            paddle.static.data("x", [2])

    def test_second_order(self):
        gradient_checker.double_grad_check([], [])
"""
DYNAMIC = """
import paddle
from tests.op_test import OpTest

def test_dynamic():
    assert paddle.in_dynamic_mode()
"""
LATE_STATIC = """
import paddle
from paddle import enable_static

def test_own_programs():
    assert not paddle.in_dynamic_mode()
    assert not paddle.static.default_main_program().global_block().ops
    with paddle.pir_utils.OldIrGuard():
        paddle.static.data("x", [3])

if __name__ == "__main__":
    enable_static()
"""
DIRECT = """
import numpy as np
import paddle
from opvet.optest import OpTest

class TestExp(OpTest):
    python_api = paddle.exp
    inputs = {"X": np.ones(3)}
    outputs = {"Out": np.exp(np.ones(3))}

    def test_output(self):
        self.check_output(check_cinn=True)

class TestIdle(TestExp):
    def test_output(self):
        self.check_output(check_dygraph=False, check_cinn=True)
"""


def python(folder, *arguments):
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def run_pytest(folder, *arguments):
    return python(folder, "-m", "pytest", "-p", "opvet.optest.plugin", *arguments)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tests of 算子")
    (folder / "op_test.py").write_text("raise RuntimeError('the original was imported')")
    texts = {"a_static": FILE, "b_dynamic": DYNAMIC, "c_static": LATE_STATIC, "direct": DIRECT}
    for name, text in texts.items():
        (folder / f"test_{name}.py").write_text(text, "utf-8-sig", newline="\r\n")
    return folder


def test_files_run_unchanged_and_what_was_not_checked_is_shown(folder):
    done = run_pytest(
        folder, "--opvet-optest=cpu", "--opvet-optest-json=out.json", "--junitxml=out.xml"
    )
    assert done.returncode == 0, done.stdout
    results = json.loads((folder / "out.json").read_text())["results"]
    by_name = {result["id"].partition("::")[2]: result for result in results}
    assert {name: result["status"] for name, result in by_name.items()} == {
        "TestTanh::test_output": "pass",
        "TestHalf::test_output": "unsupported",
        "TestInherits::test_it": "skipped",
        "TestPlain::test_static": "pass",
        "TestPlain::test_second_order": "skipped",
        "TestPlain::test_leaves_a_variable": "pass",
        "test_dynamic": "pass",
        "test_own_programs": "pass",
        "TestIdle::test_output": "unsupported",
        "TestExp::test_output": "pass",
    }
    assert (
        "gradient_checker.double_grad_check" in by_name["TestPlain::test_second_order"]["message"]
    )
    checks = by_name["TestTanh::test_output"]["details"]["checks"]
    assert {check["flag"]: check["status"] for check in checks} == {
        "check_dygraph": "pass",
        "check_cinn": "not run",
        "check_prim": "no effect",
    }
    for text in ("NOT RUN check_cinn", "NO EFFECT check_prim", "name chip, and ran on cpu"):
        assert text in done.stdout
    assert "no CINN" in (folder / "out.xml").read_text()


def test_a_run_that_judged_nothing_exits_5(folder):
    assert run_pytest(folder, "--opvet-optest=cpu", "-k", "TestHalf").returncode == 5


@pytest.mark.parametrize(
    ("place", "reason"), [("npu:0", "cannot use the device"), ("test_direct.py", "takes a place")]
)
def test_a_wrong_place_is_a_usage_error(folder, place, reason):
    done = run_pytest(folder, "--opvet-optest", place)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert reason in done.stderr


def test_plain_unittest_warns_of_what_did_not_run(folder):
    done = python(folder, "-m", "unittest", "test_direct")
    assert done.returncode == 0, done.stderr
    assert "NotCheckedWarning: TestExp: not run: check_cinn" in done.stderr


def test_plain_unittest_exits_5_if_it_judged_nothing(folder):
    done = python(folder, "-m", "unittest", "test_direct.TestIdle")
    assert done.returncode == 5
    assert "Nothing was judged" in done.stderr


def test_an_import_of_optest_is_enough_for_the_summary_and_the_exit_code(folder):
    done = run_pytest(folder, "test_direct.py::TestIdle")
    assert done.returncode == 5
    assert "NOT RUN check_cinn" in done.stdout
