import subprocess
import sys

import pytest


@pytest.mark.parametrize("arguments", [["--help"], ["check", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "opvet", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert "click" in imported
    assert not imported & {"numpy", "scipy", "ml_dtypes", "torch", "rich", "msgspec", "jinja2"}


def test_mistyped_command(cli):
    outcome = cli("chekc")
    assert (outcome.code, outcome.stderr) == (
        2,
        'error: unknown command "chekc"; did you mean "check"?\n',
    )


@pytest.mark.parametrize(
    ("flags", "env", "coloured"),
    [
        ([], {}, False),
        ([], {"FORCE_COLOR": "1"}, True),
        ([], {"FORCE_COLOR": "1", "NO_COLOR": "1"}, False),
        (["--color", "always"], {"NO_COLOR": "1"}, True),
    ],
)
def test_colour(cli, flags, env, coloured):
    env = {"FORCE_COLOR": "", "NO_COLOR": ""} | env
    assert ("\x1b[" in cli("check", "abs", "--dtype", "int8", *flags, env=env).stdout) == coloured


def test_a_report_in_a_folder_that_was_given_to_merge_is_left_alone(cli, tmp_path):
    (path := tmp_path / "shards" / "a.json").parent.mkdir()
    path.write_text(text := '{"schema": 1, "results": [{"id": "a", "status": "fail"}]}')
    assert cli("report", "shards", "--json", path).code == 2
    assert path.read_text() == text
