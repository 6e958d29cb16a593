"""pytest and unittest files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

UNITTEST = """
import os, unittest
class A(unittest.TestCase):
    def test_a_passes(self): pass
    def test_b_crashes(self): os.abort()
    def test_c_fails(self): self.assertEqual(1, 2)
    def test_d_subtest(self):
        for n in range(3):
            with self.subTest(n=n): self.assertNotEqual(n, 1)
    def test_d_some_skipped(self):
        for n in range(2):
            with self.subTest(n=n): n and self.skipTest("odd")
    @unittest.skip("why")
    def test_e_skipped(self): pass
    @unittest.expectedFailure
    def test_f_expected(self): self.fail()
    @unittest.expectedFailure
    def test_g_unexpected(self): pass
class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no card")
    def test_blocked(self): pass
if __name__ == "__main__":
    unittest.main()
"""
UNITTEST_VERDICTS = {
    "A::test_a_passes": "pass",
    "A::test_b_crashes": "crash",
    "A::test_c_fails": "fail",
    "A::test_d_subtest": "fail",
    "A::test_d_some_skipped": "pass",
    "A::test_e_skipped": "skipped",
    "A::test_f_expected": "known",
    "A::test_g_unexpected": "fail",
    "B::test_blocked": "error",
}


def cases(outcome):
    return {name.partition("::")[2] or name: status for name, status in outcome.statuses.items()}


@pytest.mark.parametrize("start", ["--warm", "--cold"])
def test_each_pytest_test_gets_its_own_verdict(run, write, start):
    write("pytest.ini", "[pytest]\naddopts = -x -v --strict-markers")
    write(
        "test_a.py",
        """
        import os, pytest
        @pytest.fixture
        def broken(): raise OSError
        @pytest.fixture
        def dirty():
            yield
            raise OSError
        @pytest.mark.parametrize("n", [1, 2])
        def test_odd(n, capsys): assert n % 2
        def test_crash():
            print("last words")
            os.abort()
        def test_leaves(): os._exit(0)
        def test_setup(broken): pass
        def test_teardown(dirty): pass
        def test_skip(): pytest.skip("why")
        @pytest.mark.xfail
        def test_xfail(): assert False
        def test_stops(): pytest.exit("enough", returncode=0)
        class TestLast:
            def test_reached(self): pass
        """,
    )
    outcome = run(".", start)
    assert cases(outcome) == {
        "test_odd[1]": "pass",
        "test_odd[2]": "fail",
        "test_crash": "crash",
        "test_leaves": "crash",
        "test_setup": "error",
        "test_teardown": "error",
        "test_skip": "skipped",
        "test_xfail": "known",
        "test_stops": "error",
        "TestLast::test_reached": "pass",
    }
    crash = outcome.results["test_a.py::test_crash"]
    assert "last words" in Path(crash["details"]["log"]).read_text()
    assert "Fatal Python error" in Path(crash["details"]["log"]).read_text()
    assert crash["details"]["warm"] is (start == "--warm")
    assert outcome.results["test_a.py::test_odd[2]"]["message"].startswith("assert (2 % 2)")


@pytest.mark.parametrize("runner", ["auto", "pytest"])
def test_each_unittest_test_gets_its_own_verdict(run, write, runner):
    write("opvet.toml", f'run.runner = "{runner}"')
    assert cases(run(write("test_u.py", UNITTEST))) == UNITTEST_VERDICTS


def test_an_interpreter_without_opvet_or_pytest(run, write, tmp_path):
    """Set OPVET_TEST_PYTHON to try an older one."""
    python = os.environ.get("OPVET_TEST_PYTHON", sys.executable)
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    write("conftest.py", "")
    write("test_u.py", UNITTEST)
    write("test_plain.py", "def test_a(): pass")
    outcome = run(".", "--python", "env/bin/python")
    assert cases(outcome) == {**UNITTEST_VERDICTS, "test_plain.py": "error"}
    assert "has no pytest" in outcome.results["test_plain.py"]["message"]
    assert outcome.results["test_u.py::A::test_a_passes"]["details"]["warm"]


def test_a_files_own_faults_are_results(run, write):
    passing = "def test_a(): pass\n"
    write("test_syntax.py", "def (")
    write("test_import.py", "import unittest, not_installed")
    write("test_leaves.py", f"import os\nos._exit(0)\n{passing}")
    write("test_exits.py", "import sys, unittest\nsys.exit(0)")
    write("test_at_exit.py", f"import atexit, os\natexit.register(os.abort)\n{passing}")
    write("test_empty.py", "")
    write("test_skipped.py", "import pytest\npytest.importorskip('not_installed')")
    write("sub/conftest.py", "raise OSError('bad conftest')")
    write("sub/test_below.py", passing)
    outcome = run(".")
    assert outcome.statuses == {
        **dict.fromkeys(["test_syntax.py", "test_import.py", "test_leaves.py"], "error"),
        **dict.fromkeys(["test_exits.py", "sub/test_below.py"], "error"),
        **dict.fromkeys(["test_empty.py", "test_skipped.py"], "skipped"),
        "test_at_exit.py": "crash",
        "test_at_exit.py::test_a": "pass",
    }
    assert "bad conftest" in outcome.results["sub/test_below.py"]["message"]
    assert run("test_empty.py", "test_skipped.py").code == 5


def test_the_time_limit_is_for_each_test(run, write):
    write(
        "test_t.py",
        """
        import time, unittest
        class T(unittest.TestCase):
            def test_a(self): time.sleep(0.6)
            def test_b(self): time.sleep(0.6)
            def test_c(self): time.sleep(0.6)
            def test_d(self): time.sleep(60)
            def test_e(self): pass
        """,
    )
    assert list(run(".", "--timeout=1.5").statuses.values()) == [*["pass"] * 3, "timeout", "pass"]


def test_markers_and_rules_choose_the_cards(run, write):
    write("opvet.toml", '[[run.rule]]\nmatch = "*::test_ruled"\ncards = 3')
    write(
        "test_m.py",
        """
        import os, pytest
        SEEN = os.environ["CUDA_VISIBLE_DEVICES"]
        CARDS = SEEN.split(",") if SEEN else []
        def test_one(): assert len(CARDS) == 1
        def test_ruled(): assert len(CARDS) == 3
        @pytest.mark.cards(2)
        @pytest.mark.skipif(len(CARDS) < 2, reason="")
        @pytest.mark.parametrize("n", range(len(CARDS)))
        def test_two(n): assert len(CARDS) == 2
        @pytest.mark.cards(0)
        def test_none(): assert not CARDS
        @pytest.mark.cards(vendor="amd")
        def test_amd(): pass
        @pytest.mark.cards(9)
        def test_nine(): pass
        @pytest.mark.cards(vendor="amdd")
        def test_typo(): pass
        """,
    )
    expected = dict.fromkeys(
        ["test_one", "test_ruled", "test_two[0]", "test_two[1]", "test_none"], "pass"
    )
    expected |= {"test_amd": "skipped", "test_nine": "error", "test_typo": "error"}
    assert cases(run(".", devices="cuda:0,1,2")) == expected
    write("opvet.toml", "")
    assert cases(run(".", devices="cuda:0,1,2")) == expected | {"test_ruled": "fail"}


def test_selection_reaches_into_files(run, write):
    write("pytest.ini", "[pytest]\npython_files = check_*.py\nmarkers = slow")
    write("conftest.py", "collect_ignore = ['check_ignored.py']")
    write("check_ignored.py", "def test_x(): assert False")
    write(
        "check_a.py",
        """
        import os, pytest
        def test_a(): pass
        def test_ab(): assert os.path.exists("mended")
        @pytest.mark.slow
        def test_slow(): pass
        """,
    )
    assert run(".", "--list").stdout.split() == [
        f"check_a.py::test_{n}" for n in ("a", "ab", "slow")
    ]
    assert cases(run("check_a.py", "-L", "slow")) == {"test_slow": "pass"}
    assert cases(run("check_a.py::test_a")) == {"test_a": "pass"}
    assert cases(run("check_a.py::test_a", "check_a.py::test_")) == {
        "test_a": "pass",
        "test_": "error",
    }
    assert run("check_a.py", "-R", "nothing").code == 5
    assert cases(run(".", "check_a.py"))["check_ignored.py"] == "skipped"
    write("mended", "")
    assert cases(run(".", "check_a.py", "--rerun-failed")) == {"test_ab": "pass"}


def test_retries_take_only_the_failures_and_start_cold(run, write):
    write(
        "test_r.py",
        "import os\ndef test_ok(): os.mkdir('once')\ndef test_r(): assert os.system('mkdir r')",
    )
    write("test_i.py", "import os, unittest\nassert os.system('mkdir i')\ndef test_i(): pass")
    outcome = run(".", "--retries=1")
    assert cases(outcome) == {
        "test_ok": "pass",
        "test_r": "flaky",
        "test_i.py": "flaky",
        "test_i": "pass",
    }
    runs = outcome.results["test_r.py::test_r"]["details"]["runs"]
    assert [attempt["warm"] for attempt in runs] == [True, False]


def test_a_pattern_fails_the_test_that_printed_it(run, write):
    write(
        "test_p.py",
        """
        import logging, os, warnings
        def test_fallback_in_the_name(): pass
        def test_native(): os.write(2, b"fallback")
        def test_warns(): warnings.warn("fallback")
        def test_logs(): logging.warning("fallback")
        def test_quiet(): pass
        """,
    )
    assert list(run(".", "--fail-on=fallback").statuses.values()) == ["pass", *["fail"] * 3, "pass"]


def test_a_projects_plugins_and_early_hooks_work(run, write):
    write("pytest.ini", "[pytest]\naddopts = -n2 --mine=7")
    write(
        "conftest.py",
        """
        import os
        def pytest_addoption(parser): parser.addoption("--mine")
        def pytest_sessionstart(session): session.config.pid = os.getpid()
        """,
    )
    test = """
        import os
        def test_a(pytestconfig):
            assert (pytestconfig.pid, pytestconfig.option.mine) == (os.getpid(), "7")
    """
    write("test_a.py", test)
    write("test_b.py", test)
    outcome = run(".", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""})
    assert [(r["status"], r["details"]["warm"]) for r in outcome.results.values()] == [
        ("pass", True)
    ] * 2


def test_a_listing_of_nothing_is_not_a_success(run, write):
    assert run(write("test_none.py", "HELPER = 1"), "--list").code == 5


def test_each_case_records_its_own_start(run, write):
    write(
        "test_a.py",
        """
        import time, unittest
        class T(unittest.TestCase):
            def test_first(self): time.sleep(0.1)
            def test_second(self): pass
        """,
    )
    first, second = run("test_a.py").results.values()
    assert second["details"]["start"] >= first["details"]["start"] + 0.099
