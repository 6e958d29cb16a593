import subprocess
import sys

import junitparser
import pytest

MODULE = """
import numpy as np
import opvet

def naive(x):
    return np.log(1 + x)

opvet.Check("log1p", naive, dtypes=["float32"])
for name in ("exp", "tanh"):
    opvet.Check(name, getattr(np, name), dtypes=["float32", "float64"])

def test_ordinary():
    assert opvet.check("abs", dtypes=["int8"])
"""
NAIVE = "log1p:naive/numpy/cpu/float32/eager"


@pytest.fixture
def run(tmp_path):
    def run_pytest(*arguments, module=MODULE):
        (tmp_path / "test_k.py").write_text(module)
        command = [sys.executable, "-m", "pytest", "--junitxml=r.xml", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        (suite,) = junitparser.JUnitXml.fromfile(str(tmp_path / "r.xml"))
        return done, {case.name: case.result[0] if case.result else None for case in suite}

    return run_pytest


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_one_test_per_cell_with_the_commands_failure_text(run, cli, workers):
    done, cases = run(*workers)
    assert done.returncode == 1
    assert len(cases) == 6
    assert [name for name, result in cases.items() if result is not None] == [NAIVE]
    assert cases[NAIVE].text == cli("check", "test_k.py", report=True).results[NAIVE]["message"]


def test_selection(run):
    _, cases = run("--opvet-dtype", "float64", "-k", "tanh or naive")
    assert cases["tanh:tanh/numpy/cpu/float64/eager"] is None
    assert isinstance(cases["log1p:naive/numpy/cpu/float64/eager"], junitparser.Skipped)
    assert list(run(f"test_k.py::{NAIVE}")[1]) == [NAIVE]
    assert list(run("--opvet-backend", "torch")[1]) == ["test_ordinary"]


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_run_in_which_no_cell_is_judged_does_not_pass(run, workers):
    assert run("--opvet-mode", "graph", "-m", "opvet", *workers)[0].returncode == 5


def test_mistyped_selection_is_an_error(run):
    done, _ = run("--opvet-dtype", "flaot32")
    assert done.returncode == 2
    assert 'did you mean "float32"' in done.stdout


def test_known_failure_is_an_expected_one(run, cli):
    run("--collect-only")
    cli("check", "test_k.py", "--baseline", "known.toml", "--write-baseline")
    done, _ = run("--opvet-baseline", "known.toml")
    assert done.returncode == 0
    assert "1 xfailed" in done.stdout


def test_cells_after_a_poisoned_device_are_errors_and_not_failures(run):
    module = """
import numpy as np
import opvet.backends

def illegal(x):
    opvet.backends.load("numpy").healthy = lambda device: False
    raise RuntimeError("illegal memory access")

opvet.Check("exp", illegal, dtypes=["float32"])
opvet.Check("tanh", np.tanh, dtypes=["float32"])
"""
    culprit, later = run(module=module)[1].values()
    assert isinstance(culprit, junitparser.Failure)
    assert isinstance(later, junitparser.Error)
    assert "stopped working during exp:illegal" in later.text


def test_suite_that_does_not_use_it_loads_nothing(run):
    module = """
import sys

def test_modules():
    loaded = {name for name in sys.modules if name.startswith(("opvet", "msgspec", "torch"))}
    assert loaded == {"opvet", "opvet.pytest_plugin", "opvet.optest", "opvet.optest.plugin"}
"""
    assert run(module=module)[0].returncode == 0
