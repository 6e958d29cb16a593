"""Verdicts and selections are compared with the real ctest's."""

import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from opvet.processes import logs
from opvet.run.cmake_regex import Regex

WORDS = {
    "Passed": "pass",
    "Failed": "fail",
    "Skipped": "skipped",
    "Not Run (Disabled)": "skipped",
    "Not Run": "error",
    "Timeout": "timeout",
    "Exception": "crash",
}


def by_ctest(folder, *arguments):
    done = subprocess.run(["ctest", *arguments], cwd=folder, capture_output=True, errors="replace")
    words = "|".join(map(re.escape, WORDS))
    verdicts = {}
    rows = re.findall(rf"Test +#(\d+): (\S+) \.+.*?({words})", done.stdout)
    for _, name, word in sorted(rows, key=lambda row: int(row[0])):
        verdicts[f"{name}#2" if name in verdicts else name] = WORDS[word]
    assert verdicts
    return verdicts


def test_the_probes_of_ctests_rules(run, ctests, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "probes", tmp_path / "probes")
    outcome = run(folder, "--timeout", "1", devices="cuda:4,5")
    assert outcome.statuses == by_ctest(folder, "--timeout", "1")
    assert (outcome.code, len(outcome.statuses)) == (8, 30)
    log = Path(outcome.results["rg"]["details"]["log"]).read_text()
    assert {"CUDA_VISIBLE_DEVICES=4,5", "CTEST_RESOURCE_GROUP_1_GPUS=id:5,slots:1"} <= {
        *log.split()
    }


def test_further_rules(run, ctests, write):
    write("build/sub/no_shebang", "exit 0").chmod(0o755)
    modify = (
        "A=string_append:x;B=path_list_prepend:y;C=set:1;C=reset:;D=unset:;E=cmake_list_append:z"
    )
    folder = ctests(
        """
        add_test(wrapped_crash cmake -E env sh -c "kill -SEGV $$")
        add_test(wrapped_text cmake -E env sh -c "kill -SEGV $$")
        add_test(wrapped_missing cmake -E env /nonexistent)
        set_tests_properties(wrapped_crash wrapped_missing PROPERTIES WILL_FAIL ON)
        set_tests_properties(wrapped_text PROPERTIES PASS_REGULAR_EXPRESSION "Segmentation fault")
        add_test(wrapped_env cmake -E env A=1 --unset=HOME sh -c [[test $A$HOME = 1]])
        add_test(no_shebang sub/no_shebang)
        add_test(built ./made)
        set_tests_properties(built PROPERTIES FIXTURES_REQUIRED M)
        """,
        maker=("cp /bin/true made", "FIXTURES_SETUP M"),
        modified=(
            'test "$A,$B,$C,$D,$E,$HOME" = "1x,y:2,3,,z,"',
            f'ENVIRONMENT "A=1;B=2;C=3;D=4;HOME" ENVIRONMENT_MODIFICATION "{modify}"',
        ),
        bad_modification=("true", "ENVIRONMENT_MODIFICATION A=what:1"),
        relative=("test -e no_shebang", "WORKING_DIRECTORY sub REQUIRED_FILES no_shebang"),
        reopened=("echo BAD; echo fine >/dev/stderr", "FAIL_REGULAR_EXPRESSION BAD"),
        late_output=("(sleep 0.1; echo OK) &", "PASS_REGULAR_EXPRESSION OK"),
        pipe_signal=("kill -PIPE $$", ""),
        skip_text=("echo later; exit 3", "SKIP_REGULAR_EXPRESSION later"),
        after_match=("echo go; sleep 5", 'TIMEOUT_AFTER_MATCH "0.2;go"'),
        own_limit=("sleep 5", "TIMEOUT 0.2 WILL_FAIL ON"),
        root=("false", "FIXTURES_SETUP A"),
        middle=("true", "FIXTURES_SETUP B FIXTURES_REQUIRED A"),
        leaf=("true", "FIXTURES_REQUIRED B"),
    )
    ours = run(folder, "-j8").statuses
    (folder / "made").unlink()
    assert ours == by_ctest(folder, "-j8")
    assert (ours["after_match"], ours["built"], ours["modified"]) == ("timeout", "pass", "pass")


