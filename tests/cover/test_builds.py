"""Real builds with GCC and Clang."""

import json
import re
import shutil
import struct
from collections import Counter
from pathlib import Path

import pytest

from opvet.cover.formats import units
from opvet.errors import UsageError

GOOGLETEST = Path("/usr/src/googletest/googletest")
HEADER = """\
    #ifndef UTIL_H
    #define UTIL_H
    template <class T> T twice(T x) {
      if (x > 3)
        return x;
      return x + x;
    }
    #endif
"""
BASE = {
    ".gitignore": "build\n",
    "src/util.h": HEADER,
    "src/main.cc": '#include "util.h"\nint op(int);\nint main() {\n  return op(twice(1)) - 2;\n}\n',
    "src/op.cc": "int op(int x) {\n  return x;\n}\n",
    "src/idle.cc": "int idle() {\n  return 1;\n}\n",
    "src/empty.cc": "extern int nothing;\n",
}
OP = "int op(int x) {\n  if (x < 0)\n    return -1;\n  return x;\n}\n"


def build(work, compiler="g++", env=None):
    folder = work.root / "build"
    folder.mkdir(exist_ok=True)
    sources = [f"../src/{name}.cc" for name in ("main", "op", "idle", "empty")]
    work.run(compiler, "--coverage", "-c", *sources, cwd=folder)
    work.run(compiler, "--coverage", "main.o", "op.o", "-o", "main", cwd=folder)
    work.run(folder / "main", env=env)
    return folder


@pytest.fixture(params=["g++", "clang++"])
def compiler(request, needs):
    needs(request.param, "gcov" if request.param == "g++" else "llvm-cov")
    return request.param


@pytest.fixture
def built(work, compiler):
    work.start(BASE)
    work.commit({"src/op.cc": OP})
    return build(work, compiler)


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def test_gate_and_capture_read_a_build_and_leave_it_as_it_was(work, built):
    before = snapshot(built)
    assert work.gate(built).counts == (2, 1, {"src/op.cc": [3]})
    assert work.gate(built / "op.gcda").counts == (2, 1, {"src/op.cc": [3]})
    text = work.export("capture", built)
    idle, op = (str(work.root / "src" / name) for name in ("idle.cc", "op.cc"))
    assert work.tagged(text)[idle] == {1: 0, 2: 0}
    assert work.tagged(text, "FNDA")[op] == {"_Z2opi": 1}
    assert sorted(work.tagged(text, "BRDA")[op].values()) == ["0", "1"]
    assert snapshot(built) == before


def test_changed_header_is_judged_by_the_unchanged_units_that_use_it(work, compiler):
    work.start(BASE)
    many = {f"docs/{n}.md": "Text.\n" for n in range(9)}
    work.commit({"src/util.h": HEADER.replace("x + x", "2 * x")})
    folder = build(work, compiler)
    assert work.gate(folder).counts == (1, 1, {})
    work.commit(many)
    assert work.gate(folder).counts == (1, 1, {})


def test_functions_that_the_compiler_never_emitted_are_missed(work, compiler):
    work.start(BASE)
    added = """\
    template <class T> T unused(T x) {
      return x;
    }
    constexpr int folded() { return 1; }
    #ifdef WITH_XPU
    inline int xpu() { return 2; }
    #endif
    #endif
"""
    work.commit({"src/util.h": HEADER.replace("    #endif\n", added)})
    answer = work.gate(build(work, compiler))
    assert (answer.code, answer.counts) == (9, (2, 0, {"src/util.h": [8, 9]}))
    assert answer.details["not_measurable"] == {"src/util.h": [11, 13]}


def test_source_edited_after_the_build_does_not_pass(work, built, compiler):
    if compiler == "g++":
        work.write({"src/op.cc": "// One.\n// Two.\n" + OP})
        work.gate(built).refused("stale", "holds no code")
    work.write({"src/op.cc": OP + "int more() {\n  return 2;\n}\n"})
    assert work.gate(built).details["covered"] == 0
    copy = shutil.copytree(built, work.out / "copy")
    assert work.gate(copy).details["uncompiled"] == {"src/op.cc": [6, 7]}


