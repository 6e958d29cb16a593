"""The command's worker processes, and packages that extend it, all on NumPy to start quickly."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

HEADER = """
import ctypes, os, sys, time
from pathlib import Path
import numpy as np
import opvet

def check(*kernels, dtypes=("float32",), **options):
    for kernel in kernels:
        opvet.Check("abs", kernel, dtypes=dtypes, **options)

def sign_in(folder, name=None):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, name or str(os.getpid())).touch()

def meet(count, name=None):
    # Only workers that run at once can get past this.
    sign_in("met", name)
    while len(os.listdir("met")) < count:
        time.sleep(0.01)

def sound(x):
    return np.abs(x)
"""

TOY = """
from opvet.backends.numpy.backend import NumPy

class Toy(NumPy):
    name, version, kernels, broken = "toy", "1.0", "toy_kernels", False

    def device(self, name):
        return "cuda:0" if name == "cuda" else name

    def device_of(self, tensor):
        return self.current

    def upload(self, raw, dtype, device):
        self.current = device
        return super().upload(raw, dtype, device)

    def healthy(self, device):
        return not self.broken

BACKEND = Toy()
"""


@pytest.fixture
def kernels(tmp_path):
    return lambda source: (tmp_path / "k.py").write_text(HEADER + source)


@pytest.fixture
def toy(tmp_path):
    """The environment of an installed distribution that adds a backend and an operator."""
    site = tmp_path / "site"
    files = {
        "toy-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: toy\nVersion: 1.0\n",
        "toy-1.0.dist-info/entry_points.txt": (
            "[opvet.backends]\ntoy = toy_backend:BACKEND\n[opvet.operators]\ntoy = toy_operators\n"
        ),
        "toy_backend.py": TOY,
        "toy_operators.py": (
            "from opvet.ops.operator import operator\nfrom opvet.ops.unary import pointwise\n"
            "@operator(pointwise)\ndef halve(x):\n    return x / 2\n"
        ),
        "toy_kernels.py": "def halve(x):\n    return x * 0.5\ndef abs(x):\n    return x + 0\n",
        "nvidia-smi": (
            '#!/bin/sh\n[ "$1" = -L ] || exit 2\n'
            "echo 'GPU 0: Stand-in (UUID: GPU-a)'\necho 'GPU 1: Stand-in (UUID: GPU-b)'\n"
        ),
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    (site / "nvidia-smi").chmod(0o755)
    paths = {"PYTHONPATH": os.environ.get("PYTHONPATH"), "PATH": os.environ["PATH"]}
    return {name: os.pathsep.join(filter(None, (str(site), old))) for name, old in paths.items()}


def timeless(outcome):
    return [{**result, "seconds": 0} for result in outcome.report["results"]]


def test_damaged_memory_is_not_left_to_crash_a_sound_kernel(cli, kernels, tmp_path):
    kernels("""
damaged = []

def overruns(x):
    damaged.append(1)
    return np.abs(x) + 1

def allocates(x):
    return os.abort() if damaged else np.abs(x)

check(overruns, allocates)
""")
    blamed = cli("check", "k.py", "-j1", report=True)
    culprit, victim = blamed.statuses
    assert blamed.statuses[victim] == "crash"
    assert f"the last to run there was {culprit}" in blamed.report["notes"][0]
    (tmp_path / "known.toml").write_text(
        f'[[known]]\nid = "{culprit}"\nkinds = ["crash", "value"]\nreason = "it overruns"\n'
    )
    known = cli("check", "k.py", "-j1", "--baseline", "known.toml", report=True)
    assert list(known.statuses.values()) == ["known", "pass"]


def test_crash_names_its_case_and_the_run_goes_on_where_it_was(cli, kernels, tmp_path):
    kernels("""
print("loading")

def faulty(x):
    if x.dtype == np.float64 and x.shape == (25, 37):
        print("last words")
        print("a warning", end="", file=sys.stderr)
        ctypes.string_at(0)
    return np.abs(x) + 1

def leaves(x):
    import os
    os._exit(0)

