"""opvet run has the tests that pytest itself collects."""

import os
import subprocess
import sys

import pytest

UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass\n"
MAIN = "if __name__ == '__main__':\n    unittest.main()\n"
PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}


def by_pytest(folder):
    command = [sys.executable, "-m", "pytest", "--collect-only", "--verbosity=-1"]
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, **PLUGINS}, capture_output=True, text=True
    )
    return {line for line in done.stdout.splitlines() if "::" in line}


def test_a_file_with_a_unittest_class_keeps_its_other_tests(run, write, tmp_path):
    write("helpers.py", "def test_shared(): assert 0\nclass Base:\n    def test_b(self): assert 0")
    others = {
        "check": "import opvet, numpy\n"
        "opvet.Check('exp', numpy.sin, backend='numpy', dtypes=['float32'])\n",
        "imported": "from helpers import test_shared\n",
        "inherited": "from helpers import Base\nclass TestB(Base): pass\n",
        "generated": "globals()['test_made'] = lambda: 1 / 0\n",
        "conditional": "if True:\n    def test_c(tmp_path): assert 0\n",
        "called": "def test_d(): assert 0\nALL = [test_d]\n",
        "late": f"{MAIN}class U(unittest.TestCase):\n    def test_e(self): assert 0\n",
        "narrowed": "class U(unittest.TestCase):\n    def test_f(self): assert 0\n"
        + MAIN.replace("main()", "main(defaultTest='T')"),
    }
    for name, text in others.items():
        write(f"test_{name}.py", UNITTEST + text + MAIN * (name in ("check", "imported")))
    outcome = run(".", env=PLUGINS)
    assert set(outcome.statuses) == by_pytest(tmp_path)
    assert list(outcome.statuses.values()).count("fail") == len(others)


def test_helpers_and_mixins_leave_a_file_to_unittest(run, write):
    write(
        "test_a.py",
        """
        import unittest
        def test_with(dtype): assert dtype
        class TestMixin:
            def test_a(self): self.assertIsNone(test_with(STATIC))
        class TestHidden:
            class TestBase(TestMixin, unittest.TestCase): pass
        class T(TestHidden.TestBase): pass
        if __name__ == "__main__":
            STATIC = True
            unittest.main()
        """,
    )
    assert run("test_a.py").statuses == {"test_a.py::T::test_a": "pass"}


def test_what_a_chosen_unittest_leaves_out_is_named(run, write):
    write("opvet.toml", "run.runner = 'unittest'")
    write("test_a.py", f"{UNITTEST}def test_plain(): pass")
    assert run("test_a.py").results["test_a.py"]["message"] == "only pytest would run test_plain"


YAML_PLUGIN = """
import pytest
class Item(pytest.Item):
    def runtest(self): assert 0
class File(pytest.File):
    def collect(self): yield Item.from_parent(self, name="case")
def pytest_collect_file(parent, file_path):
    if file_path.suffix == ".yaml": return File.from_parent(parent, path=file_path)
"""
DOCTEST = ">>> 1\n2\n"


@pytest.mark.parametrize(
    "files",
    [
        {"sub/conftest.py": YAML_PLUGIN, "sub/ops.yaml": ""},
        {"test_manual.txt": DOCTEST},
        {
            "pytest.ini": "[pytest]\naddopts = --doctest-modules",
            "ops.py": f'"""\n{DOCTEST}"""\ndef test_helper(x): pass',
        },
        {"pytest.ini": "[pytest]\naddopts = -o python_files=*_a.py", "b_a.py": "def test(): 1 / 0"},
        {"pytest.ini": "[pytest]\ntestpaths = test_a.py ops.py", "ops.py": "def test(): 1 / 0"},
        {"pytest.ini": "[pytest]\naddopts = test_a.py ops.py", "ops.py": "def test(): 1 / 0"},
    ],
    ids=["a plugin", "a text", "doctests", "an override", "testpaths", "paths in addopts"],
)
def test_files_that_options_and_plugins_add_are_run(run, cli, write, tmp_path, files):
    for name, text in {"test_a.py": "def test_a(): pass", **files}.items():
        write(name, text)
    outcome = run(".")
    assert set(outcome.statuses) == by_pytest(tmp_path)
    (failure,) = (each for each in outcome.results.values() if each["status"] == "fail")
    assert run(".", "--rerun-failed").statuses == {failure["id"]: "fail"}
    again = cli(shell=failure["message"].rpartition("reproduce: ")[2], report=True)
    assert again.statuses == {failure["id"]: "fail"}