def test_initializers_in_headers_do_not_look_like_stale_data(work, compiler):
    work.start(BASE)
    work.commit({"src/op.cc": "#include <iostream>\n" + OP})
    folder = build(work, compiler)
    assert max(work.tagged(work.export("capture", folder))[str(work.root / "src/op.cc")]) <= 6
    work.export("merge", folder)
    for data in (folder, work.out / "written.info"):
        assert work.gate(data).counts == (2, 1, {"src/op.cc": [4]})


def test_counts_from_before_a_rebuild_are_stale(work, built, compiler):
    work.write({"src/op.cc": OP.replace("int op", "int spare() { return 1; }\nint op")})
    work.run(compiler, "--coverage", "-c", "../src/op.cc", cwd=built)
    work.gate(built).refused("op.gcda", "stale", "run the tests again")
    work.cover("capture", built, "-o", "x").refused("stale")


@pytest.mark.parametrize("name", ["op.gcda", "op.gcno"])
def test_truncated_unit_never_gives_a_wrong_count(work, built, compiler, name):
    whole, right = (built / name).read_bytes(), work.export("capture", built / name)
    for size in (0, 6, 30):
        (built / name).write_bytes(whole[:size])
        work.gate(built).refused(name, "truncated")
    for size in range(len(whole) - 60, len(whole) - 4, 4):
        # GCC's notes have no end marker, so a cut between two lists of lines cannot be seen.
        if (name, compiler) == ("op.gcno", "g++") and whole[:size].endswith(bytes(8)):
            continue
        (built / name).write_bytes(whole[:size])
        answer = work.cover("capture", built / name, "-o", "x.info")
        assert answer.code == 2 or Path("x.info").read_text() == right, size


def test_notes_cut_between_two_functions_are_refused(work, needs):
    needs("g++", "gcov")
    work.write(BASE)
    notes = build(work) / "main.gcno"
    whole = notes.read_bytes()
    notes.write_bytes(whole[: whole.index(bytes(8) + struct.pack("<I", 0x01000000)) + 8])
    work.cover("capture", notes, "-o", "x").refused("main.gcno", "truncated")


def test_counts_that_fit_two_builds_alike_are_ambiguous(work, built):
    shutil.copytree(built, work.out / "copy")
    stray = shutil.copy(built / "op.gcda", work.out)
    work.gate(built, work.out / "copy", stray).refused("ambiguous", "op.gcno")


def test_sources_under_another_top_folder_are_kept(work, needs):
    needs("g++", "gcov")
    work.write({"a.cc": 'int f() { return 1; }\n#line 1 "/elsewhere/b.h"\nint g() { return 2; }\n'})
    work.run("g++", "--coverage", "-c", work.root / "a.cc")
    files = work.tagged(work.export("capture", work.root))
    assert files == {str(work.root / "a.cc"): {1: 0}, "/elsewhere/b.h": {1: 0}}


def test_notes_of_later_compilers_may_end_with_other_records():
    header = b"oncg*24B" + struct.pack("<3I", 1, 0, 3) + b"/b\0" + struct.pack("<I", 1)
    notes = header + struct.pack("<5I", 0x01470000, 12, 1, 2, 3)
    assert units.check_notes(notes, "a.gcno")[0].release == "14.2"
    with pytest.raises(UsageError, match="truncated"):
        units.check_notes(notes[:-4], "a.gcno")


def test_gcov_of_another_compiler_is_named_with_both_versions(work, needs):
    needs("g++", "gcov")
    work.start(BASE)
    work.commit({"src/op.cc": OP})
    folder = build(work)
    installed = work.run("g++", "-dumpfullversion").strip()
    for name in ("op.gcda", "op.gcno"):
        content = (folder / name).read_bytes()
        (folder / name).write_bytes(content[:4] + b"*19C" + content[8:])
        work.gate(folder).refused("another compiler", "29.1", installed.rpartition(".")[0])
    work.gate(folder, "--gcov", "no-such-gcov").refused("cannot find no-such-gcov")


