"""A cluster that stays whole: two NVIDIA machines and an AMD one."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import coverage
import psutil
import pytest

CARDS = {"a": "cuda:0,1", "b": "hip:4", "c": "cuda:7"}
MAY_MOUNT = (
    shutil.which("unshare")
    and not subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/mnt"]).returncode
)


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """A folder that worker c has one of its own in the place of."""
    return tmp_path_factory.mktemp("private")


@pytest.fixture(scope="module")
def cluster(new_cluster, private):
    apart = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private]
    with new_cluster() as cluster:
        for name, cards in CARDS.items():
            wrapper = apart if name == "c" and MAY_MOUNT else ()
            env = {"OPVET_WORKER_DEVICES": cards, "NODE_TOKEN": "made-up-0123456789"}
            cluster.add(name, threads=2, env=env, wrapper=wrapper)
        cluster.wait()
        yield cluster


@pytest.fixture
def run(opvet, cluster):
    return lambda *words, **options: opvet("run", *words, "--cluster", cluster.address, **options)


def test_verdicts_equal_a_local_runs_and_logs_come_back(opvet, run, ctests, tmp_path):
    ctests(
        passes="true",
        fails="seq 400000; exit 1",
        crashes="kill -SEGV $$",
        hangs=("sleep 300", "TIMEOUT 0.3"),
        skips=("exit 7", "SKIP_RETURN_CODE 7"),
        matches=("echo fine; false", "PASS_REGULAR_EXPRESSION fine"),
        unstarted=("true", "REQUIRED_FILES none"),
        bad_setup=("false", "FIXTURES_SETUP f"),
        blocked=("true", "FIXTURES_REQUIRED f"),
        no_secret='test -z "$A_TOKEN" -o -z "$WORKER"',
        sent='test "$FLAGS_x" = 1',
    )
    (tmp_path / "test_file.py").write_text(
        "import os, unittest\n"
        "class T(unittest.TestCase):\n"
        "    def test_a(self): pass\n"
        "    def test_b(self): os.abort()\n"
        "    def test_c(self): self.fail()\n"
    )
    words, env = ("build", "test_file.py", "--devices", "cpu"), {"A_TOKEN": "x", "FLAGS_x": "1"}
    local, spread = opvet("run", *words, env=env), run(*words, env=env)
    assert (spread.code, spread.statuses) == (local.code, local.statuses)
    assert {*local.statuses.values()} == {"pass", "fail", "crash", "timeout", "skipped", "error"}
    assert local.statuses["no_secret"] == local.statuses["sent"] == "pass"
    assert set(spread.workers.values()) == {*CARDS, None}
    log = Path(spread.results["fails"]["details"]["log"])
    assert log.read_text().split() == list(map(str, range(1, 400001)))
    assert "400000" in spread.results["fails"]["message"]


def test_each_test_gets_one_workers_cards_or_is_an_error(run, ctests, tmp_path):
    masks = 'echo "$WORKER:$CUDA_VISIBLE_DEVICES:$HIP_VISIBLE_DEVICES"'
    ctests(
        amd=masks, pair=masks, three=masks, ascend=masks, first=masks, then=(masks, "DEPENDS first")
    )
    rules = {"amd": "vendor = 'hip'", "pair": "cards = 2", "three": "cards = 3"}
    rules |= {"ascend": "vendor = 'ascend'", "first": "vendor = 'hip'", "then": "cards = 2"}
    (tmp_path / "opvet.toml").write_text(
        "".join(f"[[run.rule]]\nmatch = '{name}'\n{rule}\n" for name, rule in rules.items())
    )
    outcome = run("build")
    logs = {
        name: Path(result["details"]["log"]).read_text().strip()
        for name, result in outcome.results.items()
        if result["status"] == "pass"
    }
    assert logs == {"amd": "b::4", "pair": "a:0,1:", "first": "b::4", "then": "a:0,1:"}
    for name in ("three", "ascend"):
        assert outcome.statuses[name] == "error"
        assert "no worker can run it" in outcome.results[name]["message"]
    only_amd = run("build", "--devices", "hip", "--allow-skip")
    assert (only_amd.code, set(only_amd.workers.values())) == (0, {"b", None})


def test_fixtures_stay_together_and_locks_span_the_workers(run, ctests):
    def timed(name):
        return f"echo +{name} >> order; sleep 0.1; echo -{name} >> order"

    tests = {f"lock{n}": (timed(f"lock{n}"), "RESOURCE_LOCK x") for n in range(3)}
    tests |= {"serial": (timed("serial"), "RUN_SERIAL ON")}
    for team in "pqr":
        tests[f"{team}_up"] = (timed(team), f"FIXTURES_SETUP {team}")
        tests[f"{team}_down"] = (timed(team), f"FIXTURES_CLEANUP {team}")
        tests |= {f"{team}_{n}": (timed(team), f"FIXTURES_REQUIRED {team}") for n in range(2)}
    build = ctests(**tests)
    outcome = run("build", "--devices", "cpu")
    assert outcome.code == 0
    homes = [{w for name, w in outcome.workers.items() if name[0] == team} for team in "pqr"]
    assert sorted(homes, key=min) == [{"a"}, {"b"}, {"c"}]
    order = (build / "order").read_text().split()
    assert [word[0] for word in order if "lock" in word] == list("+-+-+-")
    running = list(itertools.accumulate(1 if word[0] == "+" else -1 for word in order))
    start = order.index("+serial")
    assert (running[start], order[start + 1]) == (1, "-serial")


def test_cells_equal_a_local_checks(opvet, cluster, tmp_path):
    (tmp_path / "kernels.py").write_text(
        "import os, opvet\n"
        "print('loading')\n"
        "def dies(x): os.abort()\n"
        "def negates(x): return -x\n"
        "first = opvet.Check('abs', dies, backend='numpy', dtypes=['float32'])\n"
        "second = opvet.Check('abs', negates, backend='numpy', dtypes=['float32'])\n"
    )
    words = ("check", "kernels.py", "-j", 1)
    local = opvet(*words)
    spread = opvet(*words, "--cluster", cluster.file, "--scripts", "scripts")
    assert sorted(local.statuses.values()) == ["crash", "fail"]
    assert (spread.code, spread.statuses) == (1, local.statuses)
    assert set(spread.workers.values()) <= set(CARDS)
    assert spread.output.count("loading") == 1
    assert list((tmp_path / "scripts").glob("*.py"))


def test_cells_go_to_the_workers_that_have_their_device(opvet, cluster, tmp_path):
    (info := tmp_path / "site" / "toy-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[opvet.backends]\ntoy = toy:BACKEND\n")
    (tmp_path / "site" / "toy.py").write_text(
        "import os\n"
        "from opvet.backends.numpy.backend import NumPy\n"
        "class Toy(NumPy):\n"
        "    name = 'toy'\n"
        "    def device(self, name): return name\n"
        "    def device_of(self, tensor): return 'rocm'\n"
        "assert os.environ['HIP_VISIBLE_DEVICES'] == '4'\n"
        "BACKEND = Toy()\n"
    )
    words = ("abs", "--backend", "toy", "--device", "rocm", "--dtype", "float32")
    outcome = opvet("check", *words, "--cluster", cluster.address, env={"PYTHONPATH": "site"})
    (details,) = (result["details"] for result in outcome.results.values())
    assert (outcome.code, details["worker"], details["cards"]) == (0, "b", ["4"])


@pytest.mark.skipif(not MAY_MOUNT, reason="a worker cannot be given files of its own here")
def test_a_worker_with_its_own_files(run, cluster, private, monkeypatch):
    theirs = Path(f"/proc/{cluster.processes['c'].pid}/root{private}/project")
    (project := private / "project").mkdir()
    monkeypatch.chdir(project)
    Path("a.c").write_text("int main(void) { return 0; }\n")
    subprocess.run(["gcc", "--coverage", "a.c", "-o", "a"], check=True)
    subprocess.run(["./a"], check=True)
    shutil.copy("a.gcda", "once")
    for _ in range(3):
        subprocess.run(["./a"], check=True)
    four_times = Path("a.gcda").read_bytes()
    os.replace("once", "a.gcda")
    Path("rc").write_text("[run]\nparallel = true\ninclude = */test_*.py\n")
    for name in "xyz":
        Path(f"test_{name}.py").write_text(
            "import os, unittest\n"
            "class T(unittest.TestCase):\n"
            "    def test(self): assert not os.system('./a')\n"
        )

    def refusal():
        outcome = run(".")
        assert outcome.code == 2
        return outcome.output

    assert f"worker c: it lacks the folder {project}" in refusal()
    shutil.copytree(project, theirs, copy_function=shutil.copy)
    (theirs / "rc").unlink()
    (theirs / "test_x.py").write_text("")
    assert f"worker c: its {project}/test_x.py differs" in refusal()
    shutil.copy("test_x.py", theirs)
    for command in (["init", "-q"], ["add", "a.c", "rc"]):
        subprocess.run(["git", *command], check=True)
    (theirs / "a.c").write_text("stale")
    assert f"worker c: its {project}/a.c differs from this machine's\n" in refusal()
    env = {"COVERAGE_PROCESS_START": f"{project}/rc", "COVERAGE_FILE": f"{project}/py/.coverage"}
    env["OPVET_CLUSTER_OWN_FILES"] = "*.c"
    outcome = run(".", "--devices", "cpu", "-j", 1, env=env)
    assert (outcome.code, set(outcome.workers.values())) == (0, set(CARDS))
    assert Path("a.gcda").read_bytes() == four_times
    measured = []
    for path in Path("py").iterdir():
        (data := coverage.CoverageData(str(path))).read()
        measured += [Path(name).name for name in data.measured_files() if 3 in data.lines(name)]
    assert sorted(measured) == ["test_x.py", "test_y.py", "test_z.py"]


def test_another_version_is_refused(run, ctests, monkeypatch):
    ctests(one="true")
    monkeypatch.setattr("opvet.cluster.transport.__version__", "9.9")
    outcome = run("build")
    assert outcome.code == 2
    assert "and this is 9.9" in outcome.output


def test_workers_addresses_are_held_to_the_schedulers_rule(run, ctests, monkeypatch):
    ran = ctests(one="touch ran") / "ran"
    answers = iter([True])  # Only the scheduler passes for loopback.
    monkeypatch.setattr("opvet.cluster.address._is_loopback", lambda host: next(answers, False))
    outcome = run("build")
    assert (outcome.code, ran.exists()) == (2, False)
    assert "refusing an unencrypted address" in outcome.output


def test_an_unreachable_scheduler_is_an_error(opvet):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        outcome = opvet("run", ".", "--cluster", address, env={"OPVET_CLUSTER_PATIENCE": "1"})
    assert outcome.code == 2
    assert "cannot reach the scheduler" in outcome.output


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_children_die_with_the_client(cluster, ctests, tmp_path, wait_for, is_dead, number, code):
    pid = ctests(hangs="setsid sleep 300 & echo $! > draft; mv draft pid; wait") / "pid"
    command = [sys.executable, "-m", "opvet", "run", "build", "--cluster", cluster.address]
    env = {**cluster.env, "PYTHONPATH": "", "OPVET_CLUSTER_PATIENCE": "600"}
    client = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.DEVNULL)
    try:
        wait_for(pid.exists)
        agents = [
            child
            for name in CARDS
            for child in psutil.Process(cluster.processes[name].pid).children(recursive=True)
        ]
        ours = [psutil.Process(client.pid), *(a for a in agents if not is_dead(a.pid))]
        assert not [c for p in ours for c in p.net_connections() if c.status == "LISTEN"]
        client.send_signal(number)
        assert client.wait(120) == code
    finally:
        client.kill()
    wait_for(lambda: is_dead(pid.read_text()) and all(is_dead(agent.pid) for agent in agents))


def test_workers_write_one_map_and_split_a_file_over_their_own_cards(opvet, run, tmp_path):
    source = "def f():\n    return 1\ndef g():\n    return 2\n"
    (tmp_path / "lib.py").write_text(source)
    (tmp_path / ".gitignore").write_text("report.json\n")
    (tmp_path / "test_a.py").write_text(
        "import time, pytest, lib\n"
        "@pytest.mark.parametrize('n', range(16))\n"
        "def test_f(n): time.sleep(0.3); assert (lib.f if n else lib.g)()\n"
    )
    commit = "git -c user.name=t -c user.email=t@example.invalid commit -qm base"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, check=True)
    full = run("test_a.py", "--devices", "cuda:0,1", "--write-map", "map")
    assert list(full.statuses.values()) == ["pass"] * 16
    assert len({r["details"]["cards"][0] for r in full.results.values()}) == 2
    (tmp_path / "lib.py").write_text(source.replace("2", "0"))
    reached = run("test_a.py", "--devices", "cuda:0,1", "--base", "HEAD", "--map", "map")
    assert reached.statuses == {"test_a.py::test_f[0]": "fail"}


def test_a_secret_that_only_the_workers_know_is_hidden(run, tmp_path):
    (tmp_path / "test_a.py").write_text(
        "import os\nT = os.environ['NODE_TOKEN']\n"
        "def test_raises(): print(T * 9); raise ValueError(T)\n"
        "def test_warns(): print('leaked memory')\n"
    )
    outcome = run("test_a.py", "--fail-on", "leaked memory")
    assert set(outcome.statuses.values()) == {"fail"}
    assert "ValueError: [REDACTED]" in outcome.results["test_a.py::test_raises"]["message"]
    written = [path.read_text() for path in tmp_path.glob(".opvet/run/*/*")]
    assert "made-up" not in str([outcome.output, outcome.report, written])
