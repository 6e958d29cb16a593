"""A test is the same test in every process, whatever order its parameters come in."""

from collections import Counter

import pytest

# Each process has the next rotation of the cases, as it might have any order of a set.
ROTATING = """
import os, pytest, unittest
import numpy as np
from dataclasses import dataclass
with open("imports", "a") as stream:
    turn = stream.tell() % 4
    stream.write(".")
NAMES = list("abcd"[turn:] + "abcd"[:turn])
class Plain:
    def __init__(self, name): self.name = name
@dataclass
class Drawn:
    name: str
    x: np.ndarray
def visit(name):
    with open("visits", "a") as stream: stream.write(name)
    if name == os.environ.get("CRASHES"): os._exit(1)
    assert name != os.environ.get("FAILS")
"""
FORMS = {
    "tuples": "@pytest.mark.parametrize('c', [(n, 4) for n in NAMES])\ndef test(c): visit(c[0])",
    "objects": "@pytest.mark.parametrize('c', [*map(Plain, NAMES)])\ndef test(c): visit(c.name)",
    "closures": "@pytest.mark.parametrize('c', [lambda n=n: n for n in NAMES])\n"
    "def test(c): visit(c())",
    "arrays": "@pytest.mark.parametrize('c', [np.array([n]) for n in NAMES])\n"
    "def test(c): visit(c[0])",
    "a fixture": "@pytest.fixture(params=[[n] for n in NAMES])\n"
    "def c(request): return request.param\ndef test(c): visit(c[0])",
    "generated methods": "class T(unittest.TestCase): pass\n"
    "for i, n in enumerate(NAMES): setattr(T, f'test_{i}', lambda self, n=n: visit(n))",
    "classes from type": "for i, n in enumerate(NAMES): globals()[f'TestCase{i}'] = "
    "type(f'TestCase{i}', (unittest.TestCase,), {'n': n, 'test': lambda self: visit(self.n)})",
    "classes from a factory": "def make(n):\n class T:\n  def test(self): visit(n)\n"
    " return pytest.mark.filterwarnings('error')(T)\n"
    "for i, n in enumerate(NAMES): globals()[f'Test{i}'] = make(n)",
}
DRAWN_ARRAYS = (
    "@pytest.mark.parametrize('c', [Drawn(n, np.random.rand(3)) for n in NAMES])\n"
    "def test(c): visit(c.name)"
)
RANDOM_IDS = (
    "@pytest.mark.parametrize('c', [n + os.urandom(8).hex() for n in 'abcd'])\n"
    "def test(c): visit(c[0])"
)


@pytest.fixture
def rotating(run, write, tmp_path):
    """Run such a file. Return the outcome, and how often each case was visited."""

    def rotating(tests, *options, **env):
        source = ROTATING + tests
        write("test_a.py", source if "pytest" in tests else source.replace("pytest, ", ""))
        write("none.txt", "")
        visits = write("visits", "")
        return run("test_a.py", *options, env=env), Counter(visits.read_text())

    return rotating


def statuses(outcome):
    return Counter(outcome.statuses.values())


@pytest.mark.parametrize("form", FORMS)
def test_a_retry_runs_the_case_that_failed(rotating, form):
    outcome, visits = rotating(FORMS[form], "--retries=2", FAILS="b")
    assert (statuses(outcome), visits) == ({"pass": 3, "fail": 1}, Counter("abbbcd"))


@pytest.mark.parametrize("tests", [FORMS["tuples"], DRAWN_ARRAYS], ids=["tuples", "drawn arrays"])
def test_a_restart_runs_the_rest_once(rotating, tests):
    outcome, visits = rotating(tests, CRASHES="b")
    assert (statuses(outcome), visits) == ({"pass": 3, "crash": 1}, Counter("abcd"))


@pytest.mark.parametrize("tests", [FORMS["tuples"], DRAWN_ARRAYS], ids=["tuples", "drawn arrays"])
def test_repeats_run_the_new_case(rotating, tests):
    outcome, visits = rotating(tests, "--base=none.txt", FAILS="b")
    assert (statuses(outcome), visits) == ({"pass": 3, "fail": 1}, Counter("aaabcccddd"))
    assert ("newly drawn" in outcome.stdout) == (tests == DRAWN_ARRAYS)


def test_a_later_run_reruns_the_case_that_failed(rotating):
    rotating(FORMS["tuples"], FAILS="b")
    outcome, visits = rotating(FORMS["tuples"], "--rerun-failed", FAILS="b")
    assert (outcome.code, visits) == (8, {"b": 1})


def test_a_later_run_reruns_the_whole_test_if_the_case_is_gone(rotating):
    rotating(RANDOM_IDS, FAILS="b")
    outcome, visits = rotating(RANDOM_IDS, "--rerun-failed", FAILS="b")
    assert (outcome.code, visits) == (8, Counter("abcd"))


@pytest.mark.parametrize("tests", [RANDOM_IDS, DRAWN_ARRAYS], ids=["random ids", "drawn arrays"])
def test_a_failure_that_cannot_be_run_again_stands(rotating, tests):
    outcome, visits = rotating(tests, "--retries=2", FAILS="b")
    assert (statuses(outcome), visits) == ({"pass": 3, "fail": 1}, Counter("abcd"))
    assert outcome.report["notes"][0].startswith("cannot be run again")


def test_new_tests_with_random_ids_run_once_and_say_so(rotating):
    outcome, visits = rotating(RANDOM_IDS, "--base=none.txt")
    assert (statuses(outcome), visits) == ({"pass": 4}, Counter("abcd"))
    assert all("cannot be run again" in each["message"] for each in outcome.results.values())


def test_the_rest_of_such_tests_is_an_error_after_a_crash(rotating):
    outcome, visits = rotating(f"{RANDOM_IDS}\ndef test_z(): visit('z')", CRASHES="b")
    assert (statuses(outcome), visits) == ({"pass": 2, "crash": 1, "error": 2}, Counter("abz"))


def test_an_id_from_a_set_means_the_same_in_every_run(run, cli, write):
    write(
        "test_s.py",
        """
        import pytest
        @pytest.mark.parametrize("case", {(f"type{n}", 4) for n in range(200)})
        def test_cast(case): assert case[0] != "type7"
        """,
    )
    env = {"PYTHONHASHSEED": ""}
    (failure,) = (r for r in run("test_s.py", env=env).results.values() if r["status"] == "fail")
    command = failure["message"].rpartition("reproduce: ")[2]
    assert cli(shell=command, report=True, env=env).statuses == {failure["id"]: "fail"}


def test_a_class_named_after_its_dtype_may_draw_its_values(rotating):
    tests = (
        "for n in 'abcd': globals()[n] = type(f'T{n}_float16', (unittest.TestCase,), "
        "{'n': n, 'seed': os.urandom(8), 'test': lambda self: visit(self.n)})"
    )
    outcome, visits = rotating(tests, CRASHES="b")
    assert (statuses(outcome), visits) == ({"pass": 3, "crash": 1}, Counter("abcd"))
