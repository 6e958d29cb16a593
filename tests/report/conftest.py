import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from opvet.cli import main


@pytest.fixture(autouse=True)
def _away_from_ci(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE", "OPVET_GITHUB"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NO_COLOR", "1")


@pytest.fixture(scope="session")
def opvet():
    """Run the command in this process."""

    def run(*arguments, **environment):
        words = list(map(str, arguments))
        return CliRunner().invoke(main, words, env=environment, catch_exceptions=False)

    return run


@pytest.fixture(scope="session")
def store():
    """Write a stored report. A result is a dictionary, or "ID STATUS"."""

    def write(path, *results, command="run", **fields):
        rows = [
            dict(zip(("id", "status"), r.split(), strict=True)) if isinstance(r, str) else r
            for r in results
        ]
        report = {"schema": 1, "command": command, "results": rows, **fields}
        Path(path).write_text(json.dumps(report))
        return path

    return write
