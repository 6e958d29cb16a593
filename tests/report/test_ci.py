"""JUnit as Jenkins and GitLab read it, and GitHub's annotations and summary."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from opvet.report import github, junit
from opvet.report.combine import combine
from opvet.results import Report, Result, Status

# What the schema of Jenkins's xUnit plugin allows; its JUnit plugin and GitLab ask for less.
ATTRIBUTES = {
    "testsuites": {"name", "time", "tests", "failures", "errors"},
    "testsuite": {"name", "time", "tests", "failures", "errors", "skipped", "timestamp"},
    "properties": set(),
    "property": {"name", "value"},
    "testcase": {"classname", "name", "time"},
    "system-out": set(),
    **{tag: {"type", "message"} for tag in ("failure", "error", "skipped", "flakyFailure")},
}


def of(command, *results, **fields):
    return Report(command=command, results=list(results), **fields)


def failure(name, message="", status=Status.FAIL, **details):
    return Result(name, status, 0, message, details)


def parsed(report):
    return ElementTree.fromstring(junit.render(report))


def test_junit_has_a_suite_for_each_stage_and_only_known_attributes():
    every = [Result(status.value, status, 1234.5) for status in Status]
    odd = Result("", Status.PASS, float("nan"), "fine")
    root = parsed(combine([of("run", *every, notes=["n"]), of("cover gate", odd)]))
    assert {(e.tag, frozenset(e.attrib)) for e in root.iter()} == {
        (tag, frozenset(names)) for tag, names in ATTRIBUTES.items()
    }
    counts = [[s.get(k) for k in ("name", "tests", "failures", "errors", "skipped")] for s in root]
    assert counts == [["opvet run", "9", "1", "3", "3"], ["opvet cover gate", "1", "0", "0", "0"]]
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}", root[0].get("timestamp"))
    assert {case.get("time") for case in root.iter("testcase")} == {"1234.500", "0.000"}
    assert all(case.get("name") for case in root.iter("testcase"))
    assert all(e.text for tag in ("failure", "error", "skipped") for e in root.iter(tag))


def test_gitlab_can_tell_all_cases_apart_and_each_keeps_its_name():
    names = ["t[a-b]", "t[a_b]", "T[A B]", "加", "减", "same", "same", "alone"]

    def cases(names):
        root = parsed(of("run", *map(failure, names)))
        return [(case.get("classname"), case.get("name")) for case in root.iter("testcase")]

    assert [name for _, name in cases(names)] == names
    keys = {re.sub("[^a-z0-9]", "", "".join(case).lower()) for case in cases(names)}
    assert len(keys) == len(names)
    assert set(cases(names)) == set(cases(names[::-1]))
    assert ("opvet.run", "alone") in cases(names)


def test_output_cannot_attach_a_file():
    passed = Result("t", Status.PASS, message="[[ATTACHMENT|notes.txt]]")
    assert b"[[ATTACHMENT|" not in junit.render(of("run", passed))


@pytest.mark.parametrize(
    ("passes", "failures", "whole"), [(0, 20, True), (900, 20, True), (0, 900, False)]
)
def test_junit_stays_within_its_size_and_keeps_failures_first(monkeypatch, passes, failures, whole):
    monkeypatch.setattr(junit, "LARGEST", 40_000)
    results = [Result(f"p{n}", Status.PASS) for n in range(passes)]
    results += [failure(f"f{n}", "why\n" + "<" * 3000 + "\nreproduce: x") for n in range(failures)]
    document = junit.render(of("run", *results))
    assert len(document) < 40_000
    kept = [e.text for e in ElementTree.fromstring(document).iter("failure")]
    assert (len(kept) == failures) == whole
    assert kept[0].startswith("why")
    assert kept[0].endswith("reproduce: x")
    assert (b"too many to list" in document) == (passes + failures > 20)


@pytest.mark.parametrize(
    ("result", "place"),
    [
        (failure("add/xpu/int8", claimed=["src/a,b.cc:7"]), "file=src/a%2Cb.cc,line=7,endLine=7,"),
        (failure("gfx906/key", source="t.py:3"), "file=t.py,line=3,endLine=3,"),
        (failure("t.py::test", "t.py:2: in test\nt.py:9: Error"), "file=t.py,line=9,endLine=9,"),
        (failure("t", '  File "t.py", line 4, in test'), "file=t.py,line=4,endLine=4,"),
        (
            failure("Suite.Case", "HERE/src/a,b.cc:12: Failure"),
            "file=src/a%2Cb.cc,line=12,endLine=12,",
        ),
        (failure("t.py::test", "assert 0"), "file=t.py,"),
        (failure("t", f"{__file__}:1: outside\nabsent.py:1: no file\n12:30: a time"), ""),
    ],
)
def test_an_annotation_points_into_the_checkout(tmp_path, result, place):
    Path("src").mkdir()
    for name in ("src/a,b.cc", "t.py"):
        Path(name).touch()
    result.message = result.message.replace("HERE", str(tmp_path))
    (line,) = github.annotations(of("run", result))
    assert line.startswith(f"::error {place}title=")


def test_the_worst_are_annotated_and_every_stage_is_heard():
    tests = [*(failure(f"t{n}") for n in range(30)), failure("bad", status=Status.CRASH)]
    tests.append(failure("shaky", status=Status.FLAKY))
    gap = failure("core/cpp", "1 of 5", measured=5, covered=1, missing={"a.cc": [2, 7, 8, 9]})
    lines = github.annotations(combine([of("run", *tests), of("cover gate", gap), of("check")]))
    assert [line.split("::")[1] for line in lines[:5]] == [
        "error title=opvet report%3A failed",
        "error title=CRASH bad",
        "error file=a.cc,line=7,endLine=9,title=FAIL core/cpp",
        "error title=FAIL t0",
        "error file=a.cc,line=2,endLine=2,title=FAIL core/cpp",
    ]
    assert [line.split()[0] for line in lines] == ["::error"] * 10 + ["::warning", "::notice"]


@pytest.mark.parametrize("command", [["devices", "--devices=cpu"], ["report", "r.json"]])
def test_the_summary_is_added_to_and_can_be_turned_off(opvet, store, command):
    store("r.json", "a pass")
    (path := Path("summary.md")).write_text("earlier")
    opvet(*command, "--no-github", GITHUB_STEP_SUMMARY=str(path))
    opvet(*command, GITHUB_STEP_SUMMARY=str(path), OPVET_GITHUB="0")
    assert path.read_text() == "earlier"
    opvet(*command, GITHUB_STEP_SUMMARY=str(path))
    assert path.read_text().startswith(f"earlier\n## ✅ opvet {command[0]}: passed\n\n1 passed")


def test_only_github_gets_annotations(opvet, store):
    store("r.json", "a fail")
    assert "::" not in opvet("report", "r.json").stdout
    assert "\n::error title=FAIL a::" in opvet("report", "r.json", GITHUB_ACTIONS="true").stdout


def test_a_summary_that_is_nearly_full_gets_the_verdict_and_stays_within_the_limit():
    (path := Path("summary.md")).write_text("x" * (github.LARGEST_SUMMARY - 5000))
    github.append_summary(of("run", *(failure(f"t{n}", "é" * 9000) for n in range(99))), path)
    assert path.stat().st_size <= github.LARGEST_SUMMARY
    assert "99 failed" in path.read_text()


def test_an_unwritable_summary_leaves_the_verdict(opvet, store):
    outcome = opvet("report", store("r.json", "a pass"), GITHUB_STEP_SUMMARY="absent/summary.md")
    assert outcome.exit_code == 0
    assert "cannot write GITHUB_STEP_SUMMARY" in outcome.stderr
