"""The files that 9a87c7e wrote open whole, and lead to the verdicts that they led to then."""

import json
import runpy
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from opvet.cli import main
from opvet.devices.cards import Card
from opvet.run.state import History

WRITTEN = Path(__file__).parent / "written"
RELEASE = runpy.run_path(str(WRITTEN.parent / "write.py"))
CODES = json.loads((WRITTEN / "codes.json").read_text())
CHANGED = {"gate-failed": {"abs/claims/float32": "skipped"}}
"""The changelog has the reason: lists that only agree with each other no longer pass."""


def load(path):
    return json.loads(Path(path).read_text())


def statuses(path):
    return {result["id"]: result["status"] for result in load(path)["results"]}


def opvet(line):
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "VIRTUAL_ENV": ""}
    done = CliRunner().invoke(main, line.split(), env=env, catch_exceptions=False)
    return done.exit_code


def within(old, new):
    """Whether all that the old record says is in the new one, which may say more."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The project as the release left it."""
    RELEASE["prepare"](tmp_path)
    shutil.copytree(WRITTEN, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("state/*/*.jsonl"):
        path.write_text(path.read_text().replace(RELEASE["ROOT"], str(tmp_path)))
    (tmp_path / "tried").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", CODES)
def test_results_keep_every_field_and_their_verdict(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old = load(shutil.copy(WRITTEN / f"{name}.json", "old.json"))
    assert opvet("report old.json --json a.json --junit a.xml --html a.html") == CODES[name]
    new = load("a.json")
    assert within(old["results"], new["results"])
    kept = {key: old[key] for key in ("command", "created", "seconds", "notes", "details")}
    kept["details"].pop("changes", None)  # They are those of the last --earlier.
    assert within([kept], new["details"]["parts"])
    cases = ElementTree.parse("a.xml").iter("testcase")
    assert {case.get("name") for case in cases} >= statuses("old.json").keys()


@pytest.mark.parametrize(
    "name",
    [
        *("check-known", "run-known", "support-known", "tuning-known"),  # Baselines.
        *("support-claimed", "run-again"),  # Claims, and the journal of a run.
        *("gate-failed", "cover-failed", "report"),  # The settings of `opvet init`; results.
    ],
)
def test_commands_act_on_the_files_as_the_release_did(name, project):
    done = RELEASE["call"](f"{RELEASE['COMMANDS'][name]} --json now.json", project)
    assert done.returncode == CODES[name], done.stdout + done.stderr
    assert statuses("now.json") == statuses(f"{name}.json") | CHANGED.get(name, {})
    assert "stale" not in done.stdout + done.stderr


def test_old_results_serve_as_a_base_and_as_an_earlier_run(project):
    line = RELEASE["COMMANDS"]["run-known"]
    assert opvet(f"{line} --base run-known.json --json now.json") == 0
    assert "tests new since run-known.json: 0" in load("now.json")["notes"]
    assert opvet("report now.json --earlier run-shard.json --json both.json") == 0
    changes = load("both.json")["details"]["changes"]
    assert [(c["was"], c["now"]) for c in changes if c["kind"] != "slower"] == [("fail", "known")]


def test_the_history_gives_its_durations_and_keeps_them(project):
    path = project / "state/durations.json"
    old = load(path)["seconds"]["cpu CPU"]
    history = History(path, Card("0", "cpu", name="CPU"))
    assert (history.seconds, history.notes) == (old, [])
    history.record("another", 1.0)
    history.save()
    assert load(path)["seconds"] == {"cpu CPU": old | {"another": 1.0}}


def test_the_tuning_script_is_still_a_suite(project):
    (listed,) = RELEASE["call"]("run tune.sh --devices cpu --list", project).stdout.splitlines()
    assert listed in Path("tune.sh").read_text()
