"""The example workflows' shell steps, run as their CI systems run them, less the installing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import junitparser
import pytest
import yaml

CONFIG = """
    [run]
    paths = ["suite.sh"]
    [cover]
    owners = ["ada"]
    [profile.pr]
    [profile.nightly]
    stages = ["run"]
"""


@pytest.fixture
def change(repo):
    """A pull request with untested code. Returns its base and its head."""
    repo.start({"opvet.toml": CONFIG, "suite.sh": "#!/bin/sh\n# opvet: one command per line\ntrue"})
    repo.git("update-ref", "refs/remotes/origin/release", "main")
    repo.git("branch", "-qD", "main")
    return repo.git("rev-parse", "HEAD"), repo.commit({"new.py": "untested = 1\n"})


def bash(script, folder, env):
    path = os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", "-e", "-c", script]
    return subprocess.run(
        command, env={**os.environ, "PATH": path, **env}, capture_output=True, text=True
    )


@pytest.mark.parametrize("event", ["approved", "unreviewed", "schedule"])
def test_github(root, change, tmp_path, event):
    job = yaml.safe_load((root / "examples/ci/github.yml").read_text())["jobs"]["gate"]
    pull, head = event != "schedule", change[1]
    review = {"user": {"login": "ada"}, "state": "APPROVED", "commit_id": head}
    reviews = json.dumps([review] * (event == "approved"))
    asked = "api --paginate repos/o/r/pulls/7/reviews"
    (tmp_path / "gh").write_text(f"#!/bin/sh\ntest \"$*\" = '{asked}' && echo '{reviews}'")
    (tmp_path / "gh").chmod(0o755)
    values = {
        "${{ github.token }}": "token",
        "${{ github.event.pull_request.number }}": "7",
        "${{ github.event.pull_request.head.sha }}": head * pull,
    }
    env = {
        "PROFILE": "pr" if pull else "nightly",
        "GITHUB_ACTIONS": "true",
        "GITHUB_BASE_REF": "release" * pull,
        "GITHUB_REPOSITORY": "o/r",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
        "RUNNER_TEMP": str(tmp_path),
    }
    for step in job["steps"]:
        if "run" in step and step["name"] != "Install" and (pull or "if" not in step):
            own = {name: values[value] for name, value in step["env"].items()}
            done = bash(step["run"], tmp_path, env | own)
    assert done.returncode == (9 if event == "unreviewed" else 0), done.stdout + done.stderr
    # The gate alone annotates, and not each stage too.
    assert done.stdout.count("\n::error ") == (event == "unreviewed")
    assert (tmp_path / "summary.md").read_text()
    kept = Path(job["steps"][-1]["with"]["path"])
    assert {path.suffix for path in kept.iterdir()} == {".json", ".xml", ".html"}


def test_gitlab(root, change, tmp_path):
    job = yaml.safe_load((root / "examples/ci/gitlab.yml").read_text())["opvet"]
    env = {**job["variables"], "CI_MERGE_REQUEST_DIFF_BASE_SHA": change[0]}
    done = bash("\n".join(job["script"]), tmp_path, env)
    assert done.returncode == 9, done.stdout + done.stderr
    suites = junitparser.JUnitXml.fromfile(job["artifacts"]["reports"]["junit"])
    assert [case.is_passed for suite in suites for case in suite] == [True, False]
