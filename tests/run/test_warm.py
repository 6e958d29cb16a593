"""A warm start must be no different from a cold one."""

import subprocess
import sys
from pathlib import Path

import pytest

FRAMEWORK = """
import os
FLAG, STATE = os.environ.get("FLAG"), []
print("loading")
with open("imports", "a") as counter: counter.write("x")
"""


@pytest.fixture
def scripts(ctests, write):
    """Make a build folder whose tests start Python scripts as Paddle's do."""
    write("opvet.toml", 'run.preload = ["frame"]')

    def scripts(framework=FRAMEWORK, prefix="", properties="", **sources):
        write("build/frame.py", framework)
        for name, source in sources.items():
            write(f"build/{name}.py", source)
        command = f"cmake -E env FLAG=given {sys.executable} {prefix}"
        lines = [f"add_test({name} {command} {name}.py arg)" for name in sources]
        return ctests("\n".join([*lines, properties]))

    return scripts


def output(result):
    return Path(result["details"]["log"]).read_text()


def test_forks_share_one_import_and_nothing_else(run, scripts):
    source = """
        import frame, os
        assert frame.FLAG == "given" and not frame.STATE and "LEAK" not in os.environ
        frame.STATE.append(1)
        os.environ["LEAK"] = "1"
        os.chdir("/")
    """
    folder = scripts(a=source, b=source, c=source)
    assert run(folder, "-j1").code == 0
    assert (folder / "imports").read_text() == "x"


def test_idle_templates_make_way_for_others(run, scripts):
    names = "abcdefg"
    own = (f"set_tests_properties({name} PROPERTIES ENVIRONMENT N={name})" for name in names)
    source = """
        import frame, os, subprocess
        def ps(*options): return subprocess.check_output(["ps", *options], text=True).split()
        (opvet,) = ps("-o", "ppid=", str(os.getppid()))
        assert len(ps("-o", "pid=", "--ppid", opvet)) <= 1 + 4
    """
    folder = scripts(properties="\n".join(own), **dict.fromkeys(names, source))
    assert run(folder, "-j1").code == 0
    assert (folder / "imports").read_text() == "x" * len(names)


def test_each_card_has_its_own_import(run, scripts):
    framework = "import os\nSEEN = os.environ['HIP_VISIBLE_DEVICES']"
    folder = scripts(framework, **dict.fromkeys("abcdef", "import frame\nprint(frame.SEEN)"))
    for result in run(folder, devices="hip:4,5").results.values():
        assert (output(result).split(), result["details"]["warm"]) == (
            result["details"]["cards"],
            True,
        )


@pytest.mark.parametrize("name", ["frame", "numpy"])
def test_a_program_sees_and_does_the_same(run, scripts, write, name):
    """Under NumPy's name, the framework gets the brief shutdown."""
    write("build/numpy.py", FRAMEWORK)
    programs = dict(  # noqa: C408
        sees="""
            import frame, gc, os, signal, sys, builtins
            print(sys.argv, sys.orig_argv, sys.path, sys.flags, os.getcwd(), __file__)
            print(sorted(globals()))
            print(sorted(os.environ.items()), sorted(os.listdir("/proc/self/fd")), sys.stdin.read())
            print([signal.getsignal(n) for n in range(1, 32)], signal.set_wakeup_fd(-1))
            print(gc.isenabled(), builtins.__import__, os.getpgrp() == os.getpid())
        """,
        ends="""
            import frame, atexit, ctypes, os, sys
            class Last:
                def __del__(self): print("finalizer")
            last, unflushed = Last(), open("unflushed", "w")
            unflushed.write("kept")
            atexit.register(print, "python handler")
            sys.modules["alias"] = os
            libc = ctypes.CDLL(None)
            libc.strdup.restype = ctypes.c_void_p
            libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"c handler")), None)
        """,
        threads="""
            import frame, threading, time
            def spin():
                while True: time.time()
            threading.Thread(target=spin, daemon=True).start()
            threading.Thread(target=lambda: (time.sleep(0.05), print("late"))).start()
        """,
        spawns="""
            import frame, multiprocessing
            def square(n): return n * n
            if __name__ == "__main__":
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    print(pool.map(square, [3]))
        """,
        raises="import frame\ndef f(): raise KeyError(1)\nf()",
        says="import frame\nexit('farewell')",
        code="import frame\nexit(259)",
        dies="import frame, os\nos.abort()",
    )
    folder = scripts(prefix="-u -O", **{k: v.replace("frame", name) for k, v in programs.items()})
    seen = {}
    for start in ("--warm", "--cold"):
        results = run(folder, start).results
        assert {result["details"]["warm"] for result in results.values()} == {start == "--warm"}
        seen[start] = {n: (r["message"].split("\n")[0], output(r)) for n, r in results.items()}
        assert (folder / "unflushed").read_text() == "kept"
    assert seen["--warm"] == seen["--cold"]
    assert seen["--warm"]["ends"][1] == "loading\npython handler\nfinalizer\nc handler\n"


