"""The gate with a map of tests, and with only the changed operators."""

import pytest

from opvet.errors import UsageError
from opvet.gate import maps

PROJECT = {
    "opvet.toml": """
        [run]
        paths = ["test_a.py"]
        devices = ["cpu"]
        map = ".opvet/map"
        [cover]
        [profile.nightly]
        stages = ["run"]
        run.write-map = ".opvet/map"
    """,
    "README.md": "About.\n",
    "lib.py": "def f(x):\n    return x\ndef g():\n    return 2\n",
    "test_a.py": "import lib\ndef test_f(): assert lib.f(1)\ndef test_g(): assert lib.g()\n",
}
ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "VIRTUAL_ENV": ""}


@pytest.fixture
def mapped(repo):
    repo.start(PROJECT)
    assert repo.gate("--profile=nightly", env=ENV).code == 0
    return repo


def test_coverage_is_judged_in_full_on_the_reached_tests(mapped):
    mapped.edit("README.md", "About", "On")
    outcome = mapped.gate("--base=main", env=ENV)
    assert (outcome.code, outcome.verdicts["run"]) == (0, "nothing judged")
    mapped.edit("lib.py", "    return x", "    if not x:\n        return 0\n    return x")
    outcome = mapped.gate("--base=main", env=ENV)
    assert [name for name in outcome.results if "::" in name] == ["test_a.py::test_f"]
    assert outcome.code == 9
    assert "1 of 2 changed lines" in outcome.stdout


def test_a_change_cannot_supply_its_own_map(mapped, tmp_path):
    path = mapped.path / ".opvet/map"
    mapped.git("add", "-f", ".opvet/map")
    outcome = mapped.gate("--base=main", "--stage=run", env=ENV)
    assert len(outcome.results) == 2
    assert "is part of the change" in outcome.stdout + outcome.stderr
    mapped.git("reset")

    (mapped.path / "link").symlink_to(".opvet")
    mapped.git("add", "link")
    with pytest.raises(UsageError, match="is part of the change"):
        maps.secure([mapped.path / "link/map"], mapped.path, "main", tmp_path / "1")
    mapped.commit()
    mapped.gate("--profile=nightly", env=ENV)
    with pytest.raises(UsageError, match="which is not on main"):
        maps.secure([path], mapped.path, "main", tmp_path / "2")


def test_a_change_cannot_narrow_its_own_operators(repo):
    table = "[gate]\nchanged-operators = {}\n[check]\n"
    repo.start({"opvet.toml": table.format("false")})
    repo.commit({"opvet.toml": table.format("true")})
    assert not repo.plan(base="main").changed_operators
    assert repo.plan(base="HEAD").changed_operators
