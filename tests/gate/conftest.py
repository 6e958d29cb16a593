import os
import shutil
import subprocess
import textwrap

import pytest

from opvet.gate import plan

CI_PREFIXES = ("GITHUB_", "CI_", "CHANGE_TARGET", "BUILDKITE", "SYSTEM_PULL", "BITBUCKET", "MIOPEN")


class Repo:
    """A repository on the branch main."""

    def __init__(self, path, cli):
        self.path, self._cli = path, cli
        path.mkdir(exist_ok=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        done = subprocess.run(["git", *who, *words], cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        (self.path / name).write_text(text.replace(old, new))

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def start(self, files):
        """Commit the files to main, and begin a change."""
        self.commit(files)
        self.git("switch", "-q", "-c", "change")

    def gate(self, *words, **options):
        outcome = self._cli("gate", *words, **{"cwd": self.path, **options}, report=True)
        assert "Traceback" not in outcome.stderr
        parts = (outcome.report or {}).get("details", {}).get("parts", [])
        outcome.verdicts = {part["command"].split()[0]: part["verdict"] for part in parts}
        return outcome

    def plan(self, **options):
        return plan.make(plan.GateOptions(**options))


@pytest.fixture(autouse=True)
def _outside_ci(monkeypatch):
    for name in [name for name in os.environ if name.startswith(CI_PREFIXES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)


@pytest.fixture
def repo(tmp_path, cli, monkeypatch):
    made = Repo(tmp_path / "my prøject", cli)
    monkeypatch.chdir(made.path)
    return made


@pytest.fixture
def copy_example(root, repo):
    def copy():
        ignore = shutil.ignore_patterns("build", ".opvet", "__pycache__")
        shutil.copytree(root / "examples/project", repo.path, dirs_exist_ok=True, ignore=ignore)

    return copy