check(faulty, dtypes=["float32", "float64", "float16"])
check(leaves, sound)
""")
    outcome = cli("check", "k.py", "-j1", report=True)
    assert outcome.code == 1
    assert list(outcome.statuses.values()) == ["fail", "crash", "fail", "crash", "pass"]
    _, crash, later, left, _ = outcome.report["results"]
    assert crash["message"].startswith("killed by signal 11 (Segmentation fault) in case 1: x (25,")
    assert left["message"].startswith("exit code 0 in case 1")
    assert "stopped here, as float32 fails the same way" in later["message"]
    assert (outcome.stdout.count("loading\n"), outcome.stdout.count("last words\n")) == (1, 1)
    assert "a warning" in outcome.stderr
    assert "in faulty" in outcome.stderr

    again = cli(shell=crash["details"]["reproduce"], report=True)
    assert [result["message"] for result in again.results.values()] == [crash["message"]]

    entry = '[[known]]\nid = "{}"\nkinds = ["{}"]\nreason = "see the tracker"\n'
    (tmp_path / "a.toml").write_text(entry.format(crash["id"], "crash"))
    (tmp_path / "b.toml").write_text(entry.format(left["id"], "timeout"))
    baselines = ["--baseline", "a.toml", "--baseline", "b.toml"]
    known = cli("check", "k.py", crash["id"], left["id"], *baselines, report=True)
    assert list(known.statuses.values()) == ["known", "crash"]
    assert f"stale baseline entry: {left['id']}" in known.stdout
    assert cli("check", "abs", *baselines, "--write-baseline").code == 2


def test_limit_is_for_each_case(cli, kernels):
    kernels("""
def hangs(x):
    while x.shape == (257,):
        time.sleep(1)
    return np.abs(x)

def slow(x):
    time.sleep(0.06)
    return np.abs(x)

check(hangs, slow)
""")
    outcome = cli("check", "k.py", "-j2", "--timeout", "2.5", report=True)
    hung, slow = outcome.report["results"]
    assert (outcome.code, hung["status"], slow["status"]) == (1, "timeout", "pass")
    assert slow["seconds"] > 2.5
    assert hung["details"]["case"].endswith("x (257,)")
    assert hung["message"].endswith(f"opvet check k.py {hung['id']} --seed 0 --timeout 2.5")
    assert "in hangs" in outcome.stderr


def test_results_do_not_depend_on_the_number_of_workers(cli, kernels, tmp_path):
    kernels("""
def wrong(x):
    meet(int(os.environ["WORKERS"]))
    return np.abs(x) + int(os.environ["OMP_NUM_THREADS"])

def also_wrong(x):
    return wrong(x)

def third(x):
    return wrong(x) - 2

check(wrong, also_wrong, third, dtypes=["float32", "float16"])
""")

    def run(jobs):
        for met in tmp_path.glob("met/*"):
            met.unlink()
        env = {"WORKERS": str(jobs), "OMP_NUM_THREADS": ""}
        outcome = cli("check", "k.py", "add", f"-j{jobs}", env=env, report=True)
        assert len(list(tmp_path.glob("met/*"))) == max(jobs, 1)
        return timeless(outcome), [line.partition("s] ")[2] for line in outcome.stdout.split("\n")]

    results, lines = run(0)
    assert {result["status"] for result in results} == {"pass", "fail"}
    assert run(1) == run(3) == (results, lines)


def test_command_loads_no_numeric_library_and_starts_no_idle_worker(kernels, tmp_path):
    kernels("sign_in('loaded')\ndef slow(x):\n time.sleep(0.01)\n return np.abs(x)\ncheck(slow)")
    program = (
        "import sys, opvet.cli\n"
        "assert opvet.cli.main(['check', 'k.py', '-j4'], standalone_mode=False) == 0\n"
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("loaded/*"))) == 1


@pytest.mark.parametrize(
    ("source", "arguments", "text"),
    [
        ("os._exit(3)", [], "the worker ended while loading k.py: exit code 3"),
        ("opvet.Check('reshape', sound)", [], "the kernel must take shape"),
        ("", ["--timeout", "0"], "not a positive number"),
    ],
)
def test_mistake_met_in_a_worker_exits_2(cli, kernels, source, arguments, text):
    kernels(source)
    outcome = cli("check", "k.py", *arguments, report=True)
    assert (outcome.code, outcome.stdout, outcome.statuses) == (2, "", {"check": "error"})
    assert text in outcome.stderr.splitlines()[0]
    assert "Traceback" not in outcome.stderr


def test_cells_that_no_worker_can_run_are_errors(cli, kernels):
    kernels("""
assert not os.path.exists("spoiled"), "only once"

def spoils(x):
    sign_in("spoiled")
    os._exit(1)

