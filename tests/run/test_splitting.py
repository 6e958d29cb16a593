"""Long files over several cards, and ports for tests that take several."""

import importlib.util
import os
import socket
from types import ModuleType, SimpleNamespace

import pytest

from opvet.processes.ports import Rendezvous
from opvet.run.guest import bonds
from opvet.run.guest.board import OWNER, Board

CARDS = "cuda:0,1,2,3"
HEAD = """
    import os, random, time, unittest
    def work(name, seconds=0.3):
        with open("ran", "a") as log:
            print(name, os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], file=log)
        time.sleep(seconds)
"""
PLAIN = """
    import pytest
    @pytest.mark.parametrize("n", range(16))
    def test_plain(n): work(f"plain{n}")
"""


def processes(tmp_path, prefix=""):
    rows = [line.split() for line in (tmp_path / "ran").read_text().splitlines()]
    assert len({name for name, _, _ in rows}) == len(rows), "a test ran twice"
    return {(pid, card) for name, pid, card in rows if name.startswith(prefix)}


def test_a_first_run_is_split_and_what_belongs_together_stays_so(run, write, tmp_path):
    bound = """
    class TestClass:
        def test_1(self): work("class1")
        def test_2(self): work("class2")
    @pytest.fixture(scope="module")
    def shared(): work("fixture0", 0)
    def test_fixture_1(shared): work("fixture1")
    STEPS = []
    def test_global_1(): work("global1"); STEPS.append(1)
    def test_fixture_2(shared): work("fixture2")
    def test_global_2(): assert STEPS
    @pytest.mark.parametrize("x", [random.SystemRandom().random() for _ in range(3)])
    def test_random(x): work(f"random{x}", 0)
    def test_crash(): os.abort()
    """
    write("test_a.py", HEAD + PLAIN + bound)
    outcome = run("test_a.py", devices=CARDS)
    assert sorted(outcome.statuses.values()) == ["crash"] + ["pass"] * 25
    assert "failed in a file that was split" in outcome.stdout + outcome.stderr
    assert len({card for _, card in processes(tmp_path)}) > 1
    assert len(processes(tmp_path, "class")) == len(processes(tmp_path, "fixture")) == 1


def test_unittest_classes_are_shared_out(run, write, tmp_path):
    tests = "def test_1(s): work('{0}1', 0.3)\n        def test_2(s): work('{0}2', 0.3)"
    classes = (
        f"    class {n}(unittest.TestCase):\n        {tests.format(n)}\n" for n in "ABCDEFGH"
    )
    write("test_a.py", HEAD + "".join(classes))
    assert list(run("test_a.py", devices=CARDS).statuses.values()) == ["pass"] * 16
    assert len(processes(tmp_path)) > 1
    assert all(len(processes(tmp_path, name)) == 1 for name in "ABCDEFGH")


@pytest.mark.parametrize("cause", ["rule", "import"])
def test_a_file_stays_whole(run, write, tmp_path, cause):
    if cause == "rule":
        write("opvet.toml", '[[run.rule]]\nmatch = "test_a.py"\nwhole = true\n')
    once = '    os.mkdir("only-once")\n' * (cause == "import")
    write("test_a.py", HEAD + once + PLAIN)
    assert list(run("test_a.py", devices=CARDS).statuses.values()) == ["pass"] * 16
    assert len(processes(tmp_path)) == 1


@pytest.mark.parametrize(
    ("first", "second", "bound"),
    [
        ("os.environ['A'] = '1'", "os.getenv('A')", True),
        ("import sys; sys.a = 1", "pass", True),
        ("lib.seed()", "pass", True),
        ("lib.seed()", "lib.seed()", False),
        ("lib.put()", "lib.get()", True),
        ("lib.put()", "assert TABLE", True),
        ("BOX.fill()", "assert BOX.value", True),
        ("given['a'] = 1", "assert given", True),
        ("open('out.bin', 'w')", "open('out.bin')", True),
        ("open('in.bin')", "open('in.bin')", False),
        ("open(tmp_path / 'out.bin', 'w')", "open(tmp_path / 'out.bin')", False),
        ("lib.get(); os.remove('a')", "lib.get(); os.getcwd()", False),
        ("lib.Box().fill()", "lib.Box().fill()", False),
    ],
)
def test_shared_state_binds_tests(first, second, bound):
    lib, scope = ModuleType("lib"), {"os": os}
    source = "TABLE = {}\ndef put(): TABLE[1] = 1\ndef get(): return TABLE\n"
    source += "import os\ndef seed(): os.environ['SEED'] = '1'\n"
    source += "class Box:\n def fill(self): self.value = 1"
    exec(compile(source, "lib.py", "exec"), vars(lib))
    scope |= {"lib": lib, "TABLE": lib.TABLE, "BOX": lib.Box(), "KEPT": {}}
    source = f"def fixture(): return KEPT\ndef a(given): {first}\ndef b(given): {second}"
    exec(compile(source, "test_a.py", "exec"), scope)
    fixtures = {"given": [SimpleNamespace(func=scope["fixture"], scope="function")]}
    info = SimpleNamespace(name2fixturedefs=fixtures, argnames=["given"])
    items = [SimpleNamespace(function=scope[n], _fixtureinfo=info, iter_markers=list) for n in "ab"]
    assert bonds.units(bonds.of_items(items)) == ([[0, 1]] if bound else [[0], [1]])


def test_the_first_claim_holds(tmp_path):
    (tmp_path / "board").touch()
    owner, helper, late = (Board(str(tmp_path / "board")) for _ in range(3))
    assert owner.claim(OWNER, ["a"])
    assert not helper.claim("helper", ["a", "b"])
    assert helper.claim("helper", ["c"])
    assert (owner.claim(OWNER, ["b"]), owner.claim(OWNER, ["c"])) == (True, False)
    owner.close()
    assert not late.claim("late", ["d"])


def test_ports_that_are_given_out_or_in_use_are_passed_over():
    first, second = Rendezvous(0), Rendezvous(0)
    second.release()
    with socket.create_server(("127.0.0.1", second.port + 1)):
        third = Rendezvous(0)
    assert len({first.port, second.port, third.port}) == 3
    first.release()
    third.release()


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="torch is not installed")
def test_two_gloo_jobs_run_at_once(run, write):
    job = """
        import os, time
        import pytest, torch, torch.distributed as dist

        @pytest.mark.cards(2)
        def test_all_reduce():
            child = os.fork()
            dist.init_process_group("gloo", rank=int(not child), world_size=2)
            open("{0}", "w").close()
            while not os.path.exists("{1}"):  # Both hold their ports now.
                time.sleep(0.02)
            dist.all_reduce(total := torch.tensor({0}))
            if not child:
                os._exit(total.item() != 2 * {0})
            assert (total.item(), os.waitpid(child, 0)[1]) == (2 * {0}, 0)
    """
    write("test_1.py", job.format(1, 2))
    write("test_2.py", job.format(2, 1))
    write("opvet.toml", "[[run.rule]]\ncards = 2\n")
    env = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_PORT": "29500"}
    outcome = run(".", "--timeout=60", devices=CARDS, env=env)
    assert list(outcome.statuses.values()) == ["pass", "pass"], outcome.stdout
