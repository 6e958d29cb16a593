import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("opvet", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("opvet")

# Tests stay out of the user's cache. Those of the cache name a folder of their own.
os.environ["OPVET_CACHE"] = "off"

ROOT = Path(__file__).parent.parent


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str
    report: dict | None

    @property
    def results(self):
        return {result["id"]: result for result in self.report["results"]}

    @property
    def statuses(self):
        return {name: result["status"] for name, result in self.results.items()}


@pytest.fixture
def cli(tmp_path):
    """Run the real command in `tmp_path`. With `report=True`, also read its JSON."""

    def run(*arguments, cwd=tmp_path, env=None, report=False, shell=None):
        path = tmp_path / "opvet-report.json"
        path.unlink(missing_ok=True)
        extra = ["--json", str(path)] if report else []
        command = [sys.executable, "-m", "opvet", *map(str, arguments), *extra]
        search = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            " ".join([shell, *extra]) if shell else command,
            shell=bool(shell),
            cwd=cwd,
            env={**os.environ, "PATH": search, **(env or {})},
            capture_output=True,
            text=True,
            timeout=300,
        )
        written = json.loads(path.read_text()) if path.exists() else None
        return Outcome(done.returncode, done.stdout, done.stderr, written)

    return run


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def public_data():
    """The folder of public sample files, which are not part of the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public sample files are not in ../shared/data")
    return folder
