"""A map of a real pytest project, and the tests that each kind of change then chooses."""

import gzip
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from opvet.run.reach import mapfile
from opvet.run.reach.choice import Choice

PROJECT = {
    "README.md": "About.\n",
    "pytest.ini": "[pytest]\npythonpath = .\n",
    "unused.py": "x = 1\n",
    "pkg/__init__.py": "",
    "pkg/idle.py": "def f():\n    return 1\n",
    "linted.py": "x = 1\n",
    "data/python.txt": "1",
    "data/shell.txt": "1",
    "data/unread.txt": "1",
    "late.py": "def make():\n    return 'late'\nVALUE = make()\n",
    "other.py": "LIMIT = 3\n",
    "lib.py": '''
        import collections, functools

        def at_import(): return "import"
        TABLE = at_import()
        def add(a, b=1):
            """Adds."""
            return a + b
        def unreached(): return "unreached"
        def below_lru(): return "lru"
        @functools.lru_cache
        def cached(): return below_lru()
        def below_global(): return "global"
        _made = None
        def once():
            global _made
            if _made is None:
                _made = below_global()
            return _made
        def below_instance(): return "instance"
        class Lazy:
            value = None
            def get(self):
                if self.value is None:
                    self.value = below_instance()
                return self.value
        ONE = Lazy()
        def below_default(): return "default"
        def by_default(kept={}):
            if not kept:
                kept[0] = below_default()
        KEPT = {}
        def fill(): KEPT[0] = "guard"
        def guard():
            if not KEPT:
                fill()
        class Loader:
            data = None
            def load(self): self.data = "method"
            def get(self):
                if not self.data:
                    self.load()
        LOADER = Loader()
        def below_variable(): return "variable"
        def variable():
            import os
            if "KEPT" not in os.environ:
                os.environ["KEPT"] = below_variable()
        def below_disk(): return "disk"
        def disk(file):
            if not file.exists():
                file.write_text(below_disk())
        def below_alias(): return "alias"
        def alias():
            kept = KEPT
            if 1 not in kept:
                kept[1] = below_alias()
        def below_class(): return "class"
        def below_type(): return "type"
        def below_setattr(): return "setattr"
        class Fresh:
            kept, one = {}, None
            def in_class(self):
                if not self.kept:
                    self.kept[0] = below_class()
            def in_type(self):
                if not self.one:
                    type(self).one = below_type()
        def by_setattr():
            if not hasattr(LOADER, "kept"):
                setattr(LOADER, "kept", below_setattr())
        def factory(): return "factory"
        MADE = collections.defaultdict(factory)
        class Gaps:
            def __getattr__(self, name): self.__dict__[name] = "getattr"
        GAPS = Gaps()
        def in_fixture(): return "fixture"
        def in_child(): return "child"
        def in_fork(): return "fork"
        def in_pool(): return "pool"
        def in_thread(): return "thread"
        def after_settrace(): return "settrace"
        def inspected(): return "inspected"
    ''',
    "tests/test_lib.py": """
        import multiprocessing, os, subprocess, sys, threading
        import pytest
        import lib

        @pytest.fixture(scope="module")
        def shared(): return lib.in_fixture()
        @pytest.fixture(scope="module")
        def pool():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                yield pool

        @pytest.mark.parametrize("n", [1])
        def test_add(n): assert lib.add(n) == n + 1
        def test_docstring(): assert lib.add.__doc__
        def test_lru_1(): assert lib.cached()
        def test_global_1(): assert lib.once()
        def test_instance_1(): assert lib.ONE.get()
        def test_fixture_1(shared): assert shared
        def test_python_data(): assert open("data/python.txt").read()
        def test_lru_2(): assert lib.cached()
        def test_global_2(): assert lib.once()
        def test_instance_2(): assert lib.ONE.get()
        def test_fixture_2(shared): assert shared
        @pytest.mark.parametrize("n", [0, 1], ids="ab")
        class TestKept:
            def test_default(self, n): lib.by_default()
            def test_guard(self, n): lib.guard()
            def test_method(self, n): lib.LOADER.get()
            def test_variable(self, n): lib.variable()
            def test_disk(self, n, tmp_path): lib.disk(tmp_path.parent / "kept")
            def test_alias(self, n): lib.alias()
            def test_class(self, n): lib.Fresh().in_class()
            def test_type(self, n): lib.Fresh().in_type()
            def test_setattr(self, n): lib.by_setattr()
        def test_code(): assert lib.inspected.__code__.co_code
        def test_child():
            env = {**os.environ, "PYTHONPATH": "."}
            subprocess.run([sys.executable, "-c", "import lib; lib.in_child()"], env=env)
        def test_fork():
            if not (pid := os.fork()):
                os._exit(not lib.in_fork())
            assert not os.waitpid(pid, 0)[1]
        def test_thread():
            (thread := threading.Thread(target=lib.in_thread)).start()
            thread.join()
        def test_settrace():
            sys.settrace(None)
            assert lib.after_settrace()
        def test_gap_1(): lib.MADE[0], lib.GAPS.a
        def test_gap_2(): lib.MADE[0], lib.GAPS.a
        def test_late_1(): import late
        def test_late_2(): import late
        def test_pool_1(pool): assert pool.apply(lib.in_pool)
        def test_pool_2(pool): assert pool.apply(lib.in_pool)
    """,
    "tests/test_other.py": """
        import os, subprocess, sys
        import pytest
        import other, pkg

        def test_limit():
            assert other.LIMIT
            subprocess.run([sys.executable, "-c", "open('linted.py').read()"], check=True)
        def test_shell(): assert not os.system("cat data/shell.txt")
        def test_isolated(): subprocess.run([sys.executable, "-I", "-c", "pass"], check=True)
        def test_fails(): assert False
        @pytest.mark.skip
        def test_skipped(): pass
    """,
}
ALWAYS = {"isolated", "fails", "skipped"}
GIT = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "VIRTUAL_ENV": ""}