@pytest.mark.parametrize(
    ("framework", "cause"),
    [
        (
            "import threading, time\nthreading.Thread(target=time.sleep, args=[0.5]).start()",
            "thread",
        ),
        ("log = open('shared', 'w')", "opened"),
        ("import mmap\nbuffer = mmap.mmap(-1, 8)", "shared memory"),
        ("import random\nrandom.seed(1)", "random"),
        ("import numpy\nnumpy.random.seed(1)", "random"),
        ("import tempfile\nscratch = tempfile.TemporaryDirectory()", "temporary folder"),
        ("import tempfile\nscratch = tempfile.mkdtemp(dir='.')", "frame drew random"),
        ("import numpy\nown = numpy.random.default_rng()", "frame drew random"),
        ("import uuid\nname = uuid.uuid4()", "frame drew random"),
    ],
)
def test_an_unsafe_import_is_not_forked(run, scripts, framework, cause):
    outcome = run(scripts(framework, a="import frame"))
    assert (outcome.code, outcome.results["a"]["details"]["warm"]) == (0, False)
    assert cause in outcome.report["notes"][0]


def test_a_plugins_own_generators_start_as_they_would_cold(run, write):
    write(
        "lib/fake.py",
        """
        import random, tempfile
        fresh, fixed, folder = random.Random(), random.Random(), tempfile.gettempdir()
        fixed.seed(1)
        """,
    )
    for name in "abc":
        source = "import fake\ndef test_a(): print('got', fake.fresh.random(), fake.fixed.random())"
        write(f"tests/test_{name}.py", source)
    results = run("tests", env={"PYTHONPATH": "lib", "PYTEST_PLUGINS": "fake"}).results.values()
    assert [result["details"]["warm"] for result in results] == [True] * 3
    columns = zip(*(output(r).split("got")[1].split()[:2] for r in results), strict=True)
    assert [len(set(column)) for column in columns] == [3, 1]


def test_a_variable_set_before_the_import_is_seen(run, scripts, write):
    check = "import frame\nassert frame.FLAG == 'own'\n"
    write("build/helper.py", "import os\nos.environ['FLAG'] = 'own'")
    folder = scripts(
        direct=f"import os\nos.putenv('A', '')\nos.environ.update(FLAG='own')\n{check}",
        helped=f"import helper\n{check}",
    )
    write("hooked/conftest.py", "import os\ndef pytest_configure(): os.environ['FLAG'] = 'own'")
    write("hooked/test_h.py", f"{check}def test_a(): pass")
    outcome = run(folder, "hooked", env={"PYTHONPATH": str(folder)})
    assert [(r["status"], r["details"]["warm"]) for r in outcome.results.values()] == [
        ("pass", False)
    ] * 3


def test_a_local_module_is_not_hidden_by_an_imported_one(run, write):
    write("lib/frame.py", "import colorsys")
    write("opvet.toml", 'run.preload = ["frame"]')
    write("tests/colorsys.py", "MINE = True")
    write("tests/test_a.py", "import frame\ndef test_a(): assert frame.colorsys.MINE")
    assert run("tests", env={"PYTHONPATH": "lib"}).code == 0


