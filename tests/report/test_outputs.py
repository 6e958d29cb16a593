"""What becomes of the output files when something goes wrong."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

EVERY_FORM = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html"]


def suite(*commands):
    Path("s.sh").write_text("\n".join(["# opvet: one command per line", *commands]))
    return ["run", "s.sh", "--devices=cpu"]


@pytest.fixture
def earlier_pass(opvet, store):
    assert opvet("report", store("old.json", "a pass"), *EVERY_FORM).exit_code == 0
    return Path("r.json").read_text()


@pytest.mark.parametrize("slip", ["absent", "--tiemout"])
def test_a_run_that_cannot_start_loses_nothing(opvet, earlier_pass, slip):
    assert opvet("run", slip, "--devices=cpu", *EVERY_FORM).exit_code == 2
    assert Path("r.json").read_text() == earlier_pass


def test_listing_leaves_the_earlier_report(opvet, earlier_pass):
    assert opvet(*suite("true"), "--list", "--json", "r.json").exit_code == 0
    assert Path("r.json").read_text() == earlier_pass


@pytest.mark.parametrize(
    "arguments",
    [
        "report old.json --json r.json --html ./r.json",
        "report old.json --json r.json --junit link",
        "report old.json r.json --json r.json",
        "report old.json --earlier r.json --html r.json",
        "run s.sh --baseline r.json --json r.json",
        "run s.sh --base r.json --json r.json",
        "run s.sh --history new.json --json new.json",
        "tuning audit resnet50 --script new.sh --junit new.sh",
    ],
)
def test_an_output_may_not_replace_another_file_of_the_command(opvet, store, arguments):
    before = Path(store("r.json", "a pass")).read_text()
    Path("link").symlink_to("r.json")
    outcome = opvet(*arguments.split())
    assert outcome.exit_code == 2
    assert "give each its own file" in outcome.stderr
    assert Path("r.json").read_text() == before


@pytest.mark.parametrize("path", ["s.sh/r.html", "/proc/r.html", "locked/r.html"])
def test_an_unwritable_path_is_found_before_any_test_runs(opvet, path):
    Path("locked").mkdir(0o500)
    if path.startswith("locked") and os.access("locked", os.W_OK):
        pytest.skip("this user may write anywhere")
    outcome = opvet(*suite("touch ran"), "--html", path)
    assert outcome.exit_code == 2
    assert outcome.stderr.startswith(f"error: {path}: cannot write: ")
    assert not Path("ran").exists()


@pytest.mark.parametrize("room", [0, 5000])
def test_a_full_disk_keeps_the_earlier_file_and_writes_what_fits(store, earlier_pass, room):
    page = Path("r.html").read_text()
    done = subprocess.run(
        [sys.executable, "-B", "-m", "opvet", "report", store("b.json", "b fail"), *EVERY_FORM],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "cannot write: File too large" in done.stderr
    assert Path("r.html").read_text() == page
    assert ('"fail"' in Path("r.json").read_text()) == bool(room)
    assert not list(Path().glob(".r.*"))


def test_no_writer_shows_a_secret_that_a_test_printed(opvet):
    value = "made-up-0123456789"
    outcome = opvet(
        *suite("echo using $SERVICE_TOKEN; exit 1"),
        *("--fail-on", value, *EVERY_FORM),
        SERVICE_TOKEN=value,
        GITHUB_ACTIONS="true",
        GITHUB_STEP_SUMMARY="r.md",
    )
    assert outcome.exit_code == 8
    written = [path.read_text() for path in Path().glob("r.*")]
    assert len(written) == 4
    for text in (outcome.output, *written):
        assert value not in text
        assert "using [REDACTED]" in text


def test_an_error_shows_no_secret_and_no_workflow_command(opvet):
    outcome = opvet("report", "made-up-0123456789\n::error::x", A_TOKEN="made-up-0123456789")
    assert outcome.stderr.startswith("error: [REDACTED]\n\\::error::x")
