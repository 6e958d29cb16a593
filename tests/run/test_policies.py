"""Retries, quarantine, selection and what is remembered."""

import json

import pytest


def test_a_retry_marks_a_test_flaky_and_a_skip_does_not(run, ctests):
    folder = ctests(
        flaky="! mkdir a",
        broken="false",
        dodges=("mkdir b && exit 1; exit 77", "SKIP_RETURN_CODE 77"),
        up=("! mkdir c", "FIXTURES_SETUP F"),
        user=("true", "FIXTURES_REQUIRED F"),
    )
    found = {
        name: (result["status"], result["details"]["attempts"])
        for name, result in run(folder, "--retries=2").results.items()
    }
    assert found == {
        "flaky": ("flaky", 2),
        "broken": ("fail", 3),
        "dodges": ("fail", 2),
        "up": ("flaky", 2),
        "user": ("pass", 1),
    }


def test_retries_stop_when_the_build_is_broken(run, ctests):
    outcome = run(ctests(**{f"t{n}": "false" for n in range(60)}), "--retries=3", "-j1")
    assert sum(result["details"]["attempts"] for result in outcome.results.values()) == 60 + 20 * 3
    assert "retries stopped" in outcome.stdout


def test_a_quarantine_excuses_only_what_it_lists(run, ctests, write):
    folder = ctests(racy="false", crashes="kill -SEGV $$", mended="true", hangs="sleep 99")
    entry = '[[known]]\nid = "{}"\nkinds = ["fail"]\nreason = "a race"\n'
    write("q.toml", "".join(map(entry.format, ("racy", "crashes", "mended"))))
    write("opvet.toml", '[run]\nquarantine = "q.toml"\nrule = [{match = "hangs", skip = "wedges"}]')
    outcome = run(folder)
    assert outcome.statuses == {
        "racy": "known",
        "crashes": "crash",
        "mended": "pass",
        "hangs": "skipped",
    }
    assert "a race" in outcome.results["racy"]["message"]
    assert "mended no longer fails" in outcome.stdout


def test_a_pattern_in_the_output_fails_a_test(run, ctests):
    folder = ctests(quiet="echo fine", falls="seq 2000000; echo fallback to CPU >&2; seq 9")
    assert run(folder, "--fail-on", r"^fallback to \w+$").statuses == {
        "quiet": "pass",
        "falls": "fail",
    }


def test_shards_are_stable_and_whole(run, ctests):
    tests = {f"t{n}": "true" for n in range(30)} | {"next": ("true", "DEPENDS t7")}
    folder = ctests(**tests)
    shards = [set(run(folder, "--shard", f"{n}/3").statuses) for n in (1, 2, 3)]
    assert sorted(name for shard in shards for name in shard) == sorted(tests)
    assert all(len(shard) > 4 and ("next" in shard) == ("t7" in shard) for shard in shards)
    ctests(extra="true", **tests)
    assert set(run(folder, "--shard", "2/3").statuses) - {"extra"} == shards[1]


def test_only_failures_are_rerun_with_their_fixtures(run, ctests):
    folder = ctests(
        up=("true", "FIXTURES_SETUP F"), a=("! mkdir a", "FIXTURES_REQUIRED F"), b="true"
    )
    assert "no earlier run" in run(folder, "--rerun-failed").stderr
    assert run(folder).code == 8
    assert run(folder, "--rerun-failed").statuses == {"up": "pass", "a": "pass"}
    assert run(folder, "--rerun-failed").code == 5
    assert run(folder, "--rerun-failed").code == 5


def test_durations_are_remembered_for_each_kind_of_device(run, ctests, write):
    folder = ctests(quick="true", slow="sleep 0.3")
    orders = [
        list(run(folder, "-j1", "--history=h.json", devices=devices).statuses)
        for devices in ("cuda:0", "cuda:0", "hip:0")
    ]
    assert orders == [["quick", "slow"], ["slow", "quick"], ["quick", "slow"]]
    other = write("other.json", '{"precious": 1}')
    assert run(folder, "--history", other).code == 2
    assert other.read_text() == '{"precious": 1}'


