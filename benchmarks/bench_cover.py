"""opvet cover beside diff-cover, lcov, genhtml and fastcov, as whole processes.

usage: bench_cover.py [tracefiles] [branches] [growth] [build]

Ratios are of elapsed time, with CPU time beside them. Memory is the peak of the largest process.
Needs Debian's lcov, googletest, cmake and g++, and the dev extra.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import BIN, OPVET, compare, measure

GOOGLETEST = Path("/usr/src/googletest")
UNITS = 300
MEMORY_LIMIT = 150
GENERATE = sys.executable, Path(__file__).with_name("gen_trace.py")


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
    generate = *GENERATE, "--root", root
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


def branches(work):
    def with_branches(row):
        line, count = row.groups()
        counts = (count, "0") * 3 if int(count) else "-" * 6
        arms = (f"BRDA:{line},{n // 2},{n % 2},{taken}\n" for n, taken in enumerate(counts))
        return row[0] + "".join(arms) * (int(line) % 3 == 0)

    a, b, out = (work / name for name in ("a.info", "b.info", "out.info"))
    for number, path in enumerate((a, b), 1):
        run(*GENERATE, out, "--files", 900, "--run", number)
        with out.open() as plain, path.open("w") as stream:
            stream.writelines(re.sub(r"^DA:(\d+),(\d+)\n", with_branches, row) for row in plain)
    contest(
        "merge two with twice as many branches as lines",
        ["merge", a, b, "-o", out],
        [(10, ["lcov", "-q", "--rc", "lcov_branch_coverage=1", "-a", a, "-a", b, "-o", out])],
        work,
        repeats=3,
    )


def growth(work):
    """Time and memory must grow no faster than the job."""

    def show(job, *arguments, cwd=work):
        cost = measure([OPVET, "cover", *arguments], codes=(0, 9), cwd=cwd)
        print(
            f"{job}: {cost.wall:.3g} s, CPU {cost.cpu:.3g} s, {cost.megabytes:.0f} MB", flush=True
        )

    seed, data, diff = (work / name for name in ("seed.info", "data.info", "a.diff"))
    run(*GENERATE, seed, "--files", 900, "--root", work, "--diff", diff)
    for copies in (10, 100):
        # Written in pieces, since a child's peak memory starts from that of this process.
        with data.open("wb") as stream:
            for copy in range(copies):
                folder = b"/src/%d/" % copy if copy else b"/src/"
                with seed.open("rb") as pieces:
                    while piece := pieces.read(1 << 20) + pieces.readline():
                        stream.write(piece.replace(b"/src/", folder))
        size = f"{data.stat().st_size / 1e6:.0f} MB"
        show(f"gate, {size}", "gate", data, "--diff", diff, "--root", work)
        show(f"merge, {size}", "merge", data, "-o", os.devnull)
    for count in (1, 500, 5000):
        root = work / str(count)
        run("git", "init", "-q", root)
        author = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
        run("git", *author, "commit", "-q", "--allow-empty", "-m", "Start", cwd=root)
        with data.open("w") as stream:
            for index in range(count):
                name, text = (
                    (f"f{index}.py", "def f(x):\n    return x\n\n")
                    if index % 2
                    else (f"f{index}.cc", "int f(int x) {\n  return x;\n}\n")
                )
                (root / name).write_text(text * 7)
                lines = "".join(f"DA:{line},1\n" for line in range(21) if line % 3)
                stream.write(f"SF:/container/{name}\n{lines}end_of_record\n")
        run("git", "add", ".", cwd=root)
        show(f"gate, changed files: {count}", "gate", data, "--base", "HEAD", cwd=root)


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
    for part in (tracefiles, branches, growth, build):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as work:
                part(Path(work))


if __name__ == "__main__":
    main()