def test_a_template_that_hangs_or_dies_is_the_tests_verdict(run, scripts):
    assert run(
        scripts("import time\ntime.sleep(60)", a="import frame"), "--timeout=0.3"
    ).statuses == {"a": "timeout"}
    assert run(scripts("import os\nos._exit(3)", a="import frame")).statuses == {"a": "fail"}


def test_pytest_and_unittest_commands_under_ctest_are_warm(run, ctests, write):
    write("opvet.toml", 'run.preload = ["frame"]')
    write("build/frame.py", "")
    write(
        "build/test_a.py",
        "import frame, unittest\nclass T(unittest.TestCase):\n def test_a(self): 1 / 0",
    )
    python = sys.executable
    folder = ctests(
        f"add_test(p {python} -m pytest test_a.py)\nadd_test(u {python} -m unittest test_a)"
    )
    for result in run(folder).results.values():
        assert (result["status"], result["details"]["warm"]) == ("fail", True)
        assert "ZeroDivisionError" in output(result)


def test_python_coverage_sees_the_imports(run, scripts):
    coverage = pytest.importorskip("coverage")
    folder = scripts("A = 1\nB = 2\n", "-m coverage run -p", a="import frame")
    assert run(folder).code == 0
    scripts("A = 1\nB = 2\n", a="import frame")
    (folder / "rc").write_text("[run]\nparallel = true")
    startup = {"COVERAGE_PROCESS_START": str(folder / "rc")}
    assert run(folder, env=startup).code == 0
    measured = []
    for path in folder.glob(".coverage.*"):
        data = coverage.CoverageData(path)
        data.read()
        measured += filter(None, [data.lines(str(folder / "frame.py"))])
    assert list(map(sorted, measured)) == [[1, 2]] * 2


@pytest.fixture
def instrumented(write):
    source = write("build/k.c", "int kernel(int n) {\n  return n + 1;\n}\n")
    subprocess.run(
        ["gcc", "--coverage", "-shared", "-fPIC", "k.c", "-ok.so"], cwd=source.parent, check=True
    )

    def calls():
        report = subprocess.check_output(
            ["gcov", "-t", "k.so-k.gcda"], cwd=source.parent, text=True
        )
        (source.parent / "k.so-k.gcda").unlink()
        return int(next(line for line in report.splitlines() if "return" in line).partition(":")[0])

    return calls


@pytest.mark.parametrize("name", ["frame", "torch"])
def test_gcov_counts_equal_a_cold_starts(run, scripts, write, instrumented, name):
    """The second framework stands for a coverage build of torch."""
    source = f"import {name}\n{name}.k.kernel(1)"
    folder = scripts(a=source, b=source)
    write(f"build/{name}.py", "import ctypes\nk = ctypes.CDLL('./k.so')\nk.kernel(0)")
    for start in ("--warm", "--cold"):
        assert run(folder, start).results["b"]["details"]["warm"] is (start == "--warm")
        assert instrumented() == 4


def test_real_frameworks(run, scripts, instrumented):
    pytest.importorskip("torch")
    source = """
        import ctypes, random
        import numpy.random, torch
        square = torch.ones(300, 300)
        print(random.random(), numpy.random.rand(), torch.rand(1).item())
        print((square @ square).sum().item())
    """
    folder = scripts(a=source, b=source, c=source + "    ctypes.CDLL('./k.so').kernel(1)")
    results = run(folder, "--timeout=60").results.values()
    assert [(result["status"], result["details"]["warm"]) for result in results] == [
        ("pass", True)
    ] * 3
    columns = zip(*(output(result).split() for result in results), strict=True)
    assert [len(set(column)) for column in columns] == [3, 3, 3, 1]
    assert instrumented() == 1


@pytest.mark.parametrize("start", ["--warm", "--cold"])
def test_a_test_can_be_interrupted_though_opvet_runs_in_the_background(cli, tmp_path, start):
    test = "import numpy, signal\ndef test(): assert signal.getsignal(2) != signal.SIG_IGN"
    (tmp_path / "test_a.py").write_text(test)
    assert cli(shell=f"trap '' INT; opvet run test_a.py --devices=cpu {start}").code == 0
