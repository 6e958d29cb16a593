import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from opvet.cli import main

sys.path.append(str(Path(__file__).parent / "loopback"))

import loopback


class Outcome:
    def __init__(self, done, path):
        assert isinstance(done.exception, SystemExit | None), done.exc_info
        self.code, self.output = done.exit_code, done.output
        self.report = json.loads(path.read_text()) if path.exists() else {"results": []}
        self.results = {result["id"]: result for result in self.report["results"]}
        self.statuses = {name: result["status"] for name, result in self.results.items()}
        self.workers = {name: r["details"].get("worker") for name, r in self.results.items()}
        assert len(self.results) == len(self.report["results"])


@pytest.fixture
def opvet(tmp_path, monkeypatch):
    """Call the command in this process, which then imports Dask only once."""
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)

    def call(*arguments, env=None):
        path = tmp_path / "report.json"
        path.unlink(missing_ok=True)
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "VIRTUAL_ENV": "", **(env or {})}
        return Outcome(
            CliRunner().invoke(main, [*map(str, arguments), "--json", str(path)], env=env), path
        )

    yield call
    for name in os.environ.keys() - before.keys():  # `check` sets defaults for its workers.
        del os.environ[name]


@pytest.fixture
def ctests(tmp_path):
    """Write a build folder. Each test is a shell command, or that and its properties."""
    if not shutil.which("ctest"):
        pytest.skip("ctest is not installed")

    def ctests(**tests):
        lines = []
        for name, test in tests.items():
            command, properties = (test, "") if isinstance(test, str) else test
            lines.append(f"add_test({name} /bin/sh -c [==[{command}]==])\n")
            lines += [f"set_tests_properties({name} PROPERTIES {properties})\n"] * bool(properties)
        (tmp_path / "build").mkdir(exist_ok=True)
        (tmp_path / "build" / "CTestTestfile.cmake").write_text("".join(lines))
        return tmp_path / "build"

    return ctests


@pytest.fixture(scope="session")
def is_dead():
    def is_dead(pid):
        try:
            return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
        except OSError:
            return True

    return is_dead


@pytest.fixture(scope="session")
def wait_for():
    return loopback.wait_for


@pytest.fixture(scope="session")
def new_cluster(tmp_path_factory):
    pytest.importorskip("distributed")
    return lambda **options: loopback.Cluster(tmp_path_factory.mktemp("cluster"), **options)
