import junitparser
import pytest

from opvet.report import junit
from opvet.report.combine import combine
from opvet.results import Exit, Report, Result, Status


def report_of(*statuses, **fields):
    results = [Result(f"r{index}", Status(status)) for index, status in enumerate(statuses)]
    return Report(command="check", results=results, **fields)


@pytest.mark.parametrize(
    ("report", "code", "verdict"),
    [
        (report_of(), Exit.NOTHING_JUDGED, "nothing judged"),
        (report_of("unsupported", "skipped"), Exit.NOTHING_JUDGED, "nothing judged"),
        (report_of("pass", "flaky", "known", "unsupported"), Exit.PASSED, "passed"),
        *(
            (report_of("pass", status), Exit.FAILED, "failed")
            for status in ("fail", "error", "timeout", "crash")
        ),
        (report_of("pass", interrupted=True), Exit.INTERRUPTED, "interrupted"),
        (report_of("pass", missing=["a shard"]), Exit.NOTHING_JUDGED, "incomplete"),
        (report_of("fail", missing=["a shard"]), Exit.FAILED, "failed"),
    ],
)
def test_exit_code_verdict_and_junit_agree(report, code, verdict):
    assert (report.exit_code(), report.verdict) == (code, verdict)
    suite = junitparser.JUnitXml.fromstring(junit.render(report))
    assert (suite.failures + suite.errors == 0) == report.ok == (code == Exit.PASSED)
    assert combine([report_of("pass"), report]).exit_code() == code


def test_combined_results_keep_their_ids_and_learn_their_stage():
    tests = Report(command="run", notes=["n"], results=[Result("r0", Status.FAIL)])
    named = Result("r1", Status.PASS, details={"stage": "build"})
    whole = combine([report_of("pass"), tests, Report(command="x", results=[named])], "gate")
    assert [(r.id, r.details["stage"]) for r in whole.results] == [
        ("r0", "check"),
        ("r0", "run"),
        ("r1", "build"),
    ]
    part = whole.details["parts"][1]
    assert (part["command"], part["verdict"], part["notes"]) == ("run", "failed", ["n"])
    assert tests.results[0].details == {}
