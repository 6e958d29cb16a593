"""Ways that a run could exit 0 having judged nothing, or the wrong thing."""

import pytest

HEADER = "# opvet: one command per line\n"

BODIES_THAT_NEVER_RUN = """
    import unittest

    class Plain(unittest.TestCase):
        async def test_async(self): self.fail()
        def test_yields(self):
            yield
            self.fail()
        def test_sound(self): pass

    class Awaited(unittest.IsolatedAsyncioTestCase):
        async def test_async(self): pass
"""


@pytest.mark.parametrize("runner", ["unittest", "pytest"])
def test_a_test_whose_body_never_ran_is_an_error(run, write, runner):
    write("test_a.py", BODIES_THAT_NEVER_RUN)
    write("opvet.toml", f"[run]\nrunner = '{runner}'")
    outcome = run("test_a.py")
    assert outcome.statuses == {
        "test_a.py::Plain::test_async": "error",
        "test_a.py::Plain::test_yields": "error",
        "test_a.py::Plain::test_sound": "pass",
        "test_a.py::Awaited::test_async": "pass",
    }
    assert "IsolatedAsyncioTestCase" in outcome.results["test_a.py::Plain::test_async"]["message"]


def test_asserts_that_python_would_remove_are_an_error(run, write):
    start = "import unittest\nclass T(unittest.TestCase):\n    def test(self): "
    write("test_bare.py", f"{start}assert False")
    write("test_sound.py", f"{start}self.assertTrue('assert x')")
    outcome = run(".", env={"PYTHONOPTIMIZE": "1"})
    assert outcome.statuses == {"test_bare.py": "error", "test_sound.py::T::test": "pass"}


def test_one_suites_passes_do_not_cover_for_an_empty_one(run, ctests, write):
    write("some.sh", f"{HEADER}true")
    write("none.sh", HEADER)
    ctests()
    outcome = run("some.sh", "none.sh", "build")
    assert (outcome.code, outcome.statuses) == (5, {"true": "pass"})
    assert outcome.report["missing"] == ["none.sh holds no tests", "build holds no tests"]


def test_an_unset_variable_does_not_stand_for_the_current_folder(run, write):
    write("test_a.py", "def test(): pass")
    outcome = run("")
    assert (outcome.code, "a PATH is empty" in outcome.stderr) == (2, True)


def test_what_narrows_a_run_unseen_is_noted(run, write):
    write("a.sh", f"{HEADER}true")
    env = {"GTEST_FILTER": "A.*", "PYTEST_ADDOPTS": "--maxfail=1"}
    notes = run("a.sh", "-R", "true", "-R", "ture", env=env).report["notes"]
    assert [note.partition(":")[0] for note in notes] == [
        '-R "ture" chose no test',
        "GTEST_FILTER=A.*",
    ]


def test_a_run_whose_tests_are_all_for_other_cards_or_skipped_does_not_pass(run, write):
    write("a.sh", f"{HEADER}true 1\ntrue 2")
    rules = "[[run.rule]]\nmatch = '*1'\nvendor = 'amd'\n[[run.rule]]\nmatch = '*2'\nskip = 'no'"
    write("opvet.toml", rules)
    outcome = run("a.sh")
    assert (outcome.code, set(outcome.statuses.values())) == (5, {"skipped"})


def test_options_that_keep_pytest_from_running_tests_do_not_pass(run, write):
    write("test_a.py", "def test(): pass")
    assert run(".", env={"PYTEST_ADDOPTS": "--collect-only"}).code == 8
    assert run(".", env={"PYTEST_ADDOPTS": "--setup-only"}).code == 5