check(spoils, sound)
""")
    outcome = cli("check", "k.py", "-j1", report=True)
    assert list(outcome.statuses.values()) == ["crash", "error"]
    assert "only once" in outcome.report["results"][1]["message"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ended_command_leaves_no_worker_and_keeps_its_results(kernels, tmp_path, number):
    kernels("def hangs(x):\n meet(3)\ncheck(hangs, sound)")
    (scratch := tmp_path / "scratch").mkdir()
    report = tmp_path / "r.json"

    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    command = [sys.executable, "-m", "opvet", "check", "k.py", "-j2", "--json", report]
    env = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as process:
        try:
            until(lambda: report.exists() and any(tmp_path.glob("met/*")))
        finally:
            process.send_signal(number)
        printed = process.communicate(timeout=60)[0]
    if number == signal.SIGINT:
        assert process.returncode == 130
        assert b"abs:sound" in printed
    (worker,) = tmp_path.glob("met/*")

    def is_gone():
        try:
            return not Path(f"/proc/{worker.name}/cmdline").read_bytes()
        except OSError:
            return True

    until(is_gone)
    kept = json.loads(report.read_text())
    assert (kept["interrupted"], [each["status"] for each in kept["results"]]) == (True, ["pass"])
    assert not any(scratch.iterdir())


def test_poisoned_device_gets_a_new_worker(cli, kernels, toy):
    kernels("""
import toy_backend

def poisons(x):
    toy_backend.BACKEND.broken = x.dtype == np.float32
    assert not toy_backend.BACKEND.broken, "illegal address"
    return np.abs(x)

check(poisons, dtypes=["float32", "float64"], backend="toy")
""")
    outcome = cli("check", "k.py", "-j1", env=toy, report=True)
    assert list(outcome.statuses.values()) == ["fail", "pass"]
    assert "the device no longer works" in outcome.stdout


ON_CARDS = """
mask = os.environ.get("CUDA_VISIBLE_DEVICES", "no mask")
assert mask != os.environ.get("BAD_CARD")

def first(x):
    meet(int(os.environ["CARDS"]), mask)
    time.sleep(0.01)
    return np.abs(x)

def second(x):
    return first(x)

check(first, second, backend="toy", devices=["cuda"])
"""


@pytest.mark.parametrize(
    ("arguments", "env", "masks"),
    [
        (["--device", "cuda"], {}, {"GPU-a", "GPU-b"}),
        ([], {}, {"GPU-a", "GPU-b"}),
        (["--device", "cuda"], {"BAD_CARD": "GPU-b"}, {"GPU-a"}),
        (["--device", "cuda:0"], {}, {"no mask"}),
    ],
)
def test_device_without_an_index_spreads_over_the_cards(
    cli, kernels, toy, tmp_path, monkeypatch, arguments, env, masks
):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    kernels(ON_CARDS)
    env = {**toy, **env, "CARDS": str(len(masks))}
    outcome = cli("check", "k.py", *arguments, "-j2", env=env, report=True)
    assert outcome.statuses == {
        f"abs:{name}/toy/cuda:0/float32/eager": "pass" for name in ("first", "second")
    }
    assert {path.name for path in tmp_path.glob("met/*")} == masks
    cards = {result["details"].get("cards", ["no mask"])[0] for result in outcome.results.values()}
    assert cards == masks
    assert ("could not start on cuda:GPU-b" in outcome.stdout) == ("BAD_CARD" in env)


def test_outside_package_adds_a_backend_and_an_operator(cli, toy, tmp_path):
    # As if the frameworks were not installed, which also keeps this quick.
    for name in ("jax", "onnx", "onnxruntime", "paddle", "torch"):
        (tmp_path / "site" / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    selection = ["--backend", "installed", "--mode", "all", "--dtype", "float32"]
    outcome = cli("check", "halve", "abs", *selection, env=toy, report=True)
    assert outcome.statuses == {
        "halve/numpy/cpu/float32/eager": "unsupported",
        "halve/toy/cpu/float32/eager": "pass",
        "abs/numpy/cpu/float32/eager": "pass",
        "abs/toy/cpu/float32/eager": "fail",
    }
    assert "left out the paddle backend" in outcome.stdout
    assert "pip install paddlepaddle" in outcome.stdout
    assert cli("check", "abs", *selection, "--backend", "jax", env=toy).code == 2