def test_a_test_gets_ctests_environment(run, ctests):
    no_locale = dict.fromkeys(["LANG", "LC_ALL"], "")
    (result,) = run(ctests("add_test(e env)"), devices="ipu:0", env=no_locale).results.values()
    names = {
        line.partition("=")[0] for line in Path(result["details"]["log"]).read_text().split("\n")
    }
    assert "CTEST_INTERACTIVE_DEBUG_MODE" in names
    assert "LC_CTYPE" not in names or "LC_CTYPE" in os.environ


def test_a_secret_in_a_tests_own_environment_is_hidden(run, ctests):
    outcome = run(ctests(a=("echo $A_TOKEN; false", "ENVIRONMENT A_TOKEN=made-up-0123456789")))
    assert "exit code 1\n[REDACTED]\n" in outcome.results["a"]["message"]


def test_random_regexes_match_as_in_ctest(run, ctests):
    draw = random.Random(0)
    pieces = [
        *"aab..**+?|()^$\n{-]",
        "[ab]",
        "[^a]",
        "[]a]",
        "[a-c]",
        "[a\\]",
        "[b-]",
        "\\.",
        "\\d",
    ]
    texts = [*"aabd.-]{", r"\n", r"\r", r"\0", r"\\"]
    tests = {}
    for n in range(400):
        regex = "".join(draw.choices(pieces, k=draw.randint(1, 5)))
        output = "".join(draw.choices(texts, k=draw.randint(0, 5)))
        if regex.count("[") == regex.count("]"):  # Otherwise CMake's lists go wrong first.
            tests[f"t{n}"] = (f"printf -- '{output}'", f"PASS_REGULAR_EXPRESSION [==[\n{regex}]==]")
    folder = ctests(**tests)
    ours, theirs = run(folder).statuses, by_ctest(folder)
    assert {tests[name] for name in tests if ours[name] != theirs[name]} == set()
    assert 50 < list(ours.values()).count("pass") < 250


@pytest.mark.parametrize(
    ("regex", "expected"),
    [
        ("^first.*middle.*last\n$", True),
        ("last.*first", False),
        ("middle.*middle", False),
        ("^x", False),
        ("x$", False),
        ("x+$", False),
        ("(none|x$)", False),
        ("xmiddlex|none", True),
        ("firstx+", True),
        ("firstx+middle", True),
        ("(first.*last)", True),
        ("first[^m]*last", False),
    ],
)
def test_a_large_log_is_searched_in_pieces(tmp_path, monkeypatch, regex, expected):
    monkeypatch.setattr(logs, "WINDOW", 1000)
    monkeypatch.setattr(logs, "OVERLAP", 100)
    for gap in range(4390, 4620, 7):
        (tmp_path / "log").write_text(f"first{'x' * gap}middle{'x' * 3000}last")
        assert Regex(regex).search_log(logs.Log(str(tmp_path / "log"))) is expected


def test_a_counted_repeat_may_be_longer_than_a_window(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "WINDOW", 1000)
    monkeypatch.setattr(logs, "OVERLAP", 100)
    (tmp_path / "log").write_text(f"first{'x' * 5000}last")
    assert logs.Log(str(tmp_path / "log")).search([re.compile(rb"first.{0,99999}")])


@pytest.mark.parametrize(
    "filters",
    [
        "-R user",
        "-R ^u -E up",
        "-E user",
        "-L fast",
        "-L fast -L gpu",
        "-LE gpu",
        "-LE fast -LE gpu",
    ],
)
def test_filters_choose_what_ctest_chooses(run, ctests, filters):
    folder = ctests(
        up=("true", "FIXTURES_SETUP F"),
        user=("true", 'FIXTURES_REQUIRED F LABELS "fast;gpu" DEPENDS other'),
        down=("true", "FIXTURES_CLEANUP F"),
        other=("true", "LABELS fast"),
    )
    assert run(folder, *filters.split()).statuses == by_ctest(folder, *filters.split())


