"""The cause of a failure outlasts whatever is printed after it."""

from pathlib import Path

import pytest

from opvet.processes import logs

CHATTER = "".join(f"step {n}: max error: 0.001\n" for n in range(100))
VARIED = "".join(f"loading {n * 'x'}\n" for n in range(100))
FRAMES = '  File "a.py", line 3, in f\n    g()\n' * 40


def explain(text):
    Path("log").write_text(text)
    return logs.Log("log").explain()


@pytest.mark.parametrize(
    ("printed", "cause"),
    [
        ("a.cc:7: Failure\nExpected:\n  x\n  1\n", "a.cc:7: Failure Expected: x 1"),
        ("t: a.c:3: main: Assertion `n > 0' failed.\n", "Assertion `n > 0' failed."),
        ("\x1b[01m\x1b[Ka.cc:3: \x1b[01;31merror\x1b[m\x1b[K: no x\n", "a.cc:3: error: no x"),
        (f"Traceback (most recent call last):\n{FRAMES}Odd: no\n", "Odd: no"),
        ("==1==ERROR: AddressSanitizer: heap-buffer-overflow\n", "heap-buffer-overflow"),
    ],
)
def test_a_failure_amid_chatter_is_named_and_quoted(printed, cause):
    line, output = explain(f"{CHATTER}{printed}{CHATTER}the end\n")
    assert line.endswith(cause)
    assert printed.splitlines()[-1][-4:] in output
    assert output.endswith("the end")
    assert "\x1b" not in output
    assert output.count("\n") < 80


def test_errors_that_a_test_provokes_do_not_hide_the_last_one():
    provoked = f"ValueError: as intended\n{CHATTER}" * 30
    assert "x == 2" in explain(f"{provoked}Check failed: x == 2\n{CHATTER}")[1]


@pytest.mark.parametrize(
    ("others", "words"), [(CHATTER, "row 7 differs"), (VARIED, "a mismatch in row 7")]
)
def test_unknown_words_are_quoted_but_not_named_as_the_cause(others, words):
    line, output = explain(f"{others}{words}\n{others}")
    assert (line, words in output) == ("", True)


def test_short_output_is_quoted_once():
    assert explain("one\nerror: two\n") == ("error: two", "one\nerror: two")
    assert explain("") == ("", "")


def test_both_ends_of_a_huge_log_are_searched(monkeypatch):
    monkeypatch.setattr(logs, "_SEARCHED", 10_000)
    output = explain(f"error: first\n{CHATTER * 200}error: last\n{CHATTER}")[1]
    assert "error: first" in output
    assert "error: last" in output


def test_the_terminal_and_the_reports_keep_the_cause_without_colours_or_secrets(opvet):
    failure = r"printf '\033[31mAssertion x failed\033[0m: hunter\033[1m2-b0ld\n'; seq 100; false"
    Path("s.sh").write_text(f"# opvet: one command per line\n# name: t\n{failure}\n")
    outputs = ["--json=r.json", "--html=r.html", "--junit=r.xml"]
    printed = opvet("run", "s.sh", "--devices=cpu", *outputs, MY_TOKEN="hunter2-b0ld").stdout
    for text in (printed, *(path.read_text() for path in Path().glob("r.*"))):
        assert "exit code 1: Assertion x failed: [REDACTED]" in text
        assert "[31m" not in text


def test_colours_are_dropped_from_a_stored_report(opvet, store):
    path = store("a.json", {"id": "t", "status": "fail", "message": "\x1b[31mred\x1b[0m"})
    assert "[31m" not in opvet("report", path, "--html=r.html").stdout + Path("r.html").read_text()