def test_gcov_that_fails_or_prints_nothing_is_no_pass(work, built):
    for command in ("false", "true"):
        work.gate(built, "--gcov", command).refused("op.gcno")


def test_unit_that_gcov_rejects_is_named_among_the_others(work, needs):
    needs("g++", "gcov")
    work.start({**BASE, "src/op.cc": OP})
    counts = build(work) / "op.gcda"
    content = bytearray(counts.read_bytes())
    # The checksum of the function's graph, which only gcov compares.
    content[re.search(rb"\0\0\0\x01[\x03\x0c]\0\0\0", content).end() + 8] ^= 1
    counts.write_bytes(content)
    work.cover("capture", counts.parent, "-o", "x").refused("op.gcno", "stale or damaged")


def test_counts_in_other_trees_are_paired_and_added(work, compiler):
    work.start(BASE)
    work.commit({"src/op.cc": OP})
    folder = build(work, compiler, env={"GCOV_PREFIX": str(work.out / "one")})
    work.run(folder / "main", env={"GCOV_PREFIX": str(work.out / "two")})
    alone = work.gate(folder)
    assert (alone.code, alone.details["covered"]) == (9, 0)
    assert "nothing in the build has run" in alone.output
    work.gate(work.out / "one").refused("no .gcno file goes with it")
    text = work.export("capture", folder, work.out / "one", work.out / "two")
    assert work.tagged(text)[str(work.root / "src/op.cc")][2] == 2


def test_build_from_another_place_is_mapped_and_another_project_is_refused(
    work, built, monkeypatch
):
    moved = work.out / "moved"
    monkeypatch.chdir(work.out)
    shutil.move(work.root, moved)
    assert work.gate(moved / "build", "--root", moved).counts == (2, 1, {"src/op.cc": [3]})
    work.root = work.out / "other"
    work.root.mkdir()
    work.start()
    work.commit({"lib/b.cc": work.code(2)})
    work.gate(moved / "build", "--root", work.root).refused("matches no path")


def test_file_that_the_build_leaves_out_has_no_data(work, built):
    work.git("branch", "-f", "main")
    work.commit({"src/forgotten.cc": work.code(2)})
    assert work.gate(built).details["no_data"] == ["src/forgotten.cc"]


def test_counts_on_googletest_equal_gcovs_and_lcovs(work, needs):
    needs("g++", "gcov", "lcov", "genhtml")
    if not GOOGLETEST.is_dir():
        pytest.skip("googletest's sources are not installed")
    names = "src/gtest-all", "src/gtest_main", "samples/sample1", "samples/sample3_unittest"
    sources = [f"{GOOGLETEST}/{name}.cc" for name in names]
    work.run("g++", "--coverage", f"-I{GOOGLETEST}", f"-I{GOOGLETEST}/include", "-c", *sources)
    work.run("g++", "--coverage", *work.root.glob("*.o"), "-pthread", "-o", "samples")
    work.run(work.root / "samples")
    ours = work.export("capture", work.root, "--root", GOOGLETEST)
    branches = "--rc", "lcov_branch_coverage=1"
    work.run("lcov", "-q", "-c", "-d", ".", *branches, "-o", "units.info")
    work.run("lcov", "-q", "-e", "units.info", f"{GOOGLETEST}/*", *branches, "-o", "lcov.info")
    # In handlers that never ran, lcov spells some untaken branches "0" where opvet has "-".
    texts = [text.replace(",-\n", ",0\n") for text in (ours, Path("lcov.info").read_text())]
    for tag in ("DA", "FNDA", "BRDA"):
        assert work.tagged(texts[0], tag) == work.tagged(texts[1], tag)
    expected = {}
    for document in map(
        json.loads, work.run("gcov", "-jt", *work.root.glob("*.gcno")).splitlines()
    ):
        for file in document["files"]:
            for line in file["lines"] if file["file"].startswith(str(GOOGLETEST)) else ():
                expected.setdefault(file["file"], Counter())[line["line_number"]] += line["count"]
    assert len(expected) > 20
    assert work.tagged(ours) == expected
    work.run("genhtml", "-q", "--branch-coverage", work.out / "written.info", "-o", "html")