def test_new_tests_must_pass_three_times_in_time(run, ctests, write):
    base = write("base.txt", run(ctests(old="sleep 0.6"), "--list").stdout)
    write("opvet.toml", "run.new-test-timeout = 0.5")
    third_fails = "mkdir a || mkdir b || { mkdir c && exit 1; } || true"
    folder = ctests(old="sleep 0.6", good="true", shaky=third_fails, slow="sleep 9")
    outcome = run(folder, "--base", base, "--retries=3", "-j4")
    found = {name: (r["status"], r["details"]["attempts"]) for name, r in outcome.results.items()}
    assert found == {
        "old": ("pass", 1),
        "good": ("pass", 3),
        "shaky": ("fail", 3),
        "slow": ("timeout", 1),
    }


def test_new_tests_are_found_from_a_revision(run, ctests, write, git, commit_all):
    old = "class TestA:\n    def test_a(self): pass\n"
    ctests(old="true", moved="true")
    write("test_a.py", old)
    write("test_was.py", "def test_renamed(): pass")
    commit_all()
    git("mv", "test_was.py", "test_is.py")
    folder = ctests(moved="true; true", old="true", fresh="true")
    write("test_a.py", f"{old}    def test_b(self): pass\nclass TestC(TestA): pass\n")
    write("test_untracked.py", "def test_u(): pass")
    outcome = run(folder, ".", "--base", "HEAD")
    assert {name for name, r in outcome.results.items() if r["details"]["attempts"] == 3} == {
        "fresh",
        *(f"test_a.py::{name}" for name in ("TestA::test_b", "TestC::test_a", "TestC::test_b")),
        "test_untracked.py::test_u",
    }
    assert len(outcome.results) == 9


def test_the_printed_command_reproduces_a_failure(run, cli, ctests):
    name = "it's (a+b) $(touch made)"
    outcome = run(ctests(f"add_test([[{name}]] false)", other="false"))
    command = outcome.results[name]["message"].rpartition("reproduce: ")[2]
    assert cli(shell=command, report=True).statuses == {name: "fail"}
    assert outcome.stdout.index("reproduce") > outcome.stdout.index("other  exit code 1")


@pytest.mark.parametrize(
    ("arguments", "config", "cause"),
    [
        ("missing", "", "missing: no such file"),
        ("opvet.toml", "", "not a suite"),
        (".", "", "no CTestTestfile.cmake"),
        ("/bin/true", "", "lists no case"),
        ("build --shard 3/2", "", "I/N"),
        ("build --timeout nan", "", "positive"),
        ("build -R (", "", "not a CMake regular expression"),
        ("build --fail-on (", "", "not a regular expression"),
        ("build --state opvet.toml", "", "cannot write"),
        ("build --base nowhere", "", "git"),
        ("build", "[run]\nretry = 1", 'opvet.toml:2: unknown key "retry"'),
        ("build", '[run]\nstate = "\\u0000"', "opvet.toml:2: a setting holds a NUL"),
        pytest.param("build", f"run.jobs = 1{'0' * 5000}", "not valid TOML", id="a huge number"),
        ("build", '[run]\nquarantine = "~nobody9/q.toml"', "q.toml: cannot read"),
        ("build", '[[run.rule]]\nmemory = "8"', "not a size"),
        ("build", '[[run.rule]]\nvendor = "nvdia"', 'toml:2: unknown vendor "nvdia"'),
    ],
)
def test_bad_input_names_its_cause(run, ctests, write, arguments, config, cause):
    ctests(a="true")
    write("opvet.toml", config)
    outcome = run(*arguments.split())
    assert outcome.code == 2
    assert cause in outcome.stderr


def test_an_empty_selection_does_not_pass(run, ctests, tmp_path):
    assert run(ctests(a="true"), "-R", "b").code == 5
    assert json.loads((tmp_path / "opvet-report.json").read_text())["results"] == []
