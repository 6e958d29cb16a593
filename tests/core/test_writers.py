import junitparser
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opvet import files
from opvet.errors import UsageError
from opvet.report import html, junit
from opvet.report.terminal import Terminal
from opvet.results import Exit, Report, Result, Status


def report_of(*statuses):
    return Report(command="check", results=[Result(f"r{i}", s) for i, s in enumerate(statuses)])


@pytest.mark.parametrize(
    ("statuses", "code"),
    [
        ([], Exit.NOTHING_JUDGED),
        (["unsupported", "skipped"], Exit.NOTHING_JUDGED),
        (["pass", "flaky", "known", "unsupported"], Exit.PASSED),
        *((["pass", status], Exit.FAILED) for status in ("fail", "error", "timeout", "crash")),
    ],
)
def test_exit_code_and_junit_agree(statuses, code):
    report = report_of(*map(Status, statuses))
    assert report.exit_code() == code
    suite = junitparser.JUnitXml.fromstring(junit.render(report))
    assert (suite.failures + suite.errors == 0) == report.ok == (code == Exit.PASSED)


@given(st.lists(st.text(), min_size=1, max_size=4), st.text())
def test_any_text_survives_every_writer_as_text(names, message):
    results = [Result(name, Status.FAIL, message=message + "<script>\x1b[2J") for name in names]
    report = Report(command="check", results=results)
    (suite,) = junitparser.JUnitXml.fromstring(junit.render(report))
    assert len({"".join(filter(str.isalnum, case.name)).lower() for case in suite}) == len(names)
    assert b"<script>" not in html.render(report)
    assert "\x1b[2J" not in Terminal(colour=False).format(results[0], whole=True)


def test_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "results.json"
    files.write(path, "old")

    def fail_midway():
        with files.writing(path) as stream:
            stream.write(b"new")
            raise OSError(28, "No space left on device")

    with pytest.raises(UsageError, match="No space left"):
        fail_midway()
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [
        ("results.json", "old")
    ]