def git(*words):
    subprocess.run([*GIT, *words], check=True, capture_output=True)


def opvet(*words):
    command = [sys.executable, "-m", "opvet", "run", "tests", "-j1", "--devices=cpu", *words]
    return subprocess.run(command, env=os.environ | ENV, capture_output=True, text=True)


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    root = tmp_path_factory.mktemp("reach")
    for name, text in PROJECT.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(textwrap.dedent(text))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        for words in (["init"], ["add", "."], ["commit", "-m", "base"], ["tag", "base"]):
            git(*words)
        done = opvet("--write-map", "tests.map")
    assert "wrote the map of 45 tests" in done.stdout + done.stderr, done.stdout + done.stderr
    return root


@pytest.fixture
def project(mapped, monkeypatch):
    monkeypatch.chdir(mapped)
    yield mapped
    git("add", "-A", ":!tests.map")
    git("reset", "--hard", "base")


def edit(path, old, new):
    text = Path(path).read_text() if old else ""
    assert old in text
    Path(path).write_text(text.replace(old, new))


class File(SimpleNamespace):
    has_cases, after, cleanups, auxiliary = True, (), (), False
    __hash__ = object.__hash__

    def interpreter(self):
        return None


def chosen(base="base", maps=("tests.map",)):
    """Return the mapped cases that run beside ALWAYS, or why everything does."""
    (part,) = mapfile.read(Path("tests.map"))
    files = {File(id=test.id): test.cases for test in part.tests}
    choice = Choice(list(map(Path, maps)), base, part.terms, list(files))
    names = {
        case.removeprefix("test_")
        for file, cases in files.items()
        for case in cases
        if choice.needs(file) and choice.reason(file, f"{file.id}::{case}")
    }
    assert names >= ALWAYS
    return choice.everything or names - ALWAYS


@pytest.mark.parametrize(
    ("old", "tests"),
    [
        ("a + b", "add[1]"),
        ('"unreached"', ""),
        ('"lru"', "lru_1 lru_2"),
        ('"global"', "global_1 global_2"),
        ('"instance"', "instance_1 instance_2"),
        ('"fixture"', "fixture_1 fixture_2"),
        ('"child"', "child"),
        ('"fork"', "fork"),
        ('"pool"', "pool_1 pool_2"),
        ('"thread"', "thread"),
        ('"settrace"', "settrace"),
        ('"inspected"', "code"),
        ('"""Adds."""', "add[1] docstring"),
    ],
)
def test_a_function_chooses_the_tests_that_depend_on_it(project, old, tests):
    edit("lib.py", old, old.replace("Adds", "Sums") if "Adds" in old else f"({old}) * 2")
    assert chosen() == set(tests.split())


@pytest.mark.parametrize(
    "place", ["default", "guard", "method", "variable", "disk", "alias", "class", "type", "setattr"]
)
def test_a_kept_result_chooses_its_later_users(project, place):
    edit("lib.py", f'"{place}"', "1")
    assert chosen() == {f"TestKept::test_{place}[{n}]" for n in "ab"}


@pytest.mark.parametrize("place", ["factory", "getattr"])
def test_what_fills_a_gap_chooses_the_tests_that_find_it_filled(project, place):
    edit("lib.py", f'"{place}"', "1")
    assert chosen() >= {"gap_1", "gap_2"}


