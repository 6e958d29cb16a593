"""Ways in which a gate could pass having judged nothing, or the wrong thing."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from opvet.errors import UsageError
from opvet.gate import outcome
from opvet.gate.counters import Counters, without_pytest_cov
from opvet.processes.pool import ProcessExit
from opvet.report import json as json_report
from opvet.results import Report, Result, Status

RUN = '[run]\npaths = ["suite.sh"]\n'


def suite(*lines):
    return "\n".join(["#!/bin/sh", "# opvet: one command per line", *lines, ""])


def test_stages_that_could_not_run_fail_and_the_rest_still_run(repo):
    tuning = '[tuning]\nproblems = ["resnet50"]\narch = ["gfx906_60"]\ndb = ["absent"]\n'
    repo.start({"opvet.toml": f'[run]\npaths = ["gone"]\n[cover]\n{tuning}'})
    done = repo.gate()
    assert done.code == 1
    assert done.statuses == {"run": "error", "cover": "skipped", "tuning": "error"}
    assert done.results["run"]["message"] == "could not run: gone: no such file or folder"
    assert "absent" in done.results["tuning"]["message"]


def test_a_stage_that_judged_nothing_fails_beside_one_that_passed(repo):
    repo.start({"opvet.toml": f"{RUN}[cover]", "suite.sh": suite("true")})
    done = repo.gate()
    assert (done.code, done.verdicts) == (5, {"run": "passed", "cover": "nothing judged"})
    repo.commit({"README.md": "Only words.\n"})
    (repo.path / "below").mkdir()
    done = repo.gate(cwd=repo.path / "below")
    assert (done.code, done.statuses) == (0, {"true": "pass", "default/none": "pass"})


def test_a_failed_build_stops_what_depends_on_it(repo):
    build = r"""build = ["printf '::error::x \\033[2J\\n'; false; true", "touch second"]"""
    repo.start({"opvet.toml": f"[gate]\n{build}\n{RUN}", "suite.sh": suite("touch ran")})
    done = repo.gate()
    assert (done.code, done.statuses) == (1, {"build": "error", "run": "skipped"})
    assert done.report["missing"] == ["run did not run: the build failed"]
    assert "not run [  0.00s] run: the build failed" in done.stdout
    assert not (repo.path / "ran").exists()
    assert not (repo.path / "second").exists()
    assert "\x1b" not in done.stdout
    assert not any(line.lstrip().startswith("::") for line in done.stdout.splitlines())


@pytest.mark.parametrize(
    ("report", "ended"),
    [
        (None, ProcessExit(0, 1)),
        ({}, ProcessExit(-signal.SIGSEGV, 1)),
        ({}, ProcessExit(1, 1)),
        ({"interrupted": True}, ProcessExit(130, 1)),
        ({"interrupted": True}, ProcessExit(130, 1, timed_out=1)),
    ],
)
def test_a_report_counts_only_with_its_exit_code(report, ended):
    if report is not None:
        report = Report(command="run", results=[Result("one", Status.PASS)], **report)
    found = outcome.judge("run", report, ended, "last words")
    assert (found.ran, found.report.verdict) == (False, "failed")
    assert "last words" in found.report.failures[0].message


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_gate_leaves_no_child_and_no_pass(repo, number):
    lines = suite("setsid sleep 600 & echo $! $$ > draft; mv draft pids; wait")
    repo.start({"opvet.toml": f"{RUN}[cover]", "suite.sh": lines})
    path, pids = repo.path / "out.json", repo.path / "pids"
    path.write_bytes(json_report.render(Report(command="gate", results=[Result("a", Status.PASS)])))
    command = [sys.executable, "-m", "opvet", "gate", "--json", path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as gate:
        try:
            wait_for(pids.exists)
            if number == signal.SIGINT:
                assert "another gate is running" in repo.gate().stderr
        finally:
            gate.send_signal(number)
    wait_for(lambda: not any(map(is_alive, pids.read_text().split())))
    assert gate.returncode == (130 if number == signal.SIGINT else -number)
    left = json.loads(path.read_text())
    assert left["interrupted"]
    assert {result["status"] for result in left["results"]} <= {"skipped"}


def test_a_profile_reaches_the_stage_and_its_reproduce_command(repo, cli):
    config = f"""{RUN}
        [profile.rocm]
        devices = ["hip:4"]
        env.MODE = "strict"
        env.HUB_TOKEN = "not-for-reports"
        run.fail-on = ["4 strict none"]
    """
    line = 'echo "$HIP_VISIBLE_DEVICES $MODE ${OPVET_PROFILE:-none}" | tee seen'
    repo.start({"opvet.toml": config, "suite.sh": suite("# name: one", line)})
    done = repo.gate("--profile", "rocm", env={"MODE": "lax"})
    assert (done.code, done.statuses) == (8, {"one": "fail"})
    assert done.report["details"]["profile"] == "rocm"
    command = done.results["one"]["message"].rpartition("reproduce: ")[2]
    assert "not-for-reports" not in command
    assert cli(shell=command, cwd=repo.path).code == 8


def test_cluster_is_passed_on(repo):
    repo.start({"opvet.toml": f'{RUN}[check]\ntargets = ["abs"]', "suite.sh": suite("true")})
    done = repo.gate("--cluster", "nonsense://127.0.0.1:1")
    assert done.statuses == {"check": "error", "run": "error"}


PYTHON = {
    "opvet.toml": '[run]\npaths = ["test_it.py"]\n[cover]\nthreshold = 100',
    ".gitignore": "__pycache__\n",
    "test_it.py": """
        import multiprocessing, subprocess, sys, unittest

        class It(unittest.TestCase):
            def test_children(self):
                import ops
                subprocess.run([sys.executable, "-c", "import ops; ops.spawned()"], check=True)
                child = multiprocessing.get_context("fork").Process(target=ops.forked)
                child.start()
                child.join()
    """,
}


def test_python_is_measured_in_child_processes_and_afresh(repo):
    repo.start(PYTHON)
    repo.commit({"ops.py": "def spawned():\n    return 1\n\ndef forked():\n    return 2\n"})
    done = repo.gate()
    assert (done.code, done.results["default/python"]["details"]["covered"]) == (0, 4)
    repo.edit("test_it.py", "ops.spawned()", "pass")
    repo.commit({"tools/runner.py": "import os\n"})  # unittest has a file of this name.
    done = repo.gate()
    missing = done.results["default/python"]["details"]["missing"]
    assert (done.code, missing) == (9, {"ops.py": [2], "tools/runner.py": [1]})


def test_python_has_branches_and_a_line_counts_once_however_many_processes_ran_it(repo):
    repo.start(PYTHON)
    spawned = "def spawned(x=1):\n    if x:\n        x = 2\n    return x\n"
    repo.commit({"ops.py": f"{spawned}def forked():\n    return 2\ndef idle():\n    return 3\n"})
    details = repo.gate().results["default/python"]["details"]
    assert details["missing"] == {"ops.py": [8]}
    assert {line.get("runs") for line in details["excerpts"]["ops.py"]["lines"]} == {0, 1}
    repo.edit("ops.py", "def spawned", "def unused():\n    return 0\ndef spawned")
    lines = repo.gate().results["default/python"]["details"]["excerpts"]["ops.py"]["lines"]
    assert [line["branches"] for line in lines if "branches" in line] == [[1, 2]]


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_what_init_writes_builds_and_counts_from_zero(repo, cli):
    cmake = """
        cmake_minimum_required(VERSION 3.20)
        project(one C)
        enable_testing()
        add_executable(one one.c)
        add_test(NAME plain COMMAND one)
        add_test(NAME flag COMMAND one x)
    """
    main = "int main(int count, char **words) {\n  return 0;\n}\n"
    repo.write({"CMakeLists.txt": cmake, "one.c": main, ".gitignore": "build\n"})
    assert "run, cover" in cli("init", cwd=repo.path).stdout
    repo.start({})
    repo.edit("one.c", "  return 0;", "  if (count > 1)\n    count = 0;\n  return 0;")
    assert repo.gate().code == 0
    # The binary is the same, so its old counters would be added to.
    repo.edit("CMakeLists.txt", "add_test(NAME flag COMMAND one x)", "")
    # With no commands of its own, the gate still brings the folder up to date.
    text = (repo.path / "opvet.toml").read_text()
    repo.write({"opvet.toml": text[text.index("[run]") :]})
    done = repo.gate()
    assert "flag" not in done.results
    assert (done.code, done.results["default/cpp"]["details"]["missing"]) == (9, {"one.c": [3]})


@pytest.mark.parametrize("named", ["data/lcov.info", "data"])
def test_a_tracefile_must_be_written_by_this_run(tmp_path, named):
    old = tmp_path / "data/lcov.info"
    old.parent.mkdir()
    old.write_text("TN:\n")
    counters = Counters([], [tmp_path / named], tmp_path / "python")
    counters.reset()
    with pytest.raises(UsageError, match="did not write"):
        counters.data()
    (tmp_path / "new").write_text("TN:\n")
    os.replace(tmp_path / "new", old)
    assert tmp_path / named in counters.data()


def test_only_counters_are_deleted_and_stumps_are_left_out(tmp_path):
    build, python = tmp_path / "build", tmp_path / "python"
    build.mkdir()
    python.mkdir()
    kept = {"CTestTestfile.cmake": "", "a.gcno": "", ".coverage.toml": "[run]"}
    for name, text in (kept | {"a.gcda": "", ".coverage.1": "SQLite"}).items():
        (build / name).write_text(text)
    counters = Counters([str(build)], [], python)
    counters.reset()
    assert {path.name for path in build.iterdir()} == set(kept)
    (python / ".coverage.killed").touch()
    assert counters.data() == [build, python]
    assert [path.name for path in python.iterdir()] == [".coverage"]


def test_pytest_cov_is_turned_off_only_where_it_is_on(repo):
    repo.write({"on/pytest.ini": "[pytest]\naddopts = --cov=ops", "off/pytest.ini": "[pytest]"})
    assert without_pytest_cov(["on/test_a.py"], [], "-q") == {"PYTEST_ADDOPTS": "-q --no-cov"}
    assert without_pytest_cov(["off"], [], "-q") == {}


def test_other_components_are_shown_as_not_judged():
    def judged(*chosen):
        results = [Result("gpu/cpp", Status.FAIL), Result("default/python", Status.PASS)]
        outcome.keep_components(report := Report(command="cover gate", results=results), chosen)
        return report.ok, [result.status for result in report.results]

    assert judged() == (False, ["fail", "pass"])
    assert judged("gpu") == (False, ["fail", "skipped"])
    assert judged("untouched") == (True, ["skipped", "skipped", "pass"])


def test_a_change_cannot_pass_by_loosening_its_own_gate(repo, cli):
    lines = suite("# name: one", "test -e fine", "# name: two", "true")
    config = f'{RUN}[cover]\nowners = ["ada"]\n'
    repo.start({"opvet.toml": config, "suite.sh": lines, "fine": ""})
    (repo.path / "fine").unlink()
    skip = '[[run.rule]]\nmatch = "one"\nskip = "inconvenient"\n'
    repo.commit({"opvet.toml": RUN + skip, "new.py": "untested = 1\n"})
    done = repo.gate()
    assert done.statuses == {"one": "fail", "two": "pass", "default/python": "fail"}
    assert done.results["one"]["message"].startswith("with the settings of main")
    command = done.results["one"]["message"].rpartition("reproduce: ")[2]
    assert cli(shell=command, cwd=repo.path).code == 8
    done = repo.gate("--approved-by", "Ada")
    assert (done.code, done.statuses) == (0, {"one": "skipped", "two": "pass"})


def test_a_suite_that_is_built_can_be_renamed(repo):
    config = f'{RUN}[gate]\nbuild = "cp source suite.sh"'
    repo.start({"opvet.toml": config, "source": suite("true")})
    repo.edit("opvet.toml", "suite.sh", "all.sh")
    done = repo.gate()
    assert (done.code, done.statuses) == (0, {"true": "pass", "run": "skipped"})


def test_a_new_test_is_not_held_to_earlier_settings():
    def ran(*results):
        return outcome.StageResult(Report(command="run", results=list(results)))

    earlier = ran(Result("old", Status.FAIL), Result("added", Status.FAIL, details={"new": True}))
    both = outcome.add_earlier(ran(Result("fine", Status.PASS)), earlier, "main")
    assert [result.id for result in both.report.failures] == ["old"]
    assert "1 new test" in both.report.notes[0]


@pytest.mark.parametrize(
    ("change", "stages", "code"),
    [
        ("__global__ void k(float* x) {\n  x[0] = 2;\n}\n", [], 0),
        ("__global__ void k(float* x) {\n  x[0] = 2;\n}\n", ["--stage=cover"], 5),
        ("constexpr int k() {\n  return 2;\n}\n", [], 5),
    ],
)
def test_device_code_alone_is_no_pass_of_cover_and_no_failure(repo, tmp_path, change, stages, code):
    repo.start({"opvet.toml": f"{RUN}[cover]", "suite.sh": suite("true"), "a.cc": "int a;\n"})
    repo.commit({"k.cu": change})
    (data := tmp_path / "a.info").write_text("SF:a.cc\nDA:1,1\nend_of_record\n")
    done = repo.gate("--base", "main", "--coverage", data, *stages)
    assert (done.code, done.verdicts["cover"]) == (code, "nothing judged")
    assert ("runs on a device" in done.stdout) == ("__global__" in change)
