import json
import os
import shutil
import subprocess
import textwrap
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from opvet.cli import main


@dataclass
class Answer:
    code: int
    output: str
    report: dict | None

    @property
    def results(self):
        return {result["id"]: result for result in self.report["results"]}

    @property
    def statuses(self):
        return {name: result["status"] for name, result in self.results.items()}

    @property
    def details(self):
        (result,) = self.results.values()
        return result["details"]

    @property
    def counts(self):
        return self.details["measured"], self.details["covered"], self.details["missing"]

    def refused(self, *words):
        assert self.code == 2, self.output
        assert all(word in self.output for word in words), self.output


class Workspace:
    """A folder to work in, beside one for data. `start` makes it a git repository."""

    def __init__(self, folder):
        self.root, self.out = folder / "repo", folder / "out"
        self.root.mkdir()
        self.out.mkdir()

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                content = textwrap.dedent(content).encode()
            path.write_bytes(content)

    def run(self, *command, **options):
        options.setdefault("cwd", self.root)
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def git(self, *arguments):
        return self.run("git", *arguments).strip()

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")

    def start(self, files=None):
        """Commit the base, on main, and go on to a branch."""
        self.git("init", "-q", "-b", "main", "--template=")
        self.commit({"README.md": "Read me.\n", **(files or {})})
        self.git("checkout", "-q", "-b", "topic")

    def data(self, content, name="data.info"):
        path = self.out / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def trace(self, files, name="data.info"):
        """Write a tracefile of {path: {line: count}}."""
        records = (
            f"SF:{path}\n"
            + "".join(f"DA:{line},{count}\n" for line, count in counts.items())
            + "end_of_record\n"
            for path, counts in files.items()
        )
        return self.data("".join(records), name)

    def cover(self, *arguments):
        report = self.out / "report.json"
        report.unlink(missing_ok=True)
        extra = ["--json", report] * (arguments[0] == "gate")
        done = CliRunner().invoke(
            main, list(map(str, ["cover", *arguments, *extra])), catch_exceptions=False
        )
        written = json.loads(report.read_text()) if report.exists() else None
        return Answer(done.exit_code, done.output, written)

    def gate(self, *arguments):
        return self.cover("gate", *arguments, "--base", "main")

    def export(self, job, *arguments):
        """Run capture, merge or extract, and return the tracefile's text."""
        answer = self.cover(job, *arguments, "-o", self.out / "written.info")
        assert answer.code == 0, answer.output
        self.said = answer.output
        return (self.out / "written.info").read_text()

    @staticmethod
    def code(lines):
        """A C++ function in which line 1 opens and each later line is a statement."""
        return "void f() {\n" + "".join(f"  step({n});\n" for n in range(2, lines + 1)) + "}\n"

    @staticmethod
    def tagged(text, tag="DA"):
        """Read a tracefile, independently of opvet, into {path: {other fields: count}}."""
        files = {}
        for line in text.splitlines():
            name, _, fields = line.partition(":")
            if name == "SF":
                counts = files.setdefault(os.path.normpath(fields), {})
            elif name == tag == "DA":
                counts[int(fields.split(",")[0])] = int(fields.split(",")[1])
            elif name == tag == "FNDA":
                counts[fields.partition(",")[2]] = int(fields.partition(",")[0])
            elif name == tag:
                counts[fields.rpartition(",")[0]] = fields.rpartition(",")[2]
        return files


@pytest.fixture
def work(tmp_path, monkeypatch):
    workspace = Workspace(tmp_path)
    monkeypatch.chdir(workspace.root)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    return workspace


@pytest.fixture(scope="session")
def needs():
    def skip_without(*programs):
        for program in programs:
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")

    return skip_without
