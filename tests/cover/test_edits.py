"""Sources that were edited after the build, and checkouts that only look so."""

import os
import shutil
import sys
import time

import pytest

MAIN = "int f(int x) {\n  return x + 1;\n}\nint main() {\n  return f(-1);\n}\n"
CHANGED = MAIN.replace("x + 1", "1 + x")


@pytest.fixture(params=["g++", "clang++"])
def build(request, work, needs):
    """Start a change to a.cc. The result compiles it in the folder build, and may run it."""
    needs(request.param, "gcov" if request.param == "g++" else "llvm-cov")
    work.start({"a.cc": MAIN, ".gitignore": "build\n"})
    work.commit({"a.cc": CHANGED})
    (folder := work.root / "build").mkdir()

    def make(name="a", run=True):
        work.run(request.param, "--coverage", "-c", "../a.cc", "-o", f"{name}.o", cwd=folder)
        work.run(request.param, "--coverage", f"{name}.o", "-o", name, cwd=folder)
        if run:
            work.run(folder / name)

    return make


def edit(work, files):
    # File times advance in ticks.
    time.sleep(0.02)
    work.write(files)


def test_a_line_edited_after_the_build_is_not_covered(work, build):
    build()
    assert work.gate("build").code == 0
    edit(work, {"a.cc": MAIN.replace("x + 1", "x * 77")})
    answer = work.gate("build", "--min", "0")
    assert (answer.code, answer.counts) == (9, (1, 0, {"a.cc": [2]}))
    assert "a.cc:2: stale data: the file was edited after" in answer.output
    for job in ("capture", "html"):
        work.cover(job, "build", "-o", work.out / job).refused("a.cc: stale data")


def test_a_rebuild_does_not_renew_the_counts(work, build):
    build()
    edit(work, {"a.cc": MAIN.replace("x + 1", "x - 1")})
    build(run=False)
    assert work.gate("build").code in (2, 9)


def test_a_target_that_is_no_longer_built_gives_no_credit_and_no_alarm(work, build):
    build("old")
    edit(work, {"a.cc": MAIN.replace("x + 1", "+x + 1")})
    build(run=False)
    assert work.gate("build").counts == (1, 0, {"a.cc": [2]})
    work.run("build/a")
    assert work.gate("build").code == 0


def test_a_time_in_the_future_is_cured_by_a_build(work, build):
    os.utime(work.root / "a.cc", (2**32, 2**32))
    build()
    assert work.gate("build").code == 0


@pytest.mark.parametrize("how", ["unpacked", "moved"])
def test_a_fresh_clone_at_the_same_path_is_not_an_edit(work, build, how):
    build()
    archive = shutil.make_archive(work.out / "build", "tar", work.root / "build")
    time.sleep(0.02)
    if how == "unpacked":
        shutil.rmtree(work.root / "build")
        work.write({"a.cc": CHANGED})
        work.run("mkdir", "build")
        work.run("tar", "xf", archive, "-C", "build")
    else:
        old = work.root.rename(work.out / "old")
        work.run("git", "clone", "-q", old, work.root, cwd=work.out)
        work.git("branch", "main", "origin/main")
        (old / "build").rename(work.root / "build")
    assert work.gate(work.root / "build", "--root", work.root).code == 0


def test_a_checkout_elsewhere_is_not_an_edit(work, build):
    build()
    time.sleep(0.02)
    work.git("worktree", "add", "-q", "--detach", work.out / "other")
    assert work.gate("build", "--root", work.out / "other").code == 0


@pytest.mark.parametrize("data", [".coverage", "coverage.xml", "coverage.lcov"])
def test_python_edited_after_its_tests_is_not_covered(work, data):
    work.start({"a.py": "x = 1\n"})
    work.write({"a.py": "x = 2\n"})
    for words in (["run", "a.py"], ["xml"], ["lcov"]):
        work.run(sys.executable, "-m", "coverage", *words)
    assert work.gate(data).code == 0
    edit(work, {"a.py": "x = 1 / 0\n"})
    assert work.gate(data).counts == (1, 0, {"a.py": [1]})