def random_graph(draw, prefix):
    """Tests that use fixtures and depend only on earlier ones, so that there is no cycle."""
    tests, fixtures = {}, []
    for n in range(draw.randint(3, 9)):
        properties = ["SKIP_RETURN_CODE 7", *["DISABLED ON"] * (draw.random() < 0.15)]
        if used := draw.sample(fixtures, min(len(fixtures), draw.randint(0, 2))):
            properties.append(f'FIXTURES_REQUIRED "{";".join(used)}"')
        if tests and draw.random() < 0.3:
            properties.append(f"DEPENDS {draw.choice(list(tests))}")
        if draw.random() < 0.5:
            fixtures.append(f"{prefix}F{n}")
            properties.append(f"FIXTURES_SETUP {fixtures[-1]}")
        tests[f"{prefix}_{n}"] = (f"exit {draw.choice([0, 0, 0, 1, 7])}", " ".join(properties))
    return tests | {f"{name}_end": ("true", f"FIXTURES_CLEANUP {name}") for name in fixtures}


@pytest.mark.parametrize("filters", ["-j4", "-R _[357]", "-E _[0-2]", "-R _[3-8] -E _[014]"])
def test_random_fixture_graphs_end_as_in_ctest(run, ctests, filters):
    draw = random.Random(filters)
    folder = ctests(**{k: v for n in range(25) for k, v in random_graph(draw, f"g{n}").items()})
    assert run(folder, *filters.split()).statuses == by_ctest(folder, *filters.split())


def test_order_and_locks_hold_in_parallel(run, ctests):
    locked = ("mkdir held && sleep 0.05 && rmdir held", "RESOURCE_LOCK L")
    folder = ctests(
        down=("rm ready && test -e used", "FIXTURES_CLEANUP F"),
        user=("sleep 0.05; test -e ready && touch used", "FIXTURES_REQUIRED F"),
        up=("sleep 0.05; touch ready", "FIXTURES_SETUP F"),
        after=("test -e used", "DEPENDS user"),
        serial=("mkdir held && sleep 0.05 && rmdir held", "RUN_SERIAL ON"),
        **dict.fromkeys(["a", "b", "c"], locked),
    )
    assert run(folder, "-j8").code == 0


def test_custom_steps_surround_the_tests_but_judge_nothing(run, ctests, write):
    folder = ctests(one="test -e ready", off=("true", "DISABLED ON"))
    write(
        "build/CTestCustom.cmake",
        'set(CTEST_CUSTOM_PRE_TEST "touch ready")\nset(CTEST_CUSTOM_POST_TEST "rm ready")',
    )
    assert run(folder).statuses == {"one": "pass", "off": "skipped"}
    assert not (folder / "ready").exists()
    assert run(folder, "-R", "off").code == 5


def test_custom_steps_run_once_and_not_for_a_listing(run, ctests, write):
    folder = ctests("add_test(built ./made)", here="test -e steps", ignored="false")
    write("build/make.sh", "echo pre >>steps; cp /bin/true made")
    write("build/steps.cmake", 'set(CTEST_CUSTOM_PRE_TEST "sh make.sh")')
    write(
        "build/CTestCustom.cmake",
        """
        include(${CMAKE_CURRENT_LIST_DIR}/steps.cmake)
        set(CTEST_CUSTOM_POST_TEST "sh -c 'echo post >>steps'")
        set(CTEST_CUSTOM_TESTS_IGNORE ignored)
        """,
    )
    folder = folder.rename(folder.with_name("a ${b}"))
    run(folder, "--list")
    assert not (folder / "steps").exists()
    assert run(folder).statuses == {"here": "pass", "built": "pass"}
    assert (folder / "steps").read_text() == "pre\npost\n"


def test_ctests_costs_and_default_timeout_are_read(run, ctests, write):
    folder = ctests(quick="true", slow="sleep 9")
    write("build/Testing/Temporary/CTestCostData.txt", "quick 2 1e-03\nslow 1 7.5\n---\n")
    write("build/DartConfiguration.tcl", "TimeOut: 1\n")
    assert list(run(folder, "-j1").statuses.items()) == [("slow", "timeout"), ("quick", "pass")]


@pytest.mark.parametrize(
    ("text", "code", "cause"),
    [
        ("", 5, "hold no tests"),
        ("add_test(a true)\nnonsense(", 2, "ctest failed"),
        ("add_test(a true)\ninclude(missing.cmake)", 2, "missing.cmake"),
        ("add_test(a true)\nset_tests_properties(a PROPERTIES DEPENDS a)", 2, "cycle"),
    ],
)
def test_a_folder_that_cannot_be_judged_does_not_pass(run, ctests, text, code, cause):
    outcome = run(ctests(text))
    assert outcome.code == code
    assert cause in outcome.stdout + outcome.stderr
