"""What counts as a change to one function, to its whole file, or to the build."""

import pytest

from opvet.run.reach import outlines
from opvet.run.reach.changes import Changes

CPP = b"""
#include "a.h"
namespace n { const int table[] = {1}; int f(int x = 1) { return x + 2; /* } */ } }
constexpr int c() { return 3; }
__global__ void k(float *p) { p[0] = 4; }
const char *s() { return "a  b // c"; }
int m() {
#define FIVE 5
  return FIVE;
}
TEST(A, B) { check(6); }
"""
PYTHON = b"""
import triton
def outer():
    def inner(): return 1
    return 2
@triton.jit
def kernel(p): store(p, 3)
class A:
    x = 4
    def method(self): return 5
def test_a(): assert 6
"""


def changed(outline, source, old, new):
    assert old in source
    before, after = outline(source), outline(source.replace(old, new))
    if not before.has_frame_of(after):
        return "file"
    names = before.bodies.keys() | after.bodies.keys()
    return " ".join(n for n in sorted(names) if before.bodies.get(n) != after.bodies.get(n))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b"x + 2", b"x + 9", "int f(int x = 1)"),
        (b"/* } */", b"\n// other\n", ""),
        (b"a  b", b"a b", "const char *s()"),
        (b"// c", b"// d", "const char *s()"),
        (b"TEST(A, B)", b"TEST(A, C) { check(0); }\nTEST(A, B)", "TEST(A, C)"),
        (b"int m()", b"static int helper(int) { return 0; }\nint m()", "static int helper(int)"),
        (b"int m()", b"static int check(int) { return 0; }\nint m()", "file"),
        *((old, b"9", "file") for old in (b"1", b"3", b"4", b"5", b"a.h")),
    ],
)
def test_cpp(old, new, expected):
    assert changed(outlines.of_cpp, CPP, old, new) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b"1", b"9", ".outer.inner"),
        (b"2", b"9", ".outer"),
        (b"5", b"9", ".A.method"),
        (b"def test_a", b"class TestB:\n  def test_b(s): pass\ndef test_a", ".TestB .TestB.test_b"),
        (b"def test_a", b"@register\ndef test_b(): pass\ndef test_a", "file"),
        (b"return 5", b"yield 5", "file"),
        *((old, b"9", "file") for old in (b"3", b"4")),
    ],
)
def test_python(old, new, expected):
    assert changed(lambda text: outlines.of_python(text, True), PYTHON, old, new) == expected


def test_what_the_build_reads(write, commit_all, tmp_path):
    write("CMakeLists.txt", "add_custom_command(COMMAND python gen.py)\nadd_test(a run want.txt)")
    write("gen.py", "import names\nopen('ops.yaml')")
    write("meson.build", "files('other.txt')")
    write("a.c", '#include "table.def"')
    files = ["gen.py", "names.py", "ops.yaml", "table.def", "other.txt", "want.txt"]
    for name in files[1:]:
        write(name, "")
    commit_all()
    for by_cmake, count in ((True, 4), (False, 5)):
        changes = Changes(tmp_path, "HEAD", by_cmake=by_cmake)
        assert list(filter(changes.feeds_the_build, files)) == files[:count]