def test_prose_that_is_gone_chooses_everything(project):
    git("mv", "README.md", "ABOUT.md")
    assert chosen().startswith("README.md is gone")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('return "unreached"', "await x"),
        ('"import"', "1"),
        ("b=1", "b=2"),
        ("ONE =", "TWO = ONE ="),
        ("def once", "def once("),
    ],
)
def test_what_runs_at_import_chooses_all_that_import_it(project, old, new):
    edit("lib.py", old, new)
    assert len(chosen()) == 40
    assert "limit" not in chosen()


@pytest.mark.parametrize(
    ("path", "old", "new", "tests"),
    [
        ("lib.py", "ONE =", "# A comment.\n\nONE =", ""),
        ("lib.py", "a + b", "(a + b)", "add[1]"),  # Its coverage is owed.
        ("README.md", "About", "On", ""),
        ("linted.py", "1", "1  # Read as text.", "limit"),
        ("pkg/idle.py", "1", "2", ""),
        ("report.json", "", "{}", ""),
        ("data/python.txt", "1", "2", "python_data"),
        ("data/shell.txt", "1", "2", "limit shell"),
        ("late.py", "'late'", "'later'", "late_1 late_2 pool_1 pool_2"),
        ("tests/test_lib.py", '"n", [1]', '"n", [1, 2]', "add[1]"),
    ],
)
def test_other_changes_that_can_be_placed(project, path, old, new, tests):
    edit(path, old, new)
    assert chosen() == set(tests.split())


@pytest.mark.parametrize("path", ["pytest.ini", "unused.py", "data/unread.txt", "conftest.py"])
def test_what_cannot_be_placed_chooses_everything(project, path):
    edit(path, "", "# changed\n")
    assert chosen().startswith(f"{path} changed")


def test_changes_between_the_map_and_the_base_count(project):
    edit("lib.py", '"child"', "1")
    git("commit", "-am", "after the map")
    edit("lib.py", '"fork"', "1")
    assert chosen("HEAD") == {"child", "fork"}


def test_an_unusable_map_chooses_everything(project, tmp_path):
    whole = Path("tests.map").read_bytes()
    part = json.loads(gzip.decompress(whole))

    def packed(**changes):
        return gzip.compress(json.dumps(part | changes).encode())

    for content, cause in [
        (None, "cannot read"),
        (b"", "it is empty"),
        (b"text", "not a map"),
        (whole[:-20], "truncated"),
        (packed(schema=2), "schema 2"),
        (packed(commit="0" * 40), "not in this clone"),
        (packed(tests=[]), "tests that it does not have"),
        (packed(terms=part["terms"] | {"kind of card": "hip"}), 'kind of card was "hip"'),
    ]:
        if content is not None:
            (tmp_path / "map").write_bytes(content)
        assert cause in chosen(maps=[tmp_path / "map"])


def test_the_command_runs_reached_and_new_tests_and_says_why(project, tmp_path):
    edit("lib.py", "a + b", "a - b")
    edit("tests/test_lib.py", "def test_code", "def test_new(): pass\ndef test_code")
    done = opvet("--base=base", "--map=tests.map", f"--json={tmp_path}/r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    why = {r["id"].partition("::test_")[2]: r["details"]["chosen"] for r in report["results"]}
    assert done.returncode == 8
    assert why.keys() == {"add[1]", "new", *ALWAYS}
    assert why["add[1]"] == "it reaches add in lib.py"
    assert why["fails"] == "its status was fail when the map was made"
    assert report["details"]["selection"] == {"left_out": 41, "everything": None}


def test_maps_of_shards_join(project, tmp_path):
    for name in ("lib", "other"):
        opvet("-R", f"test_{name}.py", f"--write-map={tmp_path}/shards/{name}")
    joined = b"".join(path.read_bytes() for path in (tmp_path / "shards").iterdir())
    (tmp_path / "joined").write_bytes(joined)
    edit("lib.py", '"child"', "1")
    assert chosen(maps=[tmp_path / "shards"]) == chosen(maps=[tmp_path / "joined"]) == {"child"}
    assert chosen(maps=[tmp_path / "shards/lib"]) == {"child", "limit", "shell"}


def test_a_map_replaces_no_other_file(project):
    done = opvet("--write-map=lib.py")
    assert (done.returncode, "not a map" in done.stderr) == (2, True)


def test_a_map_needs_a_revision(project):
    done = opvet("--map=tests.map")
    assert (done.returncode, "--map needs the revision" in done.stderr) == (2, True)
