"""Maps of real gcov builds under CTest."""

import shutil
import subprocess
from pathlib import Path

import pytest

from opvet.cover.formats import functions

LIB = """\
#include "lib.h"
int scale = 2;
int twice(int x) { return scale * x; }
int
three(void) {
  return 3;
}
int plus_three(int x) { return x + three(); }
int in_child(void) { return 7; }
int last_words(void) { return 8; }
"""
MAIN = """\
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include "lib.h"
static int dies(void) { int s; if (!fork()) _exit(last_words()); wait(&s); return s == 0; }
int main(int count, char **words) {
  switch (words[1][0]) {
    case 't': return twice(2) != 4;
    case 'p': return plus_three(1) != 4;
    case '3': return three() != 3;
    case 'c': return system("./main i");
    case 'i': return in_child() != 7;
    case 'd': return dies();
    case 'r': return fgetc(fopen("../input.txt", "r")) != '1';
  }
  return 0;
}
"""
HEADER = "int twice(int), three(void), plus_three(int), in_child(void), last_words(void);\n"
TESTS = {"twice": "t", "plus": "p", "three": "3", "child": "c", "dies": "d", "reads": "r"}


@pytest.fixture
def build(write, ctests, commit_all, run, tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")

    def build(level):
        for name, text in {"lib.c": LIB, "main.c": MAIN, "lib.h": HEADER, "input.txt": "1"}.items():
            write(name, text)
        write(".gitignore", "build\n")
        folder = ctests(
            **{name: f"./main {word}" for name, word in TESTS.items()},
            makes=("./main t", "FIXTURES_SETUP f"),
            uses=("./main x", "FIXTURES_REQUIRED f"),
        )
        command = f"gcc --coverage {level} ../lib.c ../main.c -o main"
        subprocess.run(command.split(), cwd=folder, check=True)
        commit_all()
        assert run("build", "-j1", "--write-map=build/map").code == 0

    return build


@pytest.fixture
def after(run, git, tmp_path):
    def after(name, old, new):
        path = tmp_path / name
        path.write_text(path.read_text().replace(old, new))
        outcome = run("build", "--base=HEAD", "--map=build/map")
        git("checkout", ".")
        return outcome

    return after


def test_functions_data_and_declarations(build, after, tmp_path):
    build("-O0")
    # Each process wrote its counters apart, and they were added up again.
    counted = subprocess.run(
        ["gcov", "-t", "main-lib.gcda"], cwd=tmp_path / "build", capture_output=True, text=True
    )
    assert " 2:    3:int twice" in counted.stdout
    assert " 2:    6:  return 3;" in counted.stdout

    def ran(*change):
        return set(after(*change).results)

    # The child of "dies" writes no counters, so that test runs for any change to the C code.
    assert ran("lib.c", "scale * x", "x * scale") == {"twice", "makes", "uses", "dies"}
    assert ran("lib.c", "return 3", "return 2 + 1") == {"plus", "three", "dies"}
    assert ran("lib.c", "return 7", "return 6 + 1") == {"child", "dies"}
    assert ran("input.txt", "1", "11") == {"reads"}
    assert len(ran("lib.c", "scale = 2", "scale = 1 + 1")) == 8
    assert len(ran("lib.h", "int twice", "extern int twice")) == 8
    nothing = after("lib.h", "int twice", "// Doubles.\nint twice")
    assert nothing.code == 5
    assert nothing.report["details"]["selection"]["left_out"] == 8


def test_a_function_that_was_inlined_away_still_chooses_its_callers(build, after, tmp_path):
    build("-O2")
    assert not functions.read_notes(str(Path(tmp_path, "build/main-lib.gcno"))).unoptimised
    ran = set(after("lib.c", "return 3", "return 2 + 1").results)
    assert "plus" in ran
    assert "reads" not in ran


def test_a_shell_that_kills_a_program_runs_for_any_change(build, after, write, run):
    write("stops.sh", "./main t; sleep 9 & kill $!")
    build("-O0")
    write("build/CTestTestfile.cmake", "add_test(stops sh ../stops.sh)\nadd_test(t ./main t)\n")
    assert run("build", "-j1", "--write-map=build/map").code == 0
    assert set(after("lib.c", "return 3", "return 2 + 1").results) == {"stops"}
