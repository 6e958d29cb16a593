"""opvet cover beside diff-cover, lcov, genhtml and fastcov, as whole processes.

usage: bench_cover.py [tracefiles] [build]

Ratios are of elapsed time, with CPU time beside them. Memory is the peak of the largest process.
Needs Debian's lcov, googletest, cmake and g++, and the dev extra.
"""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import BIN, OPVET, compare, measure

import opvet

GOOGLETEST = Path("/usr/src/googletest")
UNITS = 300
MEMORY_LIMIT = 150


def run(*command, cwd=None):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def find(name):
    return shutil.which(name, path=f"{BIN}{os.pathsep}{os.environ['PATH']}")


def contest(job, arguments, peers, cwd, repeats=5, memory_limit=None, memory_target=None):
    """Time one opvet command and each (target, command) peer."""
    ours = measure([OPVET, "cover", *arguments], repeats=repeats, codes=(0, 9), cwd=cwd)
    for target, (program, *options) in peers:
        if not find(program):
            print(f"{job}: opvet {ours.wall:.3g} s; {program} is absent, so there is no ratio")
            continue
        peer = measure([find(program), *options], cwd=cwd)
        compare(job, ours.wall, program, peer.wall, target)
        print(f"  CPU: {ours.cpu:.3g} s and {peer.cpu:.3g} s, {peer.cpu / ours.cpu:.1f}x")
        if memory_target:
            compare("  memory", ours.megabytes, program, peer.megabytes, memory_target, "MB")
    if memory_limit:
        verdict = "met" if ours.megabytes < memory_limit else "MISSED"
        print(f"  memory: {ours.megabytes:.0f} MB (limit {memory_limit} MB, {verdict})")


def tracefiles(work):
    root = work / "repo"
    generate = sys.executable, Path(__file__).with_name("gen_trace.py"), "--root", root
    run(*generate, work / "a.info", "--diff", work / "a.diff", "--sources")
    run(*generate, work / "b.info", "--run", "2")
    run("git", "init", "-q", cwd=root)
    run("git", "add", ".", cwd=root)
    a, b, diff, out = (work / name for name in ("a.info", "b.info", "a.diff", "out.info"))
    contest(
        "gate, 100 MB tracefile and 50 changed files",
        ["gate", a, "--diff", diff],
        [(20, ["diff-cover", a, "--diff-file", diff])],
        root,
        memory_limit=MEMORY_LIMIT,
    )
    contest(
        "extract a quarter",
        ["extract", a, "--include", "*/cinn/*", "-o", out],
        [(20, ["lcov", "-q", "--extract", a, "*/cinn/*", "-o", out])],
        root,
        memory_limit=MEMORY_LIMIT,
    )
    contest(
        "merge two",
        ["merge", a, b, "-o", out],
        [
            (10, ["lcov", "-q", "-a", a, "-a", b, "-o", out]),
            (3, ["fastcov", "-q", "-C", a, b, "--lcov", "-o", out]),
        ],
        root,
        repeats=3,
        memory_limit=MEMORY_LIMIT,
    )
    run(OPVET, "cover", "extract", a, "--include", "src/cinn/ir", "-o", out, cwd=root)
    contest(
        "HTML of 750 files",
        ["html", out, "-o", work / "ours"],
        [(2, ["genhtml", "-q", out, "-o", work / "theirs"])],
        root,
        repeats=3,
    )


def build(work):
    if not GOOGLETEST.is_dir() or not find("cmake"):
        print("build folders: googletest's sources or cmake are absent, so nothing is measured")
        return
    root, first, builds = work / "googletest", work / "first", work / "builds"
    shutil.copytree(GOOGLETEST, root)
    run("git", "init", "-q", cwd=root)
    run("git", "add", ".", cwd=root)
    flags = "-DCMAKE_CXX_FLAGS=--coverage -O0", "-Dgtest_build_samples=ON"
    run("cmake", "-S", root, "-B", first, *flags)
    run("cmake", "--build", first, "--parallel", os.cpu_count())
    for program in first.glob("googletest/sample*_unittest"):
        run(program)
    # Copies of the units that ran stand in for a larger build. fastcov would skip the others.
    ran = sorted(first.rglob("*.gcda"))
    for index in range(UNITS):
        counts = ran[index % len(ran)]
        copy = builds / str(index // len(ran)) / counts.relative_to(first)
        copy.parent.mkdir(parents=True, exist_ok=True)
        for suffix in (".gcda", ".gcno"):
            shutil.copy(counts.with_suffix(suffix), copy.with_suffix(suffix))
    path = "googletest/samples/sample1.cc"
    lines = (root / path).read_text().splitlines()
    added = "".join(f"+{line}\n" for line in lines)
    diff, out = work / "one.diff", work / "out.info"
    diff.write_text(f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,{len(lines)} @@\n{added}")
    fastcov = "fastcov", "-q", "-d", builds, "--lcov", "-o", out
    contest(
        f"gate, {UNITS} units and one changed .cc",
        ["gate", builds, "--diff", diff],
        [(10, [*fastcov, "--diff-filter", diff, "--diff-base-dir", root])],
        root,
    )
    contest(
        f"capture {UNITS} units (fastcov without branches, opvet with)",
        ["capture", builds, "-o", out],
        [(1, [*fastcov, "--include", root])],
        root,
        repeats=3,
        memory_target=10,
    )


def main():
    # An installed package has its bytecode, as the peers do.
    compileall.compile_dir(Path(opvet.__file__).parent, quiet=1)
    for part in (tracefiles, build):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as work:
                part(Path(work))


if __name__ == "__main__":
    main()
