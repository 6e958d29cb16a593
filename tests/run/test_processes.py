"""No process outlives its test's time, or opvet."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import coverage
import pytest

# Leaves its session, its parent and its environment, and ignores TERM.
ESCAPE = (
    """(env -i setsid /bin/sh -c 'trap "" TERM; echo $$ >pid; exec sleep 60' >/dev/null 2>&1 &)"""
)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(pid_file):
    try:
        stat = Path(f"/proc/{pid_file.read_text().strip()}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
    return stat.rpartition(")")[2].split()[0] != "Z"


def start(tmp_path, *arguments, **options):
    command = [sys.executable, "-m", "opvet", "run", *arguments, "--devices=cpu", "--json=r.json"]
    return subprocess.Popen(command, cwd=tmp_path, **{"stdout": subprocess.DEVNULL, **options})


def test_a_timeout_ends_the_whole_tree_with_term_then_kill(run, ctests):
    folder = ctests(
        hangs=(f"{ESCAPE}; trap 'touch asked; exit' TERM; sleep 60 & wait", "TIMEOUT 0.5"),
        then=("! grep -s 'State:.[RS]' /proc/$(cat pid)/status", "DEPENDS hangs"),
    )
    assert run(folder).statuses == {"hangs": "timeout", "then": "pass"}
    assert (folder / "asked").exists()


def test_a_setups_daemon_lives_until_the_run_ends(run, ctests):
    folder = ctests(
        up=("sleep 60 >/dev/null 2>&1 & echo $! >pid", "FIXTURES_SETUP F"),
        user=("kill -0 $(cat pid)", "FIXTURES_REQUIRED F"),
    )
    assert run(folder).code == 0
    assert not alive(folder / "pid")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_test_and_keeps_its_results(run, ctests, write, tmp_path, number):
    hang = "test -e pid || { setsid sleep 60 & echo $! >pid; wait; }"
    folder = ctests(done="true", hangs=(hang, "DEPENDS done"), waits=("true", "DEPENDS hangs"))
    write(
        "test_w.py",
        """
        import os, pathlib, time
        def test_done(): pass
        def test_hangs():
            if not os.path.exists("warm"):
                pathlib.Path("warm").write_text(str(os.getpid()))
                time.sleep(60)
        """,
    )
    report, pids = tmp_path / "r.json", [folder / "pid", tmp_path / "warm"]
    process = start(tmp_path, "build", "test_w.py", "-j2")
    try:
        eventually(lambda: all(pid.exists() and pid.stat().st_size for pid in pids))
        eventually(lambda: "test_done" in report.read_text() and '"done"' in report.read_text())
    finally:
        process.send_signal(number)
    assert process.wait(30) == (-9 if number == signal.SIGKILL else 130)
    eventually(lambda: not any(map(alive, pids)))
    written = json.loads(report.read_text())
    judged = {r["id"]: r["status"] for r in written["results"] if r["status"] != "skipped"}
    assert (written["interrupted"], judged) == (
        True,
        {"done": "pass", "test_w.py::test_done": "pass"},
    )
    again = run("build", "test_w.py", "--rerun-failed").statuses
    assert {"hangs", "waits", "test_w.py::test_hangs"} <= set(again)
    assert "done" not in again


def test_a_suspended_opvet_does_not_time_out_a_finished_test(ctests, tmp_path):
    folder = ctests(a=("touch started; until test -e go; do sleep 0.01; done", "TIMEOUT 1"))
    process = start(tmp_path, "build")
    eventually((folder / "started").exists)
    process.send_signal(signal.SIGSTOP)
    (folder / "go").touch()
    time.sleep(1.2)
    process.send_signal(signal.SIGCONT)
    assert process.wait(30) == 0


def test_a_test_that_kills_its_parent_does_not_end_the_run(run, ctests):
    folder = ctests(rogue="kill -9 $PPID; sleep 60", next=("true", "DEPENDS rogue"))
    assert run(folder).statuses == {"rogue": "error", "next": "pass"}


def test_much_output_costs_no_memory(ctests, tmp_path):
    flood = "echo start; yes $(seq 50) | head -c 200000000; echo end"
    ctests(loud=(flood, "PASS_REGULAR_EXPRESSION start.*end"))
    # A child's peak starts from its parent's, so measure from a small parent.
    script = (
        "import os, sys\n"
        "pid = os.spawnv(os.P_NOWAIT, sys.executable, sys.orig_argv[:1] + sys.argv[1:])\n"
        "_, status, usage = os.wait4(pid, 0); print(status, usage.ru_maxrss)"
    )
    command = [sys.executable, "-c", script, "-m", "opvet", "run", "build", "--devices=cpu"]
    status, kilobytes = subprocess.check_output(command, cwd=tmp_path).split()[-2:]
    (log,) = tmp_path.glob(".opvet/run/*/*.log")
    size = log.stat().st_size
    log.unlink()
    assert (int(status), size) == (0, 200_000_010)
    assert int(kilobytes) < 80_000


def test_a_terminal_shows_each_card_and_a_log_stays_plain(run, ctests, tmp_path):
    folder = ctests(first="true", second=("sleep 0.5", "DEPENDS first"))
    assert "\x1b" not in (plain := run(folder)).stdout + plain.stderr
    ours, theirs = pty.openpty()
    env = {**os.environ, "CI": "", "TERM": "xterm"}
    process = start(tmp_path, "build", "--devices=hip:4,5", stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal:
        while b"Summary" not in screen:
            screen += terminal.read(4096)
        assert process.wait(30) == 0
    assert all(
        text in screen for text in (b"hip:4 second (0 s)", b"hip:5 idle", b"1/2 done, about")
    )


@pytest.mark.parametrize("own", ["LANG=C", "A_TOKEN=invented-9876543210"])
def test_the_kept_logs_never_hold_a_secret_even_if_the_run_is_killed(ctests, tmp_path, own):
    ctests(hangs=("printf 'it is %s\\nand %s' $A_TOKEN $A_TOKEN; sleep 60", f"ENVIRONMENT {own}"))
    (private := tmp_path / "private").mkdir()
    env = {**os.environ, "A_TOKEN": "made-up-0123456789", "TMPDIR": str(private)}
    process = start(tmp_path, "build", env=env)

    def logged():
        return "".join(path.read_text() for path in tmp_path.glob(".opvet/run/*/*.log"))

    eventually(logged)
    while_running = logged()
    process.kill()
    process.wait()
    assert while_running == "it is [REDACTED]\n"
    eventually(lambda: logged() == "it is [REDACTED]\nand [REDACTED]")
    eventually(lambda: not any(private.glob(".opvet-*")))


def test_a_process_that_is_terminated_as_it_exits_keeps_its_coverage(run, write, tmp_path):
    # This is the race that `with multiprocessing.Pool()` ends in, made certain.
    write(
        "test_a.py",
        """
        import multiprocessing, os, sqlite3
        def work():
            connect, signals = sqlite3.connect, iter([15])
            sqlite3.connect = lambda *a, **k: signal(next(signals, 0)) or connect(*a, **k)
        def signal(number): os.kill(os.getpid(), number)
        def test_a():
            child = multiprocessing.get_context("fork").Process(target=work)
            child.start()
            child.join()
            assert child.exitcode == -15
        """,
    )
    settings = write(
        "rc", "[run]\nparallel = true\npatch = _exit\nsigterm = true\ninclude = *_a.py"
    )
    assert run("test_a.py", "--timeout=20", env={"COVERAGE_PROCESS_START": str(settings)}).code == 0
    ran = set()
    for path in tmp_path.glob(".coverage.*"):
        (data := coverage.CoverageData(path)).read()
        ran.update(data.lines(str(tmp_path / "test_a.py")) or ())
    assert {3, 4} <= ran
