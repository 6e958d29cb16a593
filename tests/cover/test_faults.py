"""Limits, faults of the machine, and ways to pass without judging the change."""

import gzip
import os
import signal
import subprocess
import sys

import pytest

from opvet import compression
from opvet.cover import export, html, parallel
from opvet.cover.formats import tracefile
from opvet.errors import UsageError

RECORD = "SF:{}\nDA:1,{}\nend_of_record\n"


@pytest.mark.parametrize("job", ["capture", "merge", "extract"])
def test_output_never_replaces_an_input(work, job):
    data = work.trace({"a.cc": {1: 1}})
    before = data.read_bytes()
    os.link(data, work.root / "alias.info")
    for given, output in ((data, data), (work.out, data), (data, "alias.info")):
        work.cover(job, given, "-o", output).refused("both an input and the output")
    assert data.read_bytes() == before


def test_output_is_compressed_if_its_name_says_so(work):
    packed = work.root / "all.info.gz"
    assert work.cover("merge", work.trace({"a.cc": {1: 3}}), "-o", packed).code == 0
    assert work.tagged(gzip.decompress(packed.read_bytes()).decode()) == {"a.cc": {1: 3}}


@pytest.mark.parametrize("joint", ["", "\n  ", "\n\ufeff"])
def test_record_is_found_however_two_files_were_joined(work, joint):
    data = work.data(RECORD.format("a.cc", 1).rstrip() + joint + RECORD.format("b.cc", 2))
    assert work.tagged(work.export("extract", data, "--include", "b.cc")) == {"b.cc": {1: 2}}


@pytest.mark.parametrize(
    ("encoding", "ending", "cause"), [("utf-16", "\r\n", "PowerShell"), ("utf-8", "\r", "CR alone")]
)
def test_tracefile_in_another_form_is_named(work, encoding, ending, cause):
    text = ("TN:\n" + RECORD.format("a.cc", 1)).replace("\n", ending)
    work.cover("merge", work.data(text.encode(encoding)), "-o", "x").refused(cause)


def test_record_that_starts_inside_an_unwanted_one_is_refused(work):
    data = work.data(RECORD.format("a.cc", 1) + "SF:b.cc\nDA:1," + RECORD.format("a.cc", 1))
    work.cover("extract", data, "--include", "a.cc", "-o", "x").refused("data.info:5")


def test_tracefile_that_is_replaced_while_it_is_read_is_refused(work):
    path = work.data(RECORD.format("a.cc", 0))
    (entry,) = tracefile.Tracefile(path, "data", []).entries(bool)
    work.data(RECORD.format("b.cc", 1), "new.info").replace(path)
    with pytest.raises(UsageError, match="changed while"):
        entry.load(path)


def test_compressed_input_and_records_have_limits(work, monkeypatch):
    monkeypatch.setattr(compression, "_FREE", 1 << 20)
    text = b"SF:a.cc\n" + b"\n" * (4 << 20)
    work.cover("merge", work.data(gzip.compress(text), "a.gz"), "-o", "x").refused("500 times")
    monkeypatch.setattr(tracefile, "_LARGEST_RECORD", 1 << 20)
    work.cover("merge", work.data(text), "-o", "x").refused("data.info:1", "too large")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("<a>" * 64, "64 deep"),
        ("<a b='" + "x" * (10 << 20), "8 MiB"),
        ("<source>" + "x\n" * 40_000, "64 KiB"),
        (
            "<class filename='a'>"
            + "<line number='1' hits='1' condition-coverage='(0/9999)'/>" * 20,
            "more branches",
        ),
        ("<class filename='a&#10;DA:1,1'/>", "line break"),
    ],
    ids=["depth", "tag", "source", "branches", "name"],
)
def test_xml_has_limits(work, body, cause):
    work.cover("merge", work.data(f"<coverage>{body}", "c.xml"), "-o", "x").refused(cause)


def test_large_diff_and_deep_reviews_are_refused(work):
    data, patch = work.trace({"a.cc": {1: 1}}), work.data("", "a.diff")
    reviews = work.data('[{"x":' + "[" * 100_000, "reviews.json")
    work.cover("gate", data, "--diff", patch, "--reviews", reviews).refused("reviews.json")
    os.truncate(patch, 2**30 + 1)
    work.cover("gate", data, "--diff", patch).refused("1 GiB")


@pytest.fixture
def forking(monkeypatch):
    monkeypatch.setattr(export, "_SHARE", 10)
    monkeypatch.setattr(parallel, "cores", lambda: 3)
    monkeypatch.setattr(parallel.threading, "active_count", lambda: 1)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize("killed", [False, True])