@pytest.mark.parametrize("form", ["xml", "lcov"])
@pytest.mark.parametrize("edited", ["x = 1 / 0\ny = 3\n", "x = 1 / 0\n\ny = 3\n"])
def test_converting_python_data_after_an_edit_does_not_renew_it(work, form, edited):
    work.start({"a.py": "x = 1\ny = 3\n"})
    work.run(sys.executable, "-m", "coverage", "run", "a.py")
    edit(work, {"a.py": edited})
    work.run(sys.executable, "-m", "coverage", form)
    answer = work.gate(f"coverage.{form}")
    assert (answer.code, "/.coverage" in answer.output) == (9, True)


@pytest.mark.parametrize("place", [".tox/.coverage", "../out/.coverage"])
def test_old_counters_cast_no_doubt_on_a_report_of_newer_ones(work, place):
    work.start({"a.py": "if 0 > len(''):\n    y = 3\n"})
    work.run(sys.executable, "-m", "coverage", "run", "a.py")
    edit(work, {"a.py": "if 1 > len(''):\n    y = 3\n"})
    for words in (["run", f"--data-file={place}", "a.py"], ["xml", f"--data-file={place}"]):
        work.run(sys.executable, "-m", "coverage", *words)
    assert work.gate("coverage.xml").code == 0


def test_a_tracefile_that_is_captured_after_an_edit_is_not_fresh(work, build):
    build()
    captured = work.export("capture", "build")
    assert work.gate(work.data(captured)).code == 0
    edit(work, {"a.cc": MAIN.replace("x + 1", "x * 77")})
    answer = work.gate(work.data(captured))
    assert (answer.code, "/build/a.gc" in answer.output) == (9, True)


def test_a_build_in_a_container_is_dated_too(work, needs):
    needs("g++", "gcov")
    work.start({"a.cc": MAIN, ".gitignore": "build\n"})
    work.commit({"a.cc": CHANGED})
    (work.root / "build").mkdir()
    flags = ["--coverage", f"-fprofile-prefix-map={work.root}=/mounted"]
    work.run("g++", *flags, work.root / "a.cc", "-o", "build/a")
    work.run("build/a")
    assert work.gate("build").code == 0
    edit(work, {"a.cc": MAIN.replace("x + 1", "x * 77")})
    assert work.gate("build").counts == (1, 0, {"a.cc": [2]})


def test_data_from_elsewhere_may_precede_a_checkout_but_not_an_edit(work, monkeypatch):
    work.start({"a.cc": MAIN})
    work.commit({"a.cc": CHANGED})
    work.git("checkout", "-q", "main")
    data = work.trace({"/runner/a.cc": {1: 1, 2: 1}})
    time.sleep(0.02)
    work.git("checkout", "-q", "topic")
    assert work.gate(data).code == 0
    edit(work, {"a.cc": MAIN.replace("x + 1", "x * 77")})
    assert work.gate(data).code == 9
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{int(time.time()) + 5} +0000")
    work.commit()
    assert work.gate(data).code == 9


@pytest.mark.parametrize("job", ["merge", "extract"])
def test_rewriting_stale_data_does_not_renew_it(work, build, job):
    build()
    captured = work.root / "build" / "all.info"
    work.cover("capture", "build", "-o", work.out / "all.info")
    shutil.copy(work.out / "all.info", captured)
    edit(work, {"a.cc": MAIN.replace("x + 1", "x * 77")})
    for data in ("build", captured):
        work.cover(job, data, "-o", work.out / "new.info").refused("edited after", "a.cc")


def test_pages_that_cannot_be_written_leave_no_earlier_summary(work, build):
    build()
    pages = ["html", "build", "-o", work.out]
    assert work.cover(*pages).code == 0
    edit(work, {"a.cc": MAIN.replace("x + 1", "x * 77")})
    work.cover(*pages).refused("stale data")
    assert "could not run: a.cc: stale data" in (work.out / "index.html").read_text()
    (work.out / "index.html").write_text("someone else's")
    work.cover(*pages).refused("stale data")
    assert (work.out / "index.html").read_text() == "someone else's"