def test_forks_change_neither_records_nor_notes_nor_errors(work, forking, monkeypatch, killed):
    parent, lines, seen = os.getpid(), export._lines, []

    def render(coverage, name, job):
        seen.append(name)
        if killed and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return lines(coverage, name, job)

    monkeypatch.setattr(export, "_lines", render)
    text = "".join(RECORD.format(f"{n}.cc", n) for n in range(8)) + RECORD.format("9.cc", -1)
    merged = work.tagged(work.export("merge", work.data(text)))
    assert list(merged.items()) == [(f"{n}.cc", {1: n % 9}) for n in (*range(8), 9)]
    assert len(seen) == (9 if killed else 3)
    assert "negative" in work.said
    assert "9 source files" in work.said
    work.cover("merge", work.data(text.replace("-1", "x")), "-o", "x").refused("data.info:26")


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_forks_write_the_same_pages_and_notes(work, forking, monkeypatch):
    data = work.data("".join(RECORD.format(f"{n}.cc", 7 - n) for n in range(9)))

    def pages(name):
        assert work.cover("html", data, "-o", work.root / name).code == 0
        return {path.name: path.read_text() for path in (work.root / name).rglob("*.html")}

    alone, seen, add = pages("alone"), [], html._add_whole
    monkeypatch.setattr(html, "_FEWEST_IN_A_SHARE", 1)
    monkeypatch.setattr(html, "_add_whole", lambda *given: seen.append(given) or add(*given))
    assert pages("forked") == alone
    assert (len(alone), len(seen)) == (10, 3)
    assert "negative" in alone["index.html"]


@pytest.mark.parametrize("killed", [False, True])
def test_full_disk_or_kill_while_writing_keeps_the_earlier_output(work, killed):
    earlier = work.data("TN:earlier", "out.txt")
    data = work.trace({"a.cc": dict.fromkeys(range(1, 2000), 1)})
    # Past the limit, a write fails or the signal ends the process.
    program = f"""if True:
        import resource, signal, sys
        from opvet.cli import main
        sys.dont_write_bytecode = True
        signal.signal(signal.SIGXFSZ, signal.SIG_{"DFL" if killed else "IGN"})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        main()"""
    command = [sys.executable, "-c", program, "cover", "merge", data, "-o", earlier]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == (-signal.SIGXFSZ if killed else 2)
    assert killed or b"File too large" in done.stderr
    assert earlier.read_text() == "TN:earlier"


@pytest.mark.parametrize("context", ["-U0", "-U3"])
@pytest.mark.parametrize("name", ["a.cc", "new.cc"])
def test_reversed_diff_is_no_deletion(work, name, context):
    work.start({"a.cc": work.code(3)})
    work.commit({name: work.code(5)})
    data = work.trace({"a.cc": {2: 1}})
    patch = work.data(work.git("diff", context, "HEAD", "main") + "\n", "a.diff")
    work.cover("gate", data, "--diff", patch).refused(name, "reversed")
    work.git("checkout", "-q", "main")
    assert work.cover("gate", data, "--diff", patch).code == 0


def test_clone_without_a_checkout_is_no_deletion(work):
    work.start()
    work.commit({"a.cc": work.code(2)})
    clone = work.out / "clone"
    work.git("clone", "-q", "--no-checkout", work.root, clone)
    data = work.trace({"a.cc": {2: 0}})
    work.cover("gate", data, "--base", "origin/main", "--root", clone).refused("checked out")


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        (b"Only in new: a.cc\n", "diff -ruN"),
        (b"Binary files old/a.cc and new/a.cc differ\n", "which of its lines"),
        ("--- /dev/null\r\n+++ b/a.cc\r\n@@ -0,0 +1 @@\r\n+f();".encode("utf-16"), "PowerShell"),
        (b"--- a/a.cc\n+++ b/a.cc\n@@ -1,0 +999999999 @@\n+f();\n", "9,999,999"),
    ],
)
def test_source_that_a_diff_only_hints_at_is_not_passed_over(work, extra, cause):
    work.write({"a.cc": work.code(2)})
    patch = work.data(b"--- old/x.md\n+++ new/x.md\n@@ -0,0 +1 @@\n+Text.\n" + extra, "a.diff")
    work.cover("gate", work.trace({"a.cc": {2: 0}}), "--diff", patch).refused(cause)


def test_python_statements_that_are_all_newer_than_the_data_are_missed(work):
    work.start({"a.py": "x = 1\n"})
    work.commit({"a.py": "x = 1\ny = 2\n"})
    answer = work.gate(work.trace({"a.py": {1: 1}}))
    assert (answer.code, answer.counts) == (9, (1, 0, {"a.py": [2]}))


def test_statement_added_after_the_build_earns_no_other_lines_count(work, needs):
    needs("gcc", "gcov")
    macros = "#define end_fn return 1; }\nint f() {\n  int y = 1;\nend_fn\n"
    source = macros + "int main() {\n  int x = 0;\n  return x;\n}\n"
    work.start()
    work.commit({"a.c": source})
    work.run("gcc", "--coverage", work.root / "a.c", "-o", "a", cwd=work.out)
    work.run(work.out / "a")
    assert work.gate(work.out).code == 9
    work.write({"a.c": source.replace("  return x", "  x += f();\n  return x")})
    work.gate(work.out).refused("a.c:8", "stale")


def test_capture_says_when_it_could_apply_no_markers(work):
    work.export("capture", work.trace({"/elsewhere/a.cc": {1: 1}}))
    assert "no marker applies" in work.said


def test_coverages_settings_in_a_folder_are_not_data(work):
    work.trace({"a.cc": {1: 1}})
    work.data("[run]\n", ".coverage.toml")
    assert work.tagged(work.export("merge", work.out)) == {"a.cc": {1: 1}}


@pytest.mark.parametrize("job", ["merge", "html"])
def test_output_that_cannot_be_made_is_an_error(work, job):
    data = work.trace({"a.cc": {1: 1}})
    work.cover(job, data, "-o", data / "below").refused("cannot write")
